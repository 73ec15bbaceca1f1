package tests

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/dlq"
)

func (tp *topic) id() string {
	topics, err := tp.admin.DescribeTopics([]string{tp.name})
	require.NoError(tp.t, err)
	return base64.RawURLEncoding.EncodeToString(topics[0].Uuid[:])
}

func (tp *topic) put(key, value string) {
	tp.send(&sarama.ProducerMessage{Topic: tp.name, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(value)})
}

// The samples stand for what released versions have stored. Add to them; never change them.
func TestDeadLetterFormat1(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 2).queue()
	q.letters.create(1)
	q.state.create(1, "cleanup.policy=compact")
	text, err := os.ReadFile("testdata/dlq-format-1.json")
	require.NoError(t, err)
	var samples map[string][]struct {
		Key, Value *string
		Headers    [][]string
	}
	names := strings.NewReplacer("$TOPIC_ID", q.letters.id(), "$TOPIC", q.source.name, "$GROUP", q.source.group)
	require.NoError(t, json.Unmarshal([]byte(names.Replace(string(text))), &samples))
	for name, tp := range map[string]*topic{"letters": q.letters, "state": q.state} {
		var records []*sarama.ProducerMessage
		for _, sample := range samples[name] {
			record := &sarama.ProducerMessage{Topic: tp.name, Headers: headers(slices.Concat(sample.Headers...)...)}
			if sample.Key != nil {
				record.Key = sarama.StringEncoder(*sample.Key)
			}
			if sample.Value != nil {
				record.Value = sarama.StringEncoder(*sample.Value)
			}
			records = append(records, record)
		}
		tp.send(records...)
	}

	var got []string
	entries := q.preview(dlq.Query{})
	for _, e := range entries {
		got = append(got, strings.ReplaceAll(fmt.Sprintf("%s %s %s/%d/%d %q=%q %d headers, %s %s %q %d+%d %t", e.ID, e.State, e.Record.Topic, e.Record.Partition,
			e.Record.Offset, e.Record.Key, e.Record.Value, len(e.Record.Headers), e.Group, e.Handler, e.Error, e.Attempts, e.Replays, e.Replayable), q.source.name, "T"))
	}
	require.Equal(t, []string{
		`0-0 pending T/1/41 "customer-7"="order 1" 2 headers, T charge "card declined" 3+0 true`,
		`0-1 pending T/0/7 ""="order 2" 1 headers, T charge "card expired" 5+2 true`,
		`0-2 queued T/0/8 "k"="order 3" 1 headers, T  "cannot unmarshal: bad JSON" 1+0 true`,
		`0-5 pending mail/-1/-1 ""="" 0 headers,  send "" 0+0 false`,
		`0-6 pending T/1/50 "h"="order 50" 0 headers, T charge "timeout" 2+1 true`,
		`0-7 held T/1/51 "h"="order 51" 0 headers, T charge "" 0+0 true`,
		`0-8 pending T/1/41 "customer-7"="order 1" 0 headers, T charge "gone" 1+1 true`,
	}, got)
	require.Equal(t, []any{2126, dlq.ID("0-6"), time.Time{}}, []any{entries[4].DueAt.Year(), entries[5].HeldBy, entries[6].DueAt})
	require.Equal(t, "2026-03-01T12:00:01.5Z", entries[0].FailedAt.Format(time.RFC3339Nano))
	require.Equal(t, int64(1772366400000), entries[0].Record.Timestamp.UnixMilli())

	msg := q.replaysOnly(q.source.config(plain)).next()
	require.Equal(t, []any{"order-3", "mended"}, []any{msg.UUID, string(msg.Payload)})
	msg.Ack()
}

func TestNewerFormatIsAClearError(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(1, 10)
	q.letters.send(q.letter(0, 1, nil, "millrace-dlq-version", "2"))
	_, err := q.Preview(t.Context(), dlq.Query{})
	require.ErrorContains(t, err, "entry 0-1: it has format version 2, and this release knows only 1: upgrade")

	q.state.create(1, "cleanup.policy=compact")
	q.state.put(q.letters.id()+"/0-0/failed", `{"error":{"code":7},"version":2}`)
	_, err = q.Ignore(t.Context(), everything)
	require.ErrorContains(t, err, `.state", offset 0: it has format version 2`)
	q.park("still works")
}

