package tests

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/registrytest"
	"github.com/millrace/millrace/schemaregistry"
)

// BenchmarkMiddleware reads a backlog through a Router, with the middleware and
// DeadLetters beside the same without. The two take turns at going first.
func BenchmarkMiddleware(b *testing.B) {
	tp := backlog(b, benchRecords)
	q := tp.queue()
	q.park("so that the topics exist")
	rate := func(deadLetters millrace.DeadLetters, middleware ...message.HandlerMiddleware) float64 {
		config := tp.defaults(millrace.PartitionConcurrent)
		config.DeadLetters = deadLetters
		return pass(b, config, tp.name, throughRouter(b, middleware...))
	}
	medians(b, func() map[string]float64 {
		without, with := rate(nil), rate(q.Queue, q.Middleware)+rate(q.Queue, q.Middleware)
		without += rate(nil)
		return map[string]float64{"x-without": with / without, "msg/s": with / 2}
	})
}

// BenchmarkQueue works on pending entries of 1 kB, beside raw sarama reading the queue's topic.
func BenchmarkQueue(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			q := newTopic(b, 8).queue()
			q.fill(n, 1000)
			millis := func(work func()) float64 { return 1000 / perSecond(1, work) }
			medians(b, func() map[string]float64 {
				before := liveHeap()
				var held int
				_, err := q.Process(b.Context(), everything, dlq.ProcessOptions{DryRun: true, OnProgress: func(dlq.Result) { held = liveHeap() - before }})
				require.NoError(b, err)
				rawRate, _ := readRaw(b, q.letters, n)
				raw := 1000 * float64(n) / rawRate
				summary := millis(func() {
					_, err := q.Summary(b.Context(), dlq.Query{})
					require.NoError(b, err)
				})
				return map[string]float64{
					"first-page-ms": millis(func() { require.Len(b, q.preview(dlq.Query{Limit: 20}), 20) }),
					"last-page-ms":  millis(func() { require.Len(b, q.preview(dlq.Query{Skip: n - 20}), 20) }),
					"summary-ms":    summary, "summary-x-raw-time": summary / raw, "held-B/entry": float64(held) / float64(n),
				}
			})
		})
	}
}

// BenchmarkCauses times Causes and searches beside Summary, on 1,000,000 entries. Where all have one error,
// Summary has no million rows to make, and so is at its fastest. The heap is weighed at the last entry of a search.
func BenchmarkCauses(b *testing.B) {
	const n = 1_000_000
	r := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct {
		name    string
		size    int
		errorOf func(int) string
	}{
		{"four-faults/100B", 100, func(i int) string { return realisticError(i%4, r) }},
		{"four-faults/1kB", 1000, func(i int) string { return realisticError(i%4, r) }},
		{"one-error/100B", 100, func(int) string { return realisticError(0, rand.New(rand.NewPCG(1, 1))) }},
		{"all-differ/100B", 100, func(i int) string { return "no such" + wordOf(i) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			q := newTopic(b, 8).queue()
			q.fillWithErrors(n, c.size, c.errorOf)
			seconds := func(work func() error) float64 {
				runtime.GC()
				return 1 / perSecond(1, func() { require.NoError(b, work()) })
			}
			medians(b, func() map[string]float64 {
				var causes []dlq.Cause
				summary := seconds(func() error { return second(q.Summary(b.Context(), dlq.Query{})) })
				grouping := seconds(func() (err error) { causes, err = q.Causes(b.Context(), dlq.Query{}); return err })
				search := seconds(func() error { return second(q.Preview(b.Context(), dlq.Query{Contains: "order-17"})) })
				rows := len(causes)
				causes = nil
				before, held := liveHeap(), 0
				for _, err := range q.Entries(b.Context(), dlq.Query{Contains: "/", Skip: n - 1}) {
					require.NoError(b, err)
					held = liveHeap() - before
				}
				return map[string]float64{
					"summary-s": summary, "causes-x-summary": grouping / summary, "search-x-summary": search / summary,
					"causes": float64(rows), "held-B/entry": float64(held) / n,
				}
			})
		})
	}
}

// BenchmarkDecodedSearch times a search that decodes each of 1,000,000 small values, beside Summary.
func BenchmarkDecodedSearch(b *testing.B) {
	const n = 1_000_000
	for name, format := range paymentFormats {
		b.Run(name, func(b *testing.B) {
			registry := registrytest.Start()
			defer registry.Close()
			codec, err := schemaregistry.New(schemaregistry.Config{URL: registry.URL})
			require.NoError(b, err)
			body, err := format.encode(payment{"a customer", "EUR"})
			require.NoError(b, err)
			q, r := newTopic(b, 8).queue(func(c *dlq.Config) { c.Codec = codec }), rand.New(rand.NewPCG(1, 1))
			q.fillWith(n, append(registry.Add(format.kind, format.schema).Frame(format.indexes), body...), func(i int) string { return realisticError(i%4, r) })
			medians(b, func() map[string]float64 {
				summaries := perSecond(1, func() { require.NoError(b, second(q.Summary(b.Context(), dlq.Query{}))) })
				searches := perSecond(1, func() { require.NoError(b, second(q.Preview(b.Context(), dlq.Query{Contains: "order-17"}))) })
				return map[string]float64{"search-x-summary": summaries / searches}
			})
		})
	}
}

