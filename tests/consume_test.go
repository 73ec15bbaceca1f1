package tests

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// These tests are of what is particular to Consume. What it shares with Subscribe is tested by the setups that andDirect adds.

const failureLine = "The handler failed"

var (
	directPlain = setup{model: millrace.PartitionConcurrent, membership: eager, direct: true}
	// directKinds has each model that Consume runs in a way of its own.
	directKinds = directly(millrace.Default, millrace.PartitionConcurrent, millrace.KeyConcurrent)
)

func attemptOf(msg *message.Message) int {
	info, _ := millrace.MessageInfoFromCtx(msg.Context())
	return info.Attempt
}

// requireAnswers checks the totals of a member that has stopped.
func (m *member) requireAnswers(acked, nacked int) {
	m.t.Helper()
	totals := m.Totals()[0]
	require.Equal(m.t, []int{acked, nacked}, []int{int(totals.Acked), int(totals.Nacked)}, "acked and nacked")
}

func TestConsumeAnswersAMessageAsItsHandlerEnds(t *testing.T) {
	checkpoint := func(msg *message.Message) { assert.NoError(t, millrace.Checkpoint(msg.Context(), msg)) }
	endings := []struct {
		name   string
		end    message.NoPublishHandlerFunc
		nacks  bool
		logged string
	}{
		{"nil", func(*message.Message) error { return nil }, false, ""},
		{"an error", func(*message.Message) error { return errDeclined }, true, "card declined"},
		{"context.Canceled", func(*message.Message) error { return fmt.Errorf("query: %w", context.Canceled) }, true, ""},
		{"a panic", func(*message.Message) error { panic("out of range") }, true, `(?s)panic: out of range.*consume_test\.go`},
		{"Goexit", func(*message.Message) error { runtime.Goexit(); return nil }, true, "ended its goroutine"},
		{"Nack, then nil", func(msg *message.Message) error { msg.Nack(); return nil }, true, ""},
		{"Ack, then an error", func(msg *message.Message) error { msg.Ack(); return errDeclined }, false, "card declined"},
		{"Ack, then a panic", func(msg *message.Message) error { msg.Ack(); panic("late") }, false, "panic: late"},
		{"Checkpoint, then an error", func(msg *message.Message) error { checkpoint(msg); return errDeclined }, false, "card declined"},
		{"nil at last", func(*message.Message) error { return nil }, false, ""}, // The checkpoint must not end the test.
	}
	each(t, directKinds, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(len(endings))
		config := tp.config(s)
		config.Breaker = quickBreaker() // Each run then holds something of the gate's, which it must give back.
		if s.model == millrace.KeyConcurrent {
			config.MaxInFlight = 1
		}
		var calls, want []string
		previous := t.Context()
		m := tp.consume(config, func(msg *message.Message) error {
			assert.True(t, len(calls) == 0 || previous.Err() != nil, "the context of the call before %s goes on", msg.UUID)
			ending := endings[idOf(msg).n]
			again := slices.Contains(calls, ending.name)
			calls, previous = append(calls, ending.name), msg.Context()
			if again {
				return nil
			}
			return ending.end(msg)
		})
		tp.awaitCommits(int64(len(endings)))
		m.stop()

		for n, ending := range endings {
			want = append(want, ending.name)
			if ending.nacks {
				want = append(want, ending.name)
			}
			lines := m.logs.matching(fmt.Sprintf("kafka_partition_offset:%d message_uuid:0/%[1]d ", n))
			if ending.logged == "" {
				assert.Empty(t, lines, ending.name)
			} else if assert.Len(t, lines, 1, ending.name) {
				assert.Regexp(t, "(?s)ERROR "+failureLine+".*"+ending.logged, lines[0])
			}
		}
		require.Equal(t, want, calls)
		m.requireAnswers(len(endings), len(want)-len(endings))
	})
}

func TestHandlerThatEndsItsGoroutineIsNotCalledInATightLoop(t *testing.T) {
	each(t, directKinds[1:], []membership{groupless}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(1)
		config := tp.config(s)
		config.NackResendSleep = 50 * time.Millisecond
		calls := make(chan time.Time, 2)
		tp.consume(config, func(msg *message.Message) error {
			calls <- time.Now()
			if attemptOf(msg) == 1 {
				runtime.Goexit()
			}
			return nil
		})
		first := await(t, "the handler is called", calls)
		require.GreaterOrEqual(t, await(t, "it is called again", calls).Sub(first), config.NackResendSleep)
	})
}

func TestReplayWhoseHandlerEndsItsGoroutineHasFailed(t *testing.T) {
	each(t, directKinds[1:], []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		q := tp.queue()
		q.fill(3, 10)
		q.serve(tp.config(s), func(msg *message.Message) error {
			if msg.UUID == "0/1" {
				runtime.Goexit()
			}
			return nil
		})
		require.Equal(t, dlq.Result{Matched: 3, Resolved: 2, Failed: 1}, q.process(everything, waiting))
		require.Equal(t, []string{"0/1 pending"}, q.states())
	})
}

func TestHandlersOwnAnswerTakesEffectWhenItReturns(t *testing.T) {
	each(t, directKinds[1:], []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(2)
		h := tp.stubborn(tp.config(s), middleware.InstantAck)
		first := h.next()
		h.expectNothing()
		require.NoError(t, first.Context().Err())
		require.Equal(t, []int64{0}, tp.commits())
		require.Equal(t, 1, h.inFlight())
		h.releaseAll()
		tp.awaitCommits(2)
		h.awaitNothingInFlight()
	})
}