func TestRecordThatIsNotOursIsAnEntry(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	q.state.create(1, "cleanup.policy=compact")
	q.letters.send(
		&sarama.ProducerMessage{Topic: q.letters.name},
		&sarama.ProducerMessage{Topic: q.letters.name},
		&sarama.ProducerMessage{Topic: q.letters.name, Value: sarama.StringEncoder("v"), Headers: headers("millrace-dlq-version", "x", "a", "b")},
		q.letter(0, 0, nil, "millrace-dlq-offset", "seven", "millrace-dlq-attempts", "-1"),
	)
	require.NoError(t, q.letters.transaction(q.letter(0, 1, nil)).AbortTxn())
	q.state.put("junk", "junk")
	q.state.put(q.letters.id()+"/0-0/resolved", "junk")

	entries := q.preview(dlq.Query{})
	require.Equal(t, []dlq.ID{"0-0", "0-1", "0-2", "0-3"}, ids(entries))
	for _, e := range entries {
		require.Equal(t, []any{int64(-1), 0, false}, []any{e.Record.Offset, e.Attempts, e.Replayable})
		require.WithinDuration(t, time.Now(), e.FailedAt, time.Hour)
	}
	require.Len(t, entries[2].Record.Headers, 2)
	require.Equal(t, "card declined", entries[3].Error)
	require.Equal(t, 4, q.ignore(everything).Resolved)
	require.Equal(t, 4, q.prune())
}

func TestCopiesFromACrashAreOneEntry(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	q, config := tp.queue(), tp.config(plain)
	config.DeadLetters, config.DrainTimeout = q.Queue, -1
	parkAndCrash := func() {
		m := tp.subscribe(config)
		require.NoError(t, q.fail(m.next(), errDeclined))
		m.stop()
	}
	parkAndCrash()
	parkAndCrash()
	require.Len(t, q.letters.records(), 2)
	require.Equal(t, []dlq.ID{"0-0"}, ids(q.preview(dlq.Query{})))
	_, err := q.Ignore(t.Context(), dlq.Query{IDs: []dlq.ID{"0-1"}})
	require.ErrorContains(t, err, "0-1 is a copy within entry 0-0")
	require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.ignore(dlq.Query{Limit: 1}))
	require.Empty(t, q.preview(dlq.Query{}))

	parkAndCrash()
	parkAndCrash()
	require.Equal(t, []dlq.ID{"0-2"}, ids(q.preview(dlq.Query{})), "parked after that")
	tp.commit(0, 1, "")
	h := declining()
	q.serve(config, h.handle)
	require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(everything, waiting))
	require.Empty(t, q.preview(dlq.Query{}))
	require.Equal(t, 1, h.callsOf("0/0"))

	q.letters.send(q.letter(0, 5, []byte("of the old source topic")), q.letter(0, 5, []byte("of its namesake")))
	require.Len(t, q.preview(dlq.Query{}), 2)
}

func TestRecreatedQueueHidesNothing(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	q, h := tp.queue(func(c *dlq.Config) {
		c.OverwriteSaramaConfig = sarama.NewConfig()
		c.OverwriteSaramaConfig.Version = sarama.V1_0_0_0 // watermill-kafka's, which shows no topic ids
	}), declining("0/0", "0/1")
	q.serve(tp.config(plain), h.handle)
	q.awaitEntries(1)
	tp.queue().ignore(everything)
	require.Empty(t, q.preview(dlq.Query{}))

	require.NoError(t, tp.admin.DeleteTopic(q.letters.name))
	q.letters.create(1)
	tp.publish(1)
	require.Equal(t, []dlq.ID{"0-0"}, ids(q.awaitEntries(1)))
	h.decline()
	require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(everything, waiting))
}

// compact returns once the state topic has one record per key, but for the newest few.
func (q *queue) compact() {
	until(q.source.t, "the state is compacted", func() bool {
		q.state.put("roll", "a new segment")
		if q.state.fake != nil {
			q.state.fake.Compact()
		}
		seen := map[string]bool{}
		for _, record := range q.state.records() {
			if key := string(record.Key); key != "roll" && seen[key] {
				return false
			}
			seen[string(record.Key)] = true
		}
		return true
	})
}

