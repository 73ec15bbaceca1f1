package tests

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
)

// realisticError returns an error of one of four faults, with ids of its own.
func realisticError(fault int, r *rand.Rand) string {
	uuid := fmt.Sprintf("%08x-%04x-4%03x-a%03x-%012x", r.Uint32(), r.IntN(1<<16), r.IntN(1<<12), r.IntN(1<<12), r.Int64N(1<<48))
	switch fault {
	case 0:
		return fmt.Sprintf(`charge order %s: Post "https://pay.example.com/v1/customers/%d/charges": dial tcp 10.0.%d.%d:443: i/o timeout`, uuid, r.IntN(1e6), r.IntN(256), r.IntN(256))
	case 1:
		return fmt.Sprintf(`order %d: ERROR: duplicate key value violates unique constraint "payments_pkey" (SQLSTATE 23505)`, r.IntN(1e5))
	case 2:
		return fmt.Sprintf("notify user%d@example.com: status 503 after %v (request %016x)", r.IntN(1e4), time.Duration(r.IntN(3000))*time.Millisecond, r.Uint64())
	}
	return fmt.Sprintf("ORD-2026-%06d expired at %s", r.IntN(1e6), time.Unix(r.Int64N(2e9), 0).UTC().Format(time.RFC3339))
}

// fillWithErrors creates the queue's topic with n letters, whose errors come from errorOf.
func (q *queue) fillWithErrors(n, size int, errorOf func(i int) string) {
	q.fillWith(n, bytes.Repeat([]byte(`{"order":"7","items":[{"sku":"or-1"}]}`), size)[:size], errorOf)
}

func (q *queue) fillWith(n int, value []byte, errorOf func(i int) string) {
	q.letters.create(1)
	for from := 0; from < n; from += 100_000 {
		var records []*sarama.ProducerMessage
		for i := from; i < min(n, from+100_000); i++ {
			record := q.letter(int32(i%q.source.partitions), i/q.source.partitions, value)
			record.Headers[len(record.Headers)-1].Value = []byte(errorOf(i))
			records = append(records, record)
		}
		q.letters.send(records...)
	}
}

func (q *queue) causes(query dlq.Query) []dlq.Cause {
	q.source.t.Helper()
	causes, err := q.Causes(q.ctx(), query)
	require.NoError(q.source.t, err)
	return causes
}

// wordOf returns a word that is different for each n, and that looks like no id.
func wordOf(n int) string {
	words := []string{"ledger", "basket", "coupon", "invoice", "parcel", "refund", "tariff", "voucher", "wallet", "depot"}
	var text strings.Builder
	for _, digit := range fmt.Sprint(n) {
		text.WriteString(" " + words[digit-'0'])
	}
	return text.String()
}

func TestFiveThousandEntriesOfFourFaultsHaveFourCauses(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, r := tp.queue(), rand.New(rand.NewPCG(1, 1))
	faultOf := func(i int) int { return []int{0, 1, 0, 2, 1, 0, 3, 2, 1, 0}[i%10] }
	q.fillWithErrors(5000, 10, func(i int) string { return realisticError(faultOf(i), r) })

	causes := q.causes(dlq.Query{})
	require.Len(t, causes, 4)
	for fault, want := range []string{"i/o timeout", `"payments_pkey" (SQLSTATE 23505)`, "status 503", "expired at"} {
		c := causes[fault]
		require.Contains(t, c.Pattern, want)
		require.Equal(t, []any{2000 - 500*fault, tp.group, "charge"}, []any{c.Count, c.Group, c.Handler})
		id, pattern := q.preview(named(c.Example))[0].Cause()
		require.Equal(t, []string{c.ID, c.Pattern}, []string{id, pattern})
		require.False(t, c.First.IsZero() || c.Last.Before(c.First))
	}
	table := q.command(0, "causes")
	require.Equal(t, 1+2*4, strings.Count(table, "\n"), table)
	require.Regexp(t, `(?m)^`+causes[1].ID+` +1500 .* charge\n  order .*SQLSTATE 23505`, table)

	require.Contains(t, q.command(0, "process", "--all", "--yes", "--cause", strings.ToUpper(causes[1].ID)), "Queued 1500 entries")
	require.Contains(t, q.command(0, "ignore", "--all", "--yes", "--cause", causes[3].ID), "Ignored 500 entries")
	left := q.preview(dlq.Query{})
	require.Len(t, left, 4500)
	for _, e := range left {
		fault := faultOf(int(e.Record.Offset))
		require.True(t, fault != 3 && (fault == 1) == (e.State == dlq.Queued), "%s of fault %d is %s", e.ID, fault, e.State)
	}
	require.Equal(t, 1500, q.causes(dlq.Query{Cause: causes[1].ID})[0].Queued)
	require.Contains(t, q.command(1, "ignore", "--all", "--yes", "--cause", "timeout"), `"timeout" is not the ID of a cause`)
	require.Contains(t, q.command(1, "ignore", "--all", "--yes", "--cause", ""), "--cause is empty")
}

