package tests

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func manual(config millrace.SubscriberConfig) millrace.SubscriberConfig {
	config.ManualCheckpoint = true
	return config
}

// ackSome acks the next n messages, and returns them in the order of their offsets.
func (m *member) ackSome(n int) (msgs []*message.Message) {
	for range n {
		msgs = append(msgs, m.next())
		msgs[len(msgs)-1].Ack()
	}
	slices.SortFunc(msgs, func(a, b *message.Message) int { return idOf(a).n - idOf(b).n })
	return msgs
}

func TestManualCheckpointCommitsJustWhatItIsGiven(t *testing.T) {
	each(t, andDirect(everyModel), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(10)
		config := manual(tp.config(s))
		m := tp.subscribe(config)
		m.ackSome(10)
		m.stop()
		require.Equal(t, []int64{-1}, tp.commits(), "not even the start")

		m = tp.subscribe(config)
		msgs := m.ackSome(10)
		require.NoError(t, millrace.Checkpoint(t.Context(), msgs[4]))
		require.Equal(t, []int64{5}, tp.commits())
		require.NoError(t, millrace.Checkpoint(t.Context(), msgs[1]))
		m.stop()
		require.Equal(t, []int64{5}, tp.commits())
		require.ErrorIs(t, millrace.Checkpoint(t.Context(), msgs[9]), millrace.ErrPartitionRevoked)
		require.ErrorIs(t, millrace.Checkpoint(msgs[9].Context()), millrace.ErrPartitionRevoked)

		msgs = tp.subscribe(config).ackSome(5)
		require.NoError(t, millrace.Checkpoint(msgs[4].Context()), "at once after the ack, which ends that context")
		require.Equal(t, []int64{10}, tp.commits())
	})
}

func TestCheckpointCountsAMessageInFlightAsDone(t *testing.T) {
	each(t, andDirect(everyModel), []membership{cooperative}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(1)
		config := tp.config(s)
		config.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Interval = time.Hour
		m := tp.subscribe(config)
		msg := m.next()
		require.NoError(t, millrace.Checkpoint(msg.Context()))
		require.Equal(t, []int64{0}, tp.commits())
		require.NoError(t, millrace.Checkpoint(msg.Context(), msg))
		require.Equal(t, []int64{1}, tp.commits())
		msg.Nack()
		m.expectNothing()
	})
}

func TestCheckpointPassesNoUnfinishedMessage(t *testing.T) {
	each(t, append(models[2:3:3], anyOrder...), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishKeyed(4, strconv.Itoa)
		config := manual(tp.config(s))
		config.DrainTimeout = -1
		if s.model == millrace.Batch {
			config.BatchConsumerConfig = tp.batchesOf(4).BatchConsumerConfig
		}
		sub, _ := newSubscriber(t, config)
		done := make(chan error, 3)
		router := runRouter(t, func(router *message.Router) {
			router.AddConsumerHandler("each", tp.name, sub, func(msg *message.Message) error {
				if msg.UUID == "0/1" {
					<-msg.Context().Done()
					return errDeclined
				}
				done <- millrace.Checkpoint(msg.Context(), msg)
				return nil
			})
		})
		for range 3 {
			require.NoError(t, await(t, "a checkpoint returns", done))
		}
		require.NoError(t, router.Close())
		require.Equal(t, []int64{1}, tp.commits())
		if s.model != millrace.Batch {
			m := tp.subscribe(config)
			require.Equal(t, "0/1", m.takeExactly(1)[0].UUID)
		}
	})
}

func TestCheckpointOfABatchsLastMessageCoversEveryPartition(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 3)
	tp.publish(4)
	config, commits := manual(tp.batchesOf(12)), make(chan []int64, 1)
	config.BatchConsumerConfig.MaxWaitTime = time.Hour
	config.Unmarshaler = rejecting("1/1")
	config.OnUnmarshalError = func(context.Context, *sarama.ConsumerMessage, error) error { return nil }
	tp.consumeBatches(config, func(ctx context.Context, msgs []*message.Message) error {
		assert.NoError(t, millrace.Checkpoint(ctx, msgs[len(msgs)-1]))
		commits <- tp.commits()
		return nil
	})
	require.Equal(t, []int64{4, 4, 4}, await(t, "the batch is checkpointed", commits))
}