func TestCompactionChangesNothing(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, h := tp.queue(), declining("0/0", "0/1", "0/2", "0/3", "0/4")
	q.fill(5, 10)
	q.state.create(1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0")
	router := q.serve(tp.config(plain), h.handle)
	q.process(everything, waiting)
	h.decline("0/1", "0/3", "0/4")
	q.process(everything, waiting)
	require.NoError(t, router.Close())
	q.process(dlq.Query{Skip: 1, All: true}, dlq.ProcessOptions{Edit: withValue("mended")})
	q.ignore(dlq.Query{IDs: []dlq.ID{"0-4"}})
	require.Equal(t, 1, q.prune())

	before := q.preview(dlq.Query{})
	require.Equal(t, []dlq.ID{"0-1", "0-3"}, ids(before))
	q.compact()
	require.Equal(t, before, tp.queue().preview(dlq.Query{}))
	m := tp.queue().replaysOnly(tp.config(plain))
	msg := m.next()
	require.Equal(t, []any{"0/3", "mended"}, []any{msg.UUID, string(msg.Payload)})
	msg.Ack()
	m.expectNothing()
}

// The operator dies at its first write, then at its second, and so on: with that write lost, or only its answer.
func TestOperatorThatDiesAtAnyWriteLosesAndRevivesNothing(t *testing.T) {
	t.Parallel()
	for name, operate := range map[string]func(*queue, *till) error{
		"ignore and prune": func(q *queue, _ *till) error {
			if _, err := q.Ignore(q.ctx(), dlq.Query{IDs: []dlq.ID{"0-1"}}); err != nil {
				return err
			}
			_, err := q.Prune(q.ctx())
			return err
		},
		"handle": func(q *queue, h *till) error {
			_, err := q.Process(q.ctx(), dlq.Query{Limit: 1}, dlq.ProcessOptions{Handler: h.handle})
			return err
		},
		"republish": func(q *queue, _ *till) error {
			_, err := q.Process(q.ctx(), dlq.Query{Limit: 1}, dlq.ProcessOptions{ToTopic: q.source.name})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			for step, finished := 0, false; !finished; step++ {
				tp := c.missingTopic()
				tp.create(1)
				q, h := tp.queue(), declining()
				q.fill(2, 10)
				q.letters.send(q.letter(0, 1, make([]byte, 10)), q.letter(0, 2, nil)) // a copy, and a bystander
				q.ignore(dlq.Query{Limit: 1})

				err := operate(tp.mortalQueue(step/2+1, step%2 == 1), h)
				finished = err == nil
				require.True(t, finished && step >= 4 || strings.Contains(fmt.Sprint(err), "closed"), "step %d: %v", step, err)
				left := ids(q.preview(dlq.Query{}))
				if finished || len(left) == 1 {
					require.Equal(t, []dlq.ID{"0-3"}, left)
					require.True(t, name == "ignore and prune" || len(h.successes())+len(tp.records()) == 1, "resolved, but not run")
				} else {
					require.Equal(t, []dlq.ID{"0-1", "0-3"}, left)
				}
			}
		})
	}
}

// mortalQueue dies at its n-th write, which may still arrive.
func (tp *topic) mortalQueue(n int, arrives bool) *queue {
	var (
		q      atomic.Pointer[queue]
		writes int
	)
	q.Store(tp.queue(func(c *dlq.Config) {
		c.OverwriteSaramaConfig = sarama.NewConfig()
		w := tapSarama(c.OverwriteSaramaConfig)
		w.unanswered = func(key kmsg.Key, _ int) bool { // under w's lock
			if key != kmsg.Produce && key != kmsg.DeleteRecords {
				return false
			}
			if writes++; writes == n {
				w.silent = !arrives
				time.AfterFunc(50*time.Millisecond, func() { _ = q.Load().Close() })
			}
			return writes >= n
		}
	}))
	return q.Load()
}

func TestConsumerThatDiesAtAnyWriteLosesNothing(t *testing.T) {
	t.Parallel()
	for step := range 6 { // the letter, a failed replay and a good one; each lost, or only its answer
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			tp.publish(1)
			operator, config := tp.queue(), tp.config(plain)
			config.DrainTimeout = -1
			h, q := declining("0/0"), tp.mortalQueue(step/2+1, step%2 == 1)
			router := q.serve(config, h.handle)
			for write := range 3 {
				if write > 0 {
					operator.process(everything, dlq.ProcessOptions{})
				}
				if write == step/2 {
					until(t, "it has died", func() bool {
						_, err := q.Preview(t.Context(), dlq.Query{})
						return strings.Contains(fmt.Sprint(err), "closed")
					})
					require.NoError(t, router.Close())
					tp.queue().serve(config, h.handle)
				}
				tp.awaitCommits(1)
				until(t, "the write is stored", func() bool {
					entries := operator.preview(dlq.Query{})
					return write == 2 && len(entries) == 0 || len(entries) == 1 && entries[0].Replays == write
				})
				if write == 1 {
					h.decline()
				}
			}
			// Only a success whose outcome was lost runs again.
			require.Len(t, h.successes(), map[bool]int{true: 2, false: 1}[step == 4])
		})
	}
}
