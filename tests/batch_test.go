package tests

import (
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

var batched = models[2:4]

func (tp *topic) batchConfig(s setup, limits millrace.BatchConsumerConfig) millrace.SubscriberConfig {
	config := tp.config(s)
	limits.PerPartition = s.perPartition
	config.BatchConsumerConfig = &limits
	return config
}

func TestBatchEndsAtItsBytesAndALargerRecordTravelsAlone(t *testing.T) {
	each(t, batched, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishSized(4, 1000)
		tp.publishSized(1, 10_000)
		tp.publishSized(4, 1000)
		m := tp.subscribe(tp.batchConfig(s, millrace.BatchConsumerConfig{MaxBatchBytes: 3500, MaxWaitTime: time.Hour}))

		for _, want := range [][]string{{"0/0", "0/1", "0/2"}, {"0/3"}, {"0/4"}, {"0/5", "0/6", "0/7"}} {
			batch := m.takeExactly(len(want))
			require.Equal(t, want, uuids(batch))
			ackAll(batch...)
		}
	})
}

func TestBatchWaitsMaxWaitTimeFromItsFirstRecord(t *testing.T) {
	each(t, batched, withAndWithout, func(t *testing.T, s setup) {
		const wait = 2 * time.Second
		tp := newTopic(t, 1)
		m := tp.subscribe(tp.batchConfig(s, millrace.BatchConsumerConfig{MaxWaitTime: wait}))
		m.expectNothing()

		began := time.Now()
		tp.publish(3)
		batch := m.take(3)
		require.GreaterOrEqual(t, time.Since(began), wait)
		ackAll(batch...)
	})
}

func TestBatchWithoutMaxWaitTimeHandsOverWhatHasArrived(t *testing.T) {
	each(t, batched, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		m := tp.subscribe(tp.batchConfig(s, millrace.BatchConsumerConfig{MaxBatchSize: 50}))
		tp.publish(1)
		alone := m.next()
		tp.publish(500)
		m.expectNothing()
		alone.Ack()
		ackAll(m.takeExactly(50)...)
	})
}

func TestBatchDoesNotWaitForRecordsThatTheBufferHasNoRoomFor(t *testing.T) {
	each(t, batched, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		config := tp.batchConfig(s, millrace.BatchConsumerConfig{MaxWaitTime: time.Hour})
		config.MaxBufferedBytes = 4 * 35_000
		var l ledger
		tp.subscribe(config).handle(l.ack).awaitClaims(4) // Until then the share is larger, and a batch has more than three.
		tp.publishSized(20, 10_000, 0)
		l.await(tp, 18)
	})
}

func TestBatchMayFillItsPartitionsWholeShare(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishSized(100, 100_000)
	m := tp.subscribe(tp.batchConfig(setup{model: millrace.Batch, membership: eager},
		millrace.BatchConsumerConfig{MaxBatchSize: 100, MaxWaitTime: time.Hour}))
	ackAll(m.takeExactly(100)...)
}

func TestBatchNackReplaysTheRestOfThatPartitionOnly(t *testing.T) {
	each(t, batched, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(5)
		m := tp.subscribe(tp.batchConfig(s, millrace.BatchConsumerConfig{MaxWaitTime: time.Second}))

		for _, msg := range slices.Backward(m.take(10)) {
			if msg.UUID == "0/2" {
				msg.Nack()
			}
			msg.Ack()
		}
		replay := m.takeExactly(3)
		require.Equal(t, []string{"0/2", "0/3", "0/4"}, uuids(replay))
		if s.membership != groupless {
			tp.awaitCommits(2, 5)
		}
		ackAll(replay...)
	})
}

func TestBatchCommitsWhatWasAckedBehindAnotherPartitionsUnansweredMessage(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(3)
	config := tp.batchConfig(setup{model: millrace.Batch, membership: eager}, millrace.BatchConsumerConfig{MaxBatchSize: 6, MaxWaitTime: time.Hour})
	config.DrainTimeout = quiet
	m := tp.subscribe(config)

	batch := m.take(6)
	stuck := idOf(batch[0]).partition
	ackAll(batch[1:]...)
	m.stop()

	want := []int64{3, 3}
	want[stuck] = 0
	require.Equal(t, want, tp.commits())
}

func TestBatchAcrossPartitionsDrainsAsAWhole(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(3)
	config := tp.batchConfig(setup{model: millrace.Batch, membership: cooperative}, millrace.BatchConsumerConfig{MaxWaitTime: time.Second})
	config.DrainTimeout = quiet
	first := tp.subscribe(config)
	held := first.take(6)

	second := tp.subscribe(config)
	for _, msg := range held {
		await(t, "every member is cancelled", msg.Context().Done())
	}
	ackAll(held...) // too late

	kept, moved := first.take(3), second.take(3)
	require.ElementsMatch(t, uuids(held), uuids(slices.Concat(kept, moved)))
	require.True(t, slices.IsSortedFunc(kept, func(a, b *message.Message) int { return idOf(a).n - idOf(b).n }))
	ackAll(slices.Concat(kept, moved)...)
}