func TestPauseWithdrawsADirectCallThatWaitsForItsTurn(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(1)
	config := tp.config(setup{model: millrace.Default, membership: eager})
	var admitted ledger
	config.Unmarshaler = amending(func(msg *message.Message) (*message.Message, error) {
		admitted.record(msg)
		return msg, nil
	})
	m := tp.stubborn(config)
	m.next()
	admitted.await(tp, 2)
	m.Pause("")
	m.releaseAll()
	m.expectNothing()
	m.Resume("")
	tp.awaitCommits(1, 1)
	m.stop()
	m.requireAnswers(2, 0)
}

func TestConsumeUnderBatchRunsInOrderAndRepeatsNothingBehindANack(t *testing.T) {
	setups := []setup{{model: millrace.Batch, direct: true}, {model: millrace.Batch, perPartition: true, direct: true}}
	each(t, setups, inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 3)
		tp.publish(20)
		config := tp.config(s)
		config.BatchConsumerConfig.MaxWaitTime = time.Hour // No batch is waited for.
		m, atOnce := tp.subscribe(config), 1
		if s.perPartition {
			atOnce = 3
		}
		for _, msg := range m.takeExactly(atOnce) {
			msg.Nack()
		}
		var l ledger
		m.handle(func(msg *message.Message) {
			if idOf(msg).n%5 == 1 && attemptOf(msg) == 1 {
				msg.Nack()
				return
			}
			l.ack(msg)
		})
		tp.awaitCommits(20, 20, 20)
		l.requireEachOnceInOrder(tp)
	})
}

func TestContextOfADirectCallHasTheValuesAndEndsAfterTheReturn(t *testing.T) {
	t.Parallel()
	type key struct{}
	f := newFamily(t)
	orders, refunds := f.pair(1)
	publishToEach(1, orders, refunds)
	contexts := make(chan context.Context, 2)
	var derived sync.WaitGroup
	f.start(f.config(directPlain)).consume(context.WithValue(t.Context(), key{}, "value"), f.pattern(), func(msg *message.Message) error {
		ctx := msg.Context()
		assert.NoError(t, ctx.Err())
		if topicOf(msg) == orders.name { // A context that nobody waits for is of a lighter kind.
			derived.Add(1)
			context.AfterFunc(ctx, derived.Done)
		}
		contexts <- ctx
		return nil
	})

	var topics []string
	for range 2 {
		ctx := await(t, "the handler is called", contexts)
		until(t, "the context ends", func() bool { return ctx.Err() != nil })
		require.True(t, isClosed(ctx.Done()))
		require.Equal(t, "value", ctx.Value(key{}))
		require.Equal(t, f.pattern(), message.SubscribeTopicFromCtx(ctx))
		info, _ := millrace.MessageInfoFromCtx(ctx)
		topics = append(topics, info.Topic)
	}
	require.ElementsMatch(t, topicNames(orders, refunds), topics)
	derived.Wait()
}

func TestConsumeNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	sub, _ := newSubscriber(t, tp.job(plain))
	h := declining().handle
	require.ErrorContains(t, sub.Consume(t.Context(), tp.name, nil), "handler is nil")
	require.ErrorContains(t, sub.Consume(t.Context(), tp.name, h, checkpointFirst, nil, checkpointFirst), "middleware 2 of 3 is nil")
	require.ErrorContains(t, sub.Consume(t.Context(), "^(", h), "^(")
	require.ErrorContains(t, sub.Consume(t.Context(), tp.name, h), tp.name)
	require.ErrorContains(t, sub.Ready(), "no subscription")
	require.NoError(t, sub.Close())
	require.ErrorContains(t, sub.Consume(t.Context(), tp.name, h), "closed")
}

func TestJobsOfOneSubscriberCanBeConsumedOneAfterAnother(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	sub, _ := newSubscriber(t, tp.job(byKey))
	var l ledger
	for range 2 {
		tp.publishKeyed(50, strconv.Itoa)
		require.NoError(t, await(t, "the job ends", inBackground(func() error {
			return sub.Consume(t.Context(), tp.name, func(msg *message.Message) error {
				if idOf(msg).n%50 == 49 && attemptOf(msg) == 1 {
					return errDeclined
				}
				l.record(msg)
				return nil
			})
		})))
		require.True(t, sub.ReachedEnd())
		require.Equal(t, tp.total(), l.count())
		require.Equal(t, slices.Repeat([]int64{int64(tp.published[0])}, 2), tp.commits())
	}
	require.Empty(t, l.repeated)
}

func TestHandlerMayCloseItsSubscriber(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	config := tp.config(directPlain)
	config.DrainTimeout = 50 * time.Millisecond
	sub, _ := newSubscriber(t, config)
	var calls atomic.Int32
	require.NoError(t, await(t, "Consume returns", inBackground(func() error {
		return sub.Consume(t.Context(), tp.name, func(*message.Message) error {
			if calls.Add(1) == 2 {
				return sub.Close()
			}
			return nil
		})
	})))
	require.EqualValues(t, 2, calls.Load())
	require.Equal(t, []int64{1}, tp.commits())
}
