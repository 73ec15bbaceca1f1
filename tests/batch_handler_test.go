package tests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

var inBatches = setup{model: millrace.Batch, membership: eager}

// batchesOf waits for full batches.
func (tp *topic) batchesOf(size int) millrace.SubscriberConfig {
	config := tp.config(inBatches)
	config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: size, MaxWaitTime: 2 * quiet}
	return config
}

// consumeBatches returns a member that has no channel.
func (tp *topic) consumeBatches(config millrace.SubscriberConfig, h millrace.BatchHandlerFunc) *member {
	m := &member{t: tp.t}
	tp.t.Cleanup(m.handlers.Wait)
	m.Subscriber, m.logs = newSubscriber(tp.t, config)
	m.handlers.Go(func() { assert.NoError(tp.t, m.ConsumeBatches(context.Background(), tp.name, h)) })
	m.logs.await("Joined")
	return m
}

func (tp *topic) routeBatches(config millrace.SubscriberConfig, h millrace.BatchHandlerFunc, chain ...message.HandlerMiddleware) *message.Router {
	sub, _ := newSubscriber(tp.t, config)
	return runRouter(tp.t, func(router *message.Router) {
		millrace.AddBatchHandler(router, "load", tp.name, sub, h).AddMiddleware(chain...)
	})
}

// table stores the rows of a call that the call's error does not cover.
type table struct {
	ledger
	calls atomic.Int32
}

func (db *table) handler(fail func(call int, uuids []string) error) millrace.BatchHandlerFunc {
	return func(_ context.Context, msgs []*message.Message) error {
		err := fail(int(db.calls.Add(1)), uuids(msgs))
		named, ok := errors.AsType[millrace.BatchError](err)
		for i, msg := range msgs {
			if err == nil || ok && named[i] == nil {
				db.record(msg)
			}
		}
		return err
	}
}

func TestResultOfABatchHandlerDecidesWhatComesAgain(t *testing.T) {
	t.Parallel()
	all := []string{"0/0", "0/1", "0/2", "1/0", "1/1", "1/2"}
	at := func(msgs []*message.Message, uuid string) int { return slices.Index(uuids(msgs), uuid) }
	for name, c := range map[string]struct {
		result func([]*message.Message) error
		again  []string
	}{
		"nil":        {func([]*message.Message) error { return nil }, nil},
		"error":      {func([]*message.Message) error { return errDeclined }, all},
		"panic":      {func([]*message.Message) error { panic("no ink") }, all},
		"empty":      {func([]*message.Message) error { return millrace.BatchError{} }, nil},
		"nil errors": {func([]*message.Message) error { return millrace.BatchError{1: nil} }, nil},
		"bad index":  {func([]*message.Message) error { return millrace.BatchError{6: errDeclined} }, all},
		"wrapped": {func(msgs []*message.Message) error {
			return fmt.Errorf("loading: %w", millrace.BatchError{at(msgs, "1/1"): errDeclined})
		}, all[4:]},
		"joined with another": {func([]*message.Message) error { return errors.Join(millrace.BatchError{}, errDeclined) }, all},
		"joined with none":    {func([]*message.Message) error { return errors.Join(millrace.BatchError{}, nil) }, nil},
		"acks of its own":     {func(msgs []*message.Message) error { ackAll(msgs...); return errDeclined }, all},
		"a nack of its own":   {func(msgs []*message.Message) error { msgs[at(msgs, "0/2")].Nack(); return nil }, all[2:3]},
		"reordered": {func(msgs []*message.Message) error {
			i, j := at(msgs, "0/2"), at(msgs, "1/2")
			msgs[i], msgs[j] = msgs[j], msgs[i]
			return millrace.BatchError{i: errDeclined}
		}, []string{"0/2", "1/2"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 2)
			tp.publish(3)
			config := tp.batchesOf(6)
			config.BatchConsumerConfig.MaxWaitTime = 4 * quiet
			var calls [][]string
			m := tp.consumeBatches(config, func(_ context.Context, msgs []*message.Message) error {
				if calls = append(calls, uuids(msgs)); len(calls) > 1 {
					return nil
				}
				return c.result(msgs)
			})
			tp.awaitCommits(3, 3)
			m.stop()
			require.ElementsMatch(t, all, calls[0])
			require.ElementsMatch(t, c.again, slices.Concat(calls[1:]...))
		})
	}
}

