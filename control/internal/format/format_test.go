package format

import (
	"errors"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/steer"
)

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500")); err != nil {
		panic(err)
	}
	m.Run()
}

// storedSamples returns the keys and values that released versions have stored. Add to the file; never change a line.
func storedSamples(t testing.TB) (samples [][2]string) {
	text, err := os.ReadFile("testdata/format-1.txt")
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		samples = append(samples, [2]string{key, value})
	}
	return samples
}

// decodeAny reads a value as its key's kind says.
func decodeAny(key Key, value []byte) (any, error) {
	switch key.Kind {
	case RequestKind:
		return DecodeRequest(key, value)
	case AnswerKind:
		return DecodeAnswer(key, value)
	case ReportKind:
		return Decode[steer.Report](value)
	}
	return DecodeOrder(key, value)
}

// encodeAny returns the key and the value that a writer stores. Only an answer takes more than its group from the given key.
func encodeAny(t require.TestingT, key Key, value any) [2]string {
	var (
		record *sarama.ProducerMessage
		err    error
	)
	switch v := value.(type) {
	case *steer.Order:
		record, err = Encode(OrderKey(key.Group, *v), v)
	case *steer.Request:
		record, err = Encode(RequestKey(key.Group, v.ID), v)
	case *steer.Answer:
		record, err = Encode(AnswerKey(key.Group, key.Request, offsets.TopicPartition{Topic: key.Topic, Partition: key.Partition}), v)
	case *steer.Report:
		record, err = Encode(ReportKey(key.Group, v), v)
	}
	require.NoError(t, err)
	return [2]string{string(record.Key.(sarama.StringEncoder)), string(record.Value.(sarama.ByteEncoder))}
}

func TestFormat1IsReadAndWritten(t *testing.T) {
	const all = steer.EveryPartition
	at := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	bare, signed, full := steer.Note{At: at}, steer.Note{By: "ops@bastion", At: at}, steer.Note{By: "ops@bastion", Reason: "migration", At: at}
	until, expires := at.Add(30*time.Minute), at.Add(2*time.Minute)
	want := []any{
		&steer.Order{Kind: steer.Pause, Partition: all, Note: full},
		&steer.Order{Kind: steer.Pause, Topic: "orders", Partition: 3, Note: signed, Until: until},
		&steer.Order{Kind: steer.Resume, Topic: "orders", Partition: all, Note: bare},
		&steer.Order{Kind: steer.Rate, Partition: all, Note: bare, Limit: 0.5},
		&steer.Order{Kind: steer.Rate, Topic: "orders", Partition: all, Note: bare},
		&steer.Order{Kind: steer.InFlight, Topic: "orders", Partition: all, Note: bare, Limit: 8},
		&steer.Request{
			ID: "K3QX7MZ2ABC", Action: steer.Skip, Sum: 2166136261, Seen: 6, Note: full, Expires: expires,
			Targets: []steer.Target{{Topic: "orders", TopicID: "N3hFqJ0dR5y0m1nVb2c3Xw", Partition: 3, Offset: 41}},
		},
		&steer.Request{
			ID: "PARK2345672", Action: steer.Park, Sum: 1, Error: "card declined", Seen: 7, Note: bare, Expires: expires,
			Targets: []steer.Target{{Topic: "orders", Offset: 7}},
		},
		&steer.Request{
			ID: "REWIND23456", Action: steer.Rewind, To: "oldest", Seen: 8, Note: bare, Expires: expires,
			Targets: []steer.Target{{Topic: "orders"}, {Topic: "refunds", Offset: 12}},
		},
		&steer.Request{ID: "DROP2345672", Action: steer.Drop, To: "newest", Note: bare, Expires: expires, Targets: []steer.Target{{Topic: "orders", Offset: 900}}},
		&steer.Answer{Effect: &steer.Effect{From: 41, Passed: 1, Repeated: 40}, By: "pod-1:7", At: at},
		&steer.Answer{Refusal: "offset 41 is already finished", By: "pod-1:7", At: at},
		&steer.Answer{At: at},
		&steer.Report{Model: "default", Name: "pod-1:7", At: at},
		&steer.Report{
			MemberID: "watermill-1", Model: "key-concurrent", Queue: "billing.dlq", HoldsKeys: true, ReadCommitted: true, LimitsInFlight: true,
			Name: "pod-1:7", At: at, Read: steer.Place{TopicID: "vJ0m1nVb2c3XwN3hFqJ0dQ", Offset: 13}, Fault: "not authorized",
			Partitions: []steer.Partition{{
				Topic: "orders", Partition: 3, InFlight: 2, Rate: 12.5, Fault: "cannot commit",
				Oldest:           &steer.Oldest{Offset: 41, Millis: 90_000, Attempts: 5, Error: "card declined"},
				PausedByOperator: &steer.Order{Note: signed, Until: until}, PausedByProgram: true, PausedByHandler: true,
				Breaker: steer.BreakerOpen, RateLimit: 0.5, InFlightLimit: 8,
			}},
		},
	}
	samples := storedSamples(t)
	require.Len(t, samples, len(want))
	for i, sample := range samples {
		key, ok := ParseKey([]byte(sample[0]))
		require.True(t, ok, sample[0])
		require.Contains(t, []string{"billing", "eu/billing *"}, key.Group)
		got, err := decodeAny(key, []byte(sample[1]))
		require.NoError(t, err, sample[0])
		require.Equal(t, want[i], got)
		require.Equal(t, sample, encodeAny(t, key, want[i]))

		later, err := decodeAny(key, []byte(strings.ReplaceAll(sample[1], `{"`, `{"of_a_later_release":[1],"`)))
		require.NoError(t, err, sample[0])
		require.Equal(t, want[i], later)
	}
}