func TestBatchThatFailsAfterACheckpointRepeatsOnlyTheRest(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(6)
	calls := make(chan []string, 2)
	tp.consumeBatches(manual(tp.batchesOf(6)), func(ctx context.Context, msgs []*message.Message) error {
		if calls <- uuids(msgs); len(msgs) < 6 {
			return nil
		}
		assert.NoError(t, millrace.Checkpoint(ctx, msgs[3]))
		return errDeclined
	})
	await(t, "the batch comes", calls)
	require.Equal(t, []string{"0/4", "0/5"}, await(t, "the rest comes", calls))
	require.Equal(t, []int64{4}, tp.commits())
}

func TestCheckpointInsideARetryPassesNoRowThatIsLeftOut(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(4)
	q, commits := tp.queue(), make(chan []int64, 1)
	config := manual(tp.batchesOf(4))
	config.NackResendSleep = time.Hour
	tp.consumeBatches(config, q.BatchMiddleware(func(ctx context.Context, msgs []*message.Message) error {
		if len(msgs) == 4 {
			return millrace.BatchError{1: dlq.Transient(errDeclined), 3: errDeclined}
		}
		assert.NoError(t, millrace.Checkpoint(ctx, msgs[0]))
		commits <- tp.commits()
		return nil
	}))
	require.Equal(t, []int64{1}, await(t, "the retry checkpoints", commits))
}

func TestBufferIsCheckpointedFromAnIdleCall(t *testing.T) {
	t.Parallel()
	for _, s := range append(andDirect(eachKind, millrace.Default), setup{model: millrace.Batch, perPartition: true}) {
		for _, whole := range []bool{false, true}[:map[bool]int{true: 2, false: 1}[s.model == millrace.Batch]] {
			t.Run(s.String()+strconv.FormatBool(whole), func(t *testing.T) {
				t.Parallel()
				tp := newTopic(t, 2)
				tp.publish(400)
				var buffered atomic.Int32
				var subscriber atomic.Pointer[member]
				allAcked := func() bool {
					m := subscriber.Load()
					return m != nil && m.sumStats(func(p millrace.PartitionStats) int { return int(p.Acked) - p.Buffered }) == 800
				}
				flush := func(ctx context.Context) {
					if allAcked() && buffered.CompareAndSwap(800, 0) {
						assert.Equal(t, []int64{-1, -1}, tp.commits())
						assert.NoError(t, millrace.Checkpoint(ctx))
					}
				}
				config := manual(tp.config(s))
				config.IdleInterval = 20 * time.Millisecond
				if whole {
					subscriber.Store(tp.consumeBatches(config, func(ctx context.Context, msgs []*message.Message) error {
						if buffered.Add(int32(len(msgs))); len(msgs) == 0 {
							flush(ctx)
						}
						return nil
					}))
				} else {
					config.OnIdle = func(ctx context.Context, topic string, partition int32) {
						named, _ := millrace.MessagePartitionFromCtx(ctx)
						assert.Equal(t, []any{tp.name, partition}, []any{topic, named})
						flush(ctx)
					}
					subscriber.Store(tp.subscribe(config).handle(func(msg *message.Message) {
						msg.Ack()
						buffered.Add(1)
					}))
				}
				tp.awaitCommits(400, 400)
			})
		}
	}
}

func TestCheckpointWorksDuringTheDrainAndNotAfterAnExpulsion(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	m := tp.subscribe(manual(tp.config(plain)))
	old := m.next()
	for memberID := range tp.awaitMembers(1) {
		tp.expel(memberID)
	}
	require.ErrorIs(t, millrace.Checkpoint(old.Context(), old), millrace.ErrPartitionRevoked)
	require.Equal(t, []int64{-1}, tp.commits())

	msg := m.next()
	closed := m.stopSoon()
	m.expectNothing()
	require.NoError(t, millrace.Checkpoint(msg.Context(), msg))
	msg.Ack()
	await(t, "Close returns", closed)
	require.Equal(t, []int64{1}, tp.commits())
}

func TestCheckpointNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	require.ErrorContains(t, millrace.Checkpoint(t.Context()), "give messages, or the context")
	require.ErrorContains(t, millrace.Checkpoint(t.Context(), message.NewMessage("x", nil), nil), "not from a subscription")
	require.ErrorContains(t, millrace.Checkpoint(t.Context(), tp.written()...), "Snapshot")
	require.ErrorContains(t, millrace.Checkpoint(t.Context(), tp.subscribe(tp.config(setup{membership: groupless})).ackSome(1)...), "ConsumerGroup")

	msgs := tp.subscribe(manual(tp.config(plain))).ackSome(1)
	defer tp.deny(sarama.AclResourceGroup)()
	// On Apache Kafka the heartbeats are denied too, which may end the claim first.
	require.Regexp(t, "not authorized|revoked", millrace.Checkpoint(t.Context(), msgs...))
}