func TestBatchHandlerRepeatsNothingThroughJoinsAndLeaves(t *testing.T) {
	each(t, models[2:4], inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		var l ledger
		join := func() *member {
			config := tp.config(s)
			config.BatchConsumerConfig.MaxBatchSize = 10
			return tp.consumeBatches(config, func(ctx context.Context, msgs []*message.Message) error {
				time.Sleep(20 * time.Millisecond)
				partition, named := millrace.MessagePartitionFromCtx(ctx)
				assert.Equal(t, s.perPartition, named)
				assert.NoError(t, ctx.Err())
				for _, msg := range msgs {
					assert.True(t, !named || idOf(msg).partition == partition)
					l.record(msg)
				}
				return nil
			})
		}
		last := join()
		for range 4 {
			before := l.count()
			tp.publish(50)
			l.await(tp, before+1)
			next := join()
			last.stop()
			last = next
		}
		l.requireEachOnceInOrder(tp)
	})
}

func TestConsumeBatchesEndsWithAJob(t *testing.T) {
	each(t, append([]setup{inBatches}, anyOrder...), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(400)
		var db table
		sub, _ := newSubscriber(t, tp.job(s))
		require.NoError(t, sub.ConsumeBatches(t.Context(), tp.name, db.handler(func(int, []string) error { return nil })))
		require.Equal(t, []int64{400, 400}, tp.commits())
		db.requireEachOnce(tp)
		if s.model != millrace.Unordered {
			db.requireAllInOrder(tp)
		}
		require.ErrorContains(t, sub.ConsumeBatches(t.Context(), tp.name, nil), "nil")
	})
}

func TestBatchHandlerIsRefusedUnderAModelThatFormsNoBatches(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	handler := func(context.Context, []*message.Message) error { return nil }
	for _, s := range models[:2] {
		want := "ConsumerModel: a batch handler needs Batch, KeyConcurrent or Unordered, not " + s.model.String()
		sub, _ := newSubscriber(t, tp.config(s))
		require.ErrorContains(t, sub.ConsumeBatches(t.Context(), tp.name, handler), want)
	}
}

func TestBatchThatOutlastsTheDrainIsCancelledAndNotCommitted(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	config, entered := tp.batchesOf(3), make(chan struct{})
	config.DrainTimeout = 50 * time.Millisecond
	m := tp.consumeBatches(config, func(ctx context.Context, _ []*message.Message) error {
		close(entered)
		<-ctx.Done()
		return nil
	})
	await(t, "the handler runs", entered)
	m.stop()
	require.Equal(t, []int64{0}, tp.commits())
}

func TestNoRouterMiddlewareCommitsWhatTheHandlerDidNotFinish(t *testing.T) {
	t.Parallel()
	poison, err := middleware.PoisonQueue(gochannel.NewGoChannel(gochannel.Config{}, nil), "poison")
	require.NoError(t, err)
	retry := middleware.Retry{MaxRetries: 2, InitialInterval: time.Millisecond}.Middleware
	var skipped atomic.Bool
	for name, chain := range map[string][]message.HandlerMiddleware{
		"PoisonQueue": {poison},
		"Retry":       {retry},
		"Timeout":     {middleware.Timeout(time.Millisecond)},
		"Recoverer":   {middleware.Recoverer},
		"InstantAck":  {middleware.InstantAck},
		"all":         {middleware.InstantAck, poison, retry, middleware.Timeout(time.Second), middleware.Recoverer},
		"one that acks without the handler": {func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				if !skipped.Swap(true) {
					return nil, nil
				}
				return h(msg)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			tp.publish(4)
			config := tp.config(inBatches)
			var (
				db      table
				healed  atomic.Bool
				running sync.Mutex
			)
			tp.routeBatches(config, db.handler(func(call int, uuids []string) error {
				if assert.True(t, running.TryLock(), "two calls at once") {
					defer running.Unlock()
				}
				time.Sleep(20 * time.Millisecond)
				switch i := slices.Index(uuids, "0/2"); {
				case i < 0 || healed.Load():
					return nil
				case call%3 == 0:
					panic("no ink")
				case call%3 == 1:
					return errDeclined
				default:
					return millrace.BatchError{i: errDeclined}
				}
			}), chain...)
			until(t, "it has failed in every way", func() bool { return db.calls.Load() > 20 })
			tp.awaitCommits(2)
			healed.Store(true)
			tp.awaitCommits(4)
			require.Equal(t, 4, db.count())
		})
	}
}

func TestNextBatchWaitsForACallThatOutlastsItsClaim(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	calls, release := make(chan context.Context, 2), make(chan struct{})
	m := tp.consumeBatches(tp.config(inBatches), func(ctx context.Context, _ []*message.Message) error {
		calls <- ctx
		<-release
		return nil
	})
	ctx := await(t, "the first call begins", calls)
	for memberID := range tp.awaitMembers(1) {
		tp.expel(memberID)
	}
	await(t, "it is cancelled", ctx.Done())
	m.awaitClaims(2)
	time.Sleep(quiet)
	assert.Empty(t, calls)
	close(release)
	tp.awaitCommits(1)
	require.Len(t, calls, 1)
}
