package tests

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/metrics"
	"github.com/millrace/millrace/tests/internal/cpu"
)

const benchRecords = 400_000

// BenchmarkConsume reads a backlog of 100-byte records from 8 partitions with an
// empty handler. Each iteration is one pass by watermill-kafka and one by
// Millrace, in a new group and with each library's default settings. It reports medians.
func BenchmarkConsume(b *testing.B) {
	tp := backlog(b, benchRecords)
	for _, model := range []millrace.ConsumerModel{millrace.PartitionConcurrent, millrace.Default, millrace.Batch} {
		ours := func() (message.Subscriber, error) {
			config := millrace.DefaultSaramaSubscriberConfig()
			config.Consumer.Offsets.Initial = sarama.OffsetOldest
			return millrace.NewSubscriber(millrace.SubscriberConfig{
				Brokers: tp.brokers, ConsumerGroup: uniqueName(), OverwriteSaramaConfig: config, ConsumerModel: model,
			}, nil)
		}
		b.Run(model.String()+"/channel", func(b *testing.B) { compare(b, tp.name, readChannel, tp.peer, ours) })
		b.Run(model.String()+"/router", func(b *testing.B) { compare(b, tp.name, readRouter, tp.peer, ours) })
	}
}

// reader starts to consume the topic, calling handled for each message.
type reader func(b *testing.B, sub message.Subscriber, topic string, handled func()) (stop func() error)

func readChannel(b *testing.B, sub message.Subscriber, topic string, handled func()) func() error {
	messages, err := sub.Subscribe(context.Background(), topic)
	require.NoError(b, err)
	go func() {
		for msg := range messages {
			handled()
			msg.Ack()
		}
	}()
	return sub.Close
}

func readRouter(b *testing.B, sub message.Subscriber, topic string, handled func()) func() error {
	return runRouter(b, func(router *message.Router) {
		router.AddConsumerHandler("empty", topic, sub, func(*message.Message) error {
			handled()
			return nil
		})
	}).Close
}

func compare(b *testing.B, topic string, read reader, theirs, ours func() (message.Subscriber, error)) {
	medians(b, func() map[string]float64 {
		peerRate, peerAllocs := pass(b, topic, read, theirs)
		rate, allocs := pass(b, topic, read, ours)
		return map[string]float64{"x-peer": rate / peerRate, "msg/s": rate, "peer-msg/s": peerRate, "allocs/msg": allocs, "peer-allocs/msg": peerAllocs}
	})
}

// pass times the first message to the last, and counts the whole process's allocations from Subscribe on.
func pass(b *testing.B, topic string, read reader, newSubscriber func() (message.Subscriber, error)) (rate, allocs float64) {
	sub, err := newSubscriber()
	require.NoError(b, err)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)

	var count atomic.Int64
	times := make(chan time.Time, 2)
	stop := read(b, sub, topic, func() {
		if n := count.Add(1); n == 1 || n == benchRecords {
			times <- time.Now()
		}
	})
	first, last := await(b, "the first message arrives", times), await(b, "the last message arrives", times)
	runtime.ReadMemStats(&after)
	require.NoError(b, stop())
	return benchRecords / last.Sub(first).Seconds(), float64(after.Mallocs-before.Mallocs) / benchRecords
}

// BenchmarkCollectors reads the channel while the collectors are scraped four times a second, beside the same unscraped.
func BenchmarkCollectors(b *testing.B) {
	tp := backlog(b, benchRecords)
	q := tp.queue()
	q.park("so that the topics exist")
	rate := func(scraped bool) float64 {
		rate, _ := pass(b, tp.name, func(b *testing.B, sub message.Subscriber, topic string, handled func()) func() error {
			registry, stop := prometheus.NewRegistry(), make(chan struct{})
			registry.MustRegister(metrics.NewSubscriberCollector(sub.(*millrace.Subscriber)), metrics.NewQueueCollector(q.Queue))
			var scraping sync.WaitGroup
			scraping.Go(func() {
				for scraped && retry.Sleep(250*time.Millisecond, stop) {
					_, _ = registry.Gather()
				}
			})
			closeSubscriber := readChannel(b, sub, topic, handled)
			return func() error {
				close(stop)
				scraping.Wait()
				return closeSubscriber()
			}
		}, tp.concurrent(millrace.PartitionConcurrent, 0))
		return rate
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
