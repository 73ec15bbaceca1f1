package tests

import (
	"context"
	"encoding/binary"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/internal/cpu"
)

func (tp *topic) defaultBatches(start millrace.StartPosition, batch millrace.BatchConsumerConfig) millrace.SubscriberConfig {
	return millrace.SubscriberConfig{
		Brokers: tp.brokers, ConsumerGroup: uniqueName(), StartAt: start, ConsumerModel: millrace.Batch, BatchConsumerConfig: &batch,
	}
}

// markingHandler is a plain sarama consumer group's: it marks each record, so that it is committed.
type markingHandler struct{ handled func() }

func (markingHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (markingHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h markingHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		session.MarkMessage(record, "")
		h.handled()
	}
	return nil
}

// readRawGroup is readRaw through a consumer group.
func readRawGroup(b *testing.B, tp *topic, n int) (rate float64) {
	runtime.GC()
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup(tp.brokers, uniqueName(), config)
	require.NoError(b, err)
	defer func() { require.NoError(b, group.Close()) }()
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var (
		count atomic.Int64
		first time.Time
	)
	require.NoError(b, group.Consume(ctx, []string{tp.name}, markingHandler{func() {
		switch count.Add(1) {
		case 1:
			first = time.Now()
		case int64(n):
			rate = float64(n) / time.Since(first).Seconds()
			stop()
		}
	}}))
	return rate
}

// BenchmarkBatchHandler reads a backlog in batches of 500 through a Router. Its peers are
// raw sarama with and without a group, and watermill-kafka through a Router. All are timed from their first record.
func BenchmarkBatchHandler(b *testing.B) {
	const n = 1_200_000
	tp := backlog(b, n)
	for name, perPartition := range map[string]bool{"across": false, "per-partition": true} {
		b.Run(name, func(b *testing.B) {
			medians(b, func() map[string]float64 {
				peer, _ := pass(b, tp.name, readRouter, tp.peer)
				raw, rawGroup := readRaw(b, tp, n), readRawGroup(b, tp, n)
				runtime.GC()

				sizes := make(chan int, 1000)
				router := tp.routeBatches(tp.defaultBatches(millrace.StartOldest(), millrace.BatchConsumerConfig{MaxBatchSize: 500, PerPartition: perPartition}),
					func(_ context.Context, msgs []*message.Message) error {
						sizes <- len(msgs)
						return nil
					})
				seen, batches := await(b, "the first batch arrives", sizes), 1
				rate := perSecond(n-seen, func() {
					for ; seen < n; batches++ {
						seen += <-sizes
					}
				})
				require.NoError(b, router.Close())
				return map[string]float64{"x-raw": rate / raw, "x-raw-group": rate / rawGroup, "x-peer": rate / peer, "msg/s": rate, "msg/batch": float64(n / batches)}
			})
		})
	}
}

// BenchmarkBatchLatency publishes to a quiet topic, and times each record to a batch handler with
// no MaxWaitTime, and to raw sarama. Both read the same records.
func BenchmarkBatchLatency(b *testing.B) {
	const n = 500
	tp := newTopic(b, 8)
	pub, began := tp.publisher(), time.Now()
	age := func(value []byte) float64 {
		return float64(time.Since(began)-time.Duration(binary.BigEndian.Uint64(value))) / float64(time.Millisecond)
	}
	medians(b, func() map[string]float64 {
		ours, theirs := make(chan float64, n), make(chan float64, n)
		m := tp.consumeBatches(tp.defaultBatches(millrace.StartNewest(), millrace.BatchConsumerConfig{}), func(_ context.Context, msgs []*message.Message) error {
			for _, msg := range msgs {
				ours <- age(msg.Payload)
			}
			return nil
		})
		defer m.stop()
		consumer, err := sarama.NewConsumer(tp.brokers, nil)
		require.NoError(b, err)
		defer func() { require.NoError(b, consumer.Close()) }()
		for partition := range int32(tp.partitions) {
			pc, err := consumer.ConsumePartition(tp.name, partition, sarama.OffsetNewest)
			require.NoError(b, err)
			defer pc.AsyncClose()
			go func() {
				for record := range pc.Messages() {
					theirs <- age(record.Value)
				}
			}()
		}
		m.awaitClaims(8)
		time.Sleep(3 * quiet) // every partition is in the fetches

		for range n {
			require.NoError(b, pub.Publish(tp.name, message.NewMessage("", binary.BigEndian.AppendUint64(nil, uint64(time.Since(began))))))
			time.Sleep(5 * time.Millisecond)
		}
		p99 := func(ages chan float64) float64 {
			all := make([]float64, n)
			for i := range all {
				all[i] = await(b, "a record arrives", ages)
			}
			slices.Sort(all)
			return all[n*99/100]
		}
		own, raw := p99(ours), p99(theirs)
		return map[string]float64{"p99-ms": own, "raw-p99-ms": raw, "p99-ms-over-raw": own - raw}
	})
}

// BenchmarkIdle is the share of a core that the whole process uses with a subscriber of 8 quiet
// partitions, a dead-letter queue, and an idle call every second.
func BenchmarkIdle(b *testing.B) {
	tp := newTopic(b, 8)
	q, config := tp.queue(), tp.defaultBatches(millrace.StartNewest(), millrace.BatchConsumerConfig{})
	config.IdleInterval, config.DeadLetters = time.Second, q.Queue
	tp.consumeBatches(config, func(context.Context, []*message.Message) error { return nil }).awaitClaims(8)
	medians(b, func() map[string]float64 {
		const period = 3 * time.Second
		before := cpu.Time()
		time.Sleep(period)
		return map[string]float64{"%-of-a-core": 100 * float64(cpu.Time()-before) / float64(period)}
	})
}