func TestCausesStayApartAndHaveTheSameIDInEveryProcess(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	for i, more := range [][]string{
		{"card declined"}, {"card declined", "millrace-dlq-handler", "refund"}, {"card declined", "millrace-dlq-group", "shipping"},
		{"order 17: status 502"}, {"order 18: status 503"},
		{"dial tcp 10.0.0.1:443: i/o timeout"}, {"dial tcp 10.0.0.2:443: connect: connection refused"},
	} {
		q.letters.send(q.letter(0, i, nil, append([]string{"millrace-dlq-group", "billing", "millrace-dlq-error"}, more...)...))
	}
	causes := q.causes(dlq.Query{})
	require.Len(t, causes, 7)
	require.Equal(t, "6303b6bcdbde", causes[0].ID, `printf 'billing\0charge\0card declined' | sha256sum`)
}

func TestCauseFollowsTheLastErrorAndTakesNoHeldEntry(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeys("aaab")
	q := tp.queue(holdKeys)
	service := q.serve(tp.config(plain), declining("0/0", "0/3").handle)
	q.awaitEntries(4)
	require.NoError(t, service.Close())

	for _, query := range []dlq.Query{{}, {ErrorContains: "declined"}} {
		causes := q.causes(query)
		require.Len(t, causes, 1)
		require.Equal(t, []int{2, 2}, []int{causes[0].Count, causes[0].Held})
	}
	errorless, _ := dlq.Entry{Group: tp.group, Handler: "charge"}.Cause()
	require.Equal(t, "charge", q.preview(dlq.Query{Key: []byte("a")})[1].Handler)
	require.Empty(t, q.preview(dlq.Query{Cause: errorless}), "a held entry has no error, and yet is not of that cause")
	declined := q.causes(dlq.Query{})[0].ID
	q.process(dlq.Query{Key: []byte("b"), All: true}, dlq.ProcessOptions{Handler: func(*message.Message) error { return errors.New("card expired") }})
	require.Len(t, q.causes(dlq.Query{}), 2)
	require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.ignore(dlq.Query{Cause: declined, All: true}))
	require.ElementsMatch(t, []string{"0/1", "0/2", "0/3"}, entryUUIDs(q.preview(dlq.Query{})))
}

func TestCommandSaysHowManyCausesItLeftOut(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fillWithErrors(1001, 1, func(i int) string { return "no such" + wordOf(i%1000) })
	out := q.command(0, "causes")
	require.Equal(t, 1+2*20+1, strings.Count(out, "\n"))
	require.Contains(t, out, "Left out: 980 rarer causes with 980 entries.")

	var all []struct{ Count int }
	require.NoError(t, json.Unmarshal([]byte(q.command(0, "causes", "--top", "0", "--json")), &all))
	require.Equal(t, []int{1000, 2}, []int{len(all), all[0].Count})
}

func TestSearchAndExport(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	records := []*sarama.ProducerMessage{
		q.letter(0, 0, []byte(`{"customer":"Müller"}`)), q.letter(0, 1, []byte("\xff\nacme")), q.letter(0, 2, nil), q.letter(0, 3, nil), q.letter(0, 4, nil),
	}
	records[2].Key = sarama.StringEncoder("acme-7")
	records[3].Headers = slices.Concat(headers("tenant", "other", "tenant", "big-acme=1"), records[3].Headers)
	records[4].Headers = slices.Concat([]sarama.RecordHeader{{Key: []byte("tenant")}}, records[4].Headers)
	q.letters.send(records...)

	for args, want := range map[string][]dlq.ID{
		"--contains Müller": {"0-0"}, "--contains müller": nil, "--contains acme": {"0-1", "0-2", "0-3"}, "--contains declined": nil,
		"--header tenant": {"0-3", "0-4"}, "--header tenant=acme=1": {"0-3"}, "--header other": nil,
		"--contains acme --header tenant": {"0-3"}, "--contains acme --skip 1 --limit 1": {"0-2"}, "0-4,0-0": {"0-0", "0-4"},
	} {
		status, stdout, stderr := runCommand(q.ctx(),
			append([]string{"dlq", "export", "--brokers", strings.Join(q.source.brokers, ","), "--topic", q.letters.name}, strings.Fields(args)...)...)
		require.Zero(t, status, stderr)
		var got []dlq.ID
		for line := range strings.Lines(stdout) {
			var e struct{ ID dlq.ID }
			require.NoError(t, json.Unmarshal([]byte(line), &e))
			got = append(got, e.ID)
		}
		require.Equal(t, want, got, args)
		require.Contains(t, stderr, fmt.Sprint("Exported ", len(want)))
	}
	require.Equal(t, []dlq.ID{"0-3"}, ids(q.preview(dlq.Query{HeaderContains: "acme"})))
	require.Contains(t, q.command(0, "export", "0-1"), `"value":null,"value_base64":"/wphY21l"`)
	require.Contains(t, q.command(1, "ignore", "--all", "--yes", "--header", "tenant="), "has an empty side")
	require.Contains(t, q.command(1, "ignore", "--all", "--yes", "--contains", ""), "--contains is empty")
}
