package tests

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

var oneByOne = models[:2]

func TestMostInFlightOnEightPartitions(t *testing.T) {
	each(t, andDirect(models, millrace.Default), anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 8)
		tp.publish(20)
		config := tp.config(s)
		want := map[millrace.ConsumerModel]int{millrace.Default: 1, millrace.PartitionConcurrent: 8, millrace.Batch: 10, millrace.KeyConcurrent: 8}[s.model]
		if s.model == millrace.Batch {
			config.BatchConsumerConfig.MaxBatchSize = 10
			config.BatchConsumerConfig.MaxWaitTime = time.Hour
		}
		if s.perPartition {
			want *= 8
		}

		m := tp.subscribe(config)
		ackAll(m.takeExactly(want)...)
		ackAll(m.takeExactly(want)...)
	})
}

func TestOrderHoldsUnderRandomNacks(t *testing.T) {
	each(t, andDirect(models, millrace.Default), anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		tp.publish(100)
		random := rand.New(rand.NewPCG(1, 2))
		var l ledger
		nackedAt := map[int32]int{} // a partition's nacked message that has not come again

		tp.subscribe(tp.config(s)).handle(func(msg *message.Message) {
			i := idOf(msg)
			if n, ok := nackedAt[i.partition]; ok && i.n > n && s.model == millrace.Batch {
				msg.Ack() // void: it must come again
				return
			}
			delete(nackedAt, i.partition)
			if random.IntN(10) == 0 {
				nackedAt[i.partition] = i.n
				msg.Nack()
				return
			}
			l.ack(msg)
		})
		l.requireEachOnceInOrder(tp)
	})
}

func TestNackedMessageComesAgainAsNewAfterItsPause(t *testing.T) {
	each(t, andDirect(models), withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(1)
		config := tp.config(s)
		config.NackResendSleep = 300 * time.Millisecond
		m := tp.subscribe(config)

		first := m.next()
		first.Metadata.Set("left-by", "the first attempt")
		nackedAt := time.Now()
		first.Nack()
		second := m.next()
		defer second.Ack()

		require.GreaterOrEqual(t, time.Since(nackedAt), config.NackResendSleep)
		require.Equal(t, first.UUID, second.UUID)
		require.Empty(t, second.Metadata)
		require.Error(t, first.Context().Err())
		require.NoError(t, second.Context().Err())
	})
}

func TestNackedRecordStallsOnlyItsPartition(t *testing.T) {
	each(t, slices.Concat(models, directly(millrace.Default)), withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		tp.publishSized(2000, 1000, 0) // far more than its share, and than sarama's channel
		tp.publishSized(30, 100_000, 1)
		config := tp.config(s)
		config.MaxBufferedBytes = 400_000
		config.NackResendSleep = time.Hour
		config.OverwriteSaramaConfig.Consumer.MaxProcessingTime = time.Hour
		var l ledger
		tp.subscribe(config).handle(func(msg *message.Message) {
			if idOf(msg).partition < 2 {
				msg.Nack()
				return
			}
			l.ack(msg)
		})

		for round := 1; round <= 3; round++ {
			tp.publishSized(200, 1000, 2, 3)
			l.await(tp, 400*round)
		}
	})
}

func TestSlowPartitionDoesNotHoldUpTheOthers(t *testing.T) {
	t.Parallel()
	for name, backlog := range map[string]func(*topic){
		"one long fetch": func(tp *topic) { tp.publish(6000, 0) },
		"large records that wait for room": func(tp *topic) {
			tp.publish(1000, 0)
			tp.publishSized(8, 600_000, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 5)
			backlog(tp)
			config := tp.config(plain)
			config.MaxBufferedBytes = 5 * 512 << 10
			var slow, others ledger
			var handlers sync.WaitGroup
			m := tp.subscribe(config).handle(func(msg *message.Message) {
				if idOf(msg).partition != 0 {
					others.ack(msg)
					return
				}
				handlers.Go(func() {
					time.Sleep(20 * time.Millisecond)
					slow.ack(msg)
				})
			})

			slow.await(tp, 1)
			for round := 1; round <= 3; round++ {
				tp.publish(1, 1, 2, 3, 4)
				others.await(tp, 4*round)
			}
			m.stop()
			handlers.Wait()
			require.Less(t, slow.count(), 600, "the others waited for it")
		})
	}
}

func TestDefaultGivesEachPartitionItsTurn(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 4)
	tp.publish(1000)
	m := tp.subscribe(tp.config(setup{membership: eager}))

	seen := map[int32]bool{}
	for n := 0; len(seen) < 4; n++ {
		require.Less(t, n, 1000, "one partition was read to its end before another began")
		msg := m.next()
		seen[idOf(msg).partition] = true
		time.Sleep(5 * time.Millisecond)
		msg.Ack()
	}
	require.Len(t, m.logs.matching("PartitionConcurrent"), 1, "the note for those who come from watermill-kafka")
}