func TestKeyThatIsNotWrittenSoIsRefused(t *testing.T) {
	for _, stored := range []string{
		"", "pause", "pause/g/*", "pause/g/*/*/", "pause/g//*", "pause/g/t/", "pause/g/t/-1", "pause/g/t/01", "pause/g/t/+1", "pause/g/t/x",
		"pause/g/t/2147483648", "pause/%67/*/*", "pause/%/*/*", "pause/a b/*/*", "request/g/*/*/AAAAAAAAAAA/more",
	} {
		_, ok := ParseKey([]byte(stored))
		require.False(t, ok, stored)
	}
}

func TestValueThatCannotBeObeyedIsRefused(t *testing.T) {
	const request, target = "request/g/*/*/AAAAAAAAAAA", `{"topic":"t"}`
	data := func(fields string) string { return `{"format":1,"data":{` + fields + `}}` }
	for _, bad := range [][3]string{
		{"pause/g/*/*", ``, "unexpected end"},
		{"pause/g/*/*", `{"data":{}}`, "no format version"},
		{"pause/g/*/*", `{"format":2,"data":7}`, "format version 2"},
		{"pause/g/*/*", `{"format":1}`, "no object"},
		{"pause/g/*/*", `{"format":1,"data":null}`, "no object"},
		{"pause/g/*/*", data(`"until":"soon"`), "parsing time"},
		{"pause/g/*/0", data(``), "does not fit"},
		{"pause/g/*/*/AAAAAAAAAAA", data(``), "does not fit"},
		{"drain/g/*/*", data(``), `the kind "drain"`},
		{"rate/g/t/0", data(``), "does not fit"},
		{"rate/g/*/*", data(`"limit":-1`), "no limit"},
		{"in-flight/g/*/*", data(`"limit":1.5`), "no limit"},
		{"in-flight/g/*/*", data(`"limit":1e10`), "no limit"},
		{request, data(`"action":"swap"`), `the action "swap"`},
		{request, data(`"action":"rewind"`), "do not fit"},
		{request, data(`"action":"skip","targets":[` + target + `,{"topic":"u"}]`), "do not fit"},
		{request, data(`"action":"rewind","targets":[` + target + `,{"topic":"u"},` + target + `]`), "different partitions"},
		{request, data(`"action":"skip","targets":[{"topic":"t","offset":-1}]`), "not offsets"},
		{request, data(`"action":"skip","targets":[{"topic":"t","partition":-1}]`), "not offsets"},
		{request, data(`"action":"skip","targets":[{"topic":""}]`), "not offsets"},
		{"request/g/*/*/AAAAA;AAAAA", data(`"action":"skip","targets":[` + target + `]`), "does not fit"},
		{"request/g/t/0/AAAAAAAAAAA", data(`"action":"skip","targets":[` + target + `]`), "does not fit"},
		{"answer/g/t/0", data(``), "does not fit"},
		{"answer/g/t/*/AAAAAAAAAAA", data(``), "does not fit"},
	} {
		key, ok := ParseKey([]byte(bad[0]))
		require.True(t, ok, bad)
		_, err := decodeAny(key, []byte(bad[1]))
		require.ErrorContains(t, err, bad[2], bad)
	}
}

func TestOnlyATimedPauseRunsOutAndOnlyALimitLimits(t *testing.T) {
	for kind, want := range map[steer.Kind][2]bool{timedPauseKind: {true, false}, steer.Pause: {}, steer.Resume: {}, steer.Rate: {false, true}} {
		o, err := DecodeOrder(Key{Kind: string(kind), Partition: steer.EveryPartition}, []byte(`{"format":1,"data":{"until":"2026-03-01T12:00:00Z","limit":5}}`))
		require.NoError(t, err)
		require.Equal(t, want, [2]bool{!o.Until.IsZero(), o.Limit > 0}, kind)
	}
}

func TestKeyOfAnyGroupAndTopicIsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := Key{
			Kind:      rapid.SampledFrom([]string{"pause", "in-flight", RequestKind, AnswerKind, ReportKind}).Draw(t, "kind"),
			Group:     string(rapid.SliceOf(rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte("/%*2F")))).Draw(t, "group")),
			Request:   rapid.StringMatching(`([A-Z2-7]{11})?`).Draw(t, "request"),
			Topic:     rapid.StringMatching(`[a-z0-9._/:-]*`).Draw(t, "topic"),
			Partition: rapid.Int32Min(steer.EveryPartition).Draw(t, "partition"),
		}
		parsed, ok := ParseKey([]byte(key.String()))
		require.True(t, ok)
		require.Equal(t, key, parsed)
		require.True(t, isID(NewID()))
	})
}

// A tombstone is made from what was read, so it must have the key that was stored.
func FuzzRecordThatIsReadIsWrittenAlike(f *testing.F) {
	for _, sample := range storedSamples(f) {
		f.Add([]byte(sample[0]), []byte(sample[1]))
	}
	f.Fuzz(func(t *testing.T, storedKey, stored []byte) {
		key, ok := ParseKey(storedKey)
		value, err := decodeAny(key, stored)
		if !ok || err != nil {
			return
		}
		written := encodeAny(t, key, value)
		if key.Kind != ReportKind { // A reader takes a report under any key.
			require.Equal(t, string(storedKey), written[0])
		}
		again, err := decodeAny(key, []byte(written[1]))
		require.NoError(t, err)
		require.Equal(t, written, encodeAny(t, key, again))
	})
}
