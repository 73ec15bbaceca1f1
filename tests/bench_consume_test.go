package tests

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/metrics"
	"github.com/millrace/millrace/tests/internal/cpu"
)

const benchRecords = 400_000

// reader starts to consume the topic, calling handled for each message.
type reader func(sub *millrace.Subscriber, topic string, handled func()) (stop func() error)

func throughRouter(b *testing.B, middleware ...message.HandlerMiddleware) reader {
	return func(sub *millrace.Subscriber, topic string, handled func()) func() error {
		return runRouter(b, func(router *message.Router) {
			router.AddMiddleware(middleware...)
			router.AddConsumerHandler("empty", topic, sub, func(*message.Message) error {
				handled()
				return nil
			})
		}).Close
	}
}

// defaults reads from the oldest record in a new group, and leaves every other setting alone.
func (tp *topic) defaults(model millrace.ConsumerModel) millrace.SubscriberConfig {
	return millrace.SubscriberConfig{Brokers: tp.brokers, ConsumerGroup: uniqueName(), StartAt: millrace.StartOldest(), ConsumerModel: model}
}

// pass returns the messages a second, from the first to the last of a backlog of benchRecords.
func pass(b *testing.B, config millrace.SubscriberConfig, topic string, read reader) float64 {
	sub, err := millrace.NewSubscriber(config, nil)
	require.NoError(b, err)
	runtime.GC()
	var count atomic.Int64
	times := make(chan time.Time, 2)
	stop := read(sub, topic, func() {
		if n := count.Add(1); n == 1 || n == benchRecords {
			times <- time.Now()
		}
	})
	first, last := await(b, "the first message arrives", times), await(b, "the last message arrives", times)
	require.NoError(b, stop())
	return benchRecords / last.Sub(first).Seconds()
}

// BenchmarkCollectors reads through a Router while the collectors are scraped four times a second, beside the same unscraped.
func BenchmarkCollectors(b *testing.B) {
	tp := backlog(b, benchRecords)
	q := tp.queue()
	q.park("so that the topics exist")
	rate := func(scraped bool) float64 {
		return pass(b, tp.defaults(millrace.PartitionConcurrent), tp.name, func(sub *millrace.Subscriber, topic string, handled func()) func() error {
			registry, stop := prometheus.NewRegistry(), make(chan struct{})
			registry.MustRegister(metrics.NewSubscriberCollector(sub), metrics.NewQueueCollector(q.Queue))
			var scraping sync.WaitGroup
			scraping.Go(func() {
				for scraped && retry.Sleep(250*time.Millisecond, stop) {
					_, _ = registry.Gather()
				}
			})
			closeSubscriber := throughRouter(b)(sub, topic, handled)
			return func() error {
				close(stop)
				scraping.Wait()
				return closeSubscriber()
			}
		})
	}
	medians(b, func() map[string]float64 {
		without, with := rate(false), rate(true)+rate(true)
		without += rate(false)
		return map[string]float64{"x-unscraped": with / without, "msg/s": with / 2}
	})
}

// BenchmarkScrape scrapes a subscriber with 64 stuck partitions, and a queue of 10,000 entries. The collectors
// work only then, so their cost is CPU time per scrape: as a share of a core at one scrape a second.
func BenchmarkScrape(b *testing.B) {
	tp := newTopic(b, 64)
	tp.publish(100)
	q, config := tp.queue(), tp.config(plain)
	q.fill(10_000, 100)
	config.DrainTimeout = -1
	m := tp.subscribe(config)
	m.take(64)
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewSubscriberCollector(m.Subscriber), metrics.NewQueueCollector(q.Queue))
	medians(b, func() map[string]float64 {
		const scrapes = 100
		before := cpu.Time()
		for range scrapes {
			_, err := registry.Gather()
			require.NoError(b, err)
		}
		return map[string]float64{"%-of-a-core": 100 * (cpu.Time() - before).Seconds() / scrapes}
	})
}

// BenchmarkIdle is the share of a core that the whole process uses with a subscriber of 8 quiet
// partitions, a dead-letter queue, and an idle call every second.
func BenchmarkIdle(b *testing.B) {
	tp := newTopic(b, 8)
	q, config := tp.queue(), tp.defaults(millrace.Batch)
	config.IdleInterval, config.DeadLetters = time.Second, q.Queue
	tp.consumeBatches(config, func(context.Context, []*message.Message) error { return nil }).awaitClaims(8)
	medians(b, func() map[string]float64 {
		const period = 3 * time.Second
		before := cpu.Time()
		time.Sleep(period)
		return map[string]float64{"%-of-a-core": 100 * float64(cpu.Time()-before) / float64(period)}
	})
}