// BenchmarkReplay times Process with Wait, for entries of 100 bytes from 8 partitions and an empty handler.
// The peer is the same records read live by the same Router.
func BenchmarkReplay(b *testing.B) {
	c := newCluster(b)
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			medians(b, func() map[string]float64 {
				tp := c.missingTopic()
				tp.create(8)
				q := tp.queue()
				q.fill(n, 100)
				q.state.create(1, "cleanup.policy=compact")
				tp.publish(n / 8)

				var handled atomic.Int64
				times := make(chan time.Time, 2)
				router := q.serve(tp.config(plain), func(*message.Message) error {
					if i := handled.Add(1); i == 1 || i == int64(n) {
						times <- time.Now()
					}
					return nil
				})
				first := await(b, "the first message arrives", times)
				live := float64(n) / await(b, "the last message arrives", times).Sub(first).Seconds()
				runtime.GC()
				rate := perSecond(n, func() { require.Equal(b, n, tp.queue().process(everything, waiting).Resolved) })
				require.NoError(b, router.Close())
				require.NoError(b, q.Close())
				return map[string]float64{"replays/s": rate, "x-live": rate / live}
			})
		})
	}
}

// BenchmarkHeldKeys reads healthy keys under KeyConcurrent and HoldKeys, beside a queue in which
// 10,000 other keys of the same partitions are held, and beside one in which none is.
func BenchmarkHeldKeys(b *testing.B) {
	tp := newTopic(b, 8)
	tp.publishKeyed(benchRecords/8, func(n int) string { return strconv.Itoa(n % (100_000 / 8)) })
	empty, full := tp.missingTopic(), tp.missingTopic()
	letters := full.queue()
	letters.source = tp
	letters.letters.create(1)

	run := func(home *topic, group string) (rate float64, firstAfter time.Duration) {
		q := home.queue(holdKeys)
		began := time.Now()
		config := tp.defaults(millrace.KeyConcurrent)
		config.ConsumerGroup, config.DeadLetters = group, q.Queue
		rate = pass(b, config, tp.name, func(sub *millrace.Subscriber, topic string, handled func()) func() error {
			first := sync.OnceFunc(func() { firstAfter = time.Since(began) })
			return throughRouter(b)(sub, topic, func() { first(); handled() })
		})
		require.NoError(b, q.Close())
		until(b, "the group is gone", func() bool { return tp.admin.DeleteConsumerGroup(group) == nil })
		return rate, firstAfter
	}
	var records []*sarama.ProducerMessage
	for i := range 30_000 { // a head and two behind it
		record := letters.letter(int32(i%8), i, make([]byte, 100), "millrace-dlq-holds-key", "true", "millrace-dlq-held", strconv.FormatBool(i >= 10_000))
		record.Key = sarama.StringEncoder("held-" + strconv.Itoa(i%10_000))
		records = append(records, record)
	}
	letters.letters.send(records...)
	require.Equal(b, dlq.Held, letters.preview(dlq.Query{Skip: 29_999})[0].State)

	medians(b, func() map[string]float64 {
		none, _ := run(empty, tp.group)
		held, firstAfter := run(full, tp.group)
		heldAgain, _ := run(full, tp.group)
		noneAgain, _ := run(empty, tp.group)
		return map[string]float64{"x-none": (held + heldAgain) / (none + noneAgain), "msg/s": held, "first-message-ms": float64(firstAfter.Milliseconds())}
	})
}

// BenchmarkRelease times the release of 2,000 held messages of one key. Each waits for the last one's
// outcome to be stored, so the peer is a Publisher that writes one message a call.
func BenchmarkRelease(b *testing.B) {
	const n = 2000
	c := newCluster(b)
	medians(b, func() map[string]float64 {
		tp := c.missingTopic()
		tp.create(1)
		tp.publishKeyed(1+n, func(int) string { return "one" })
		q, handled := tp.queue(holdKeys), make(chan struct{}, n)
		router := q.serve(tp.config(plain), func(msg *message.Message) error {
			if idOf(msg).n == 0 {
				return dlq.Permanent(errors.New("the head"))
			}
			handled <- struct{}{}
			return nil
		})
		tp.awaitCommits(1 + n)
		_, err := q.Ignore(b.Context(), dlq.Query{Limit: 1})
		require.NoError(b, err)
		rate := perSecond(n, func() {
			for range n {
				await(b, "a message is released", handled)
			}
		})
		require.NoError(b, router.Close())
		require.NoError(b, q.Close())

		pub := tp.publisher()
		writes := perSecond(n, func() {
			for _, msg := range numbered(n, 100, 0) {
				require.NoError(b, pub.Publish(tp.name, msg))
			}
		})
		return map[string]float64{"msg/s": rate, "x-single-writes": rate / writes}
	})
}
