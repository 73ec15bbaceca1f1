package tests

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// insertEach is a batch handler that names the messages that have failed. Under KeyConcurrent it skips those behind them, which come again.
func (r *rig) insertEach(ctx context.Context, msgs []*message.Message) error {
	failed, failedKeys := millrace.BatchError{}, map[string]bool{}
	for i, msg := range msgs {
		if !failedKeys[keyOf(msg)] {
			failed[i] = r.db.insert(ctx, msg)
			failedKeys[keyOf(msg)] = failed[i] != nil && r.style.model == millrace.KeyConcurrent
		}
	}
	return failed
}

func TestBatchMiddlewareWithoutARouterRidesOutAnOutage(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(batchHandlers, batchesByKey[:1]), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4, func(c *dlq.Config) { c.RetryInterval = 0 })
		r.settings.Breaker.MaxWait = 0
		r.fill(40)
		r.db.down.Store(true)
		r.rideOut(program{member: r.consumeBatches(r.settings, r.dlq.BatchMiddleware(r.insert))})
		r.requireDone()
	})
}

func TestOutageThatABatchErrorReportsRowByRowParksNothing(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(batchHandlers, batchesByKey), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 2)
		r.fill(40)
		r.db.down.Store(true)
		r.rideOut(program{member: r.consumeBatches(r.settings, r.dlq.BatchMiddleware(r.insertEach))})
		r.requireDone()
	})
}

func TestRowsThatABatchErrorNamesAreParkedUnderABreaker(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(batchHandlers, batchesByKey), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 3)
		r.fill(100, 0, 1)
		bad := func(i id) bool { return i.partition < 2 && i.n%10 == 3 }
		r.db.reject(bad, errDeclined)
		r.consumeBatches(r.settings, r.dlq.BatchMiddleware(r.insertEach))
		r.requireParkedAmidTraffic(bad)
	})
}

func TestFailedRowThatACheckpointHasCoveredIsStoredOrParked(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(batchHandlers, batchesByKey[:1]), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 2)
		r.fill(12)
		r.db.down.Store(true)
		m := r.consumeBatches(r.settings, r.dlq.BatchMiddleware(func(ctx context.Context, msgs []*message.Message) error {
			if err := millrace.Checkpoint(ctx, msgs...); err != nil {
				return err
			}
			return r.insertEach(ctx, msgs)
		}))
		m.logs.await("The breaker is open")
		r.db.down.Store(false)
		r.awaitAllCommitted()
		r.requireOutcome(entryUUIDs(r.dlq.preview(dlq.Query{}))...)
	})
}

func TestBatchThatFailsAsAWholeCountsAsOneRun(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(batchHandlers, batchesByKey[:1]), nacks, marksTransient), func(t *testing.T, s style) {
		r := newRig(t, s, 1)
		r.settings.Breaker = &millrace.BreakerConfig{Failures: 4, MinWait: time.Hour, MaxWait: time.Hour}
		r.publishTogether(50, strconv.Itoa)
		r.db.down.Store(true)
		r.start().awaitBreaker(millrace.BreakerOpen)
		r.db.expectNoCall()
		require.Equal(t, 4, r.db.callCount())
	})
}

// slowErrorLogger takes its time over each error, and first says that it has one.
type slowErrorLogger struct {
	watermill.NopLogger
	logging func()
}

func (l slowErrorLogger) With(watermill.LogFields) watermill.LoggerAdapter { return l }

func (l slowErrorLogger) Error(string, error, watermill.LogFields) {
	l.logging()
	time.Sleep(quiet / 5)
}

func TestBatchWhoseNacksOpenTheBreakerSendsNoMore(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishTogether(10, strconv.Itoa)
	config := tp.config(inBatches)
	config.Breaker = &millrace.BreakerConfig{Failures: 4, MinWait: time.Hour, MaxWait: time.Hour}
	m, opened := &member{t: t}, make(chan struct{})
	var err error
	m.Subscriber, err = millrace.NewSubscriber(config, slowErrorLogger{logging: sync.OnceFunc(func() { close(opened) })})
	require.NoError(t, err)
	defer m.stop()
	m.messages, err = m.Subscribe(t.Context(), tp.name)
	require.NoError(t, err)

	for _, msg := range slices.Backward(m.take(4)) { // The batch waits for its oldest message, and so finds all the nacks at once.
		msg.Nack()
	}
	await(t, "the breaker logs its opening", opened)
	m.expectNothing()
}

func TestBatchesOnTheChannelKeepTheirOrderThroughAnOutage(t *testing.T) {
	eachStyle(t, reacting(oneByOneBatches, nacks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		r.fill(40)
		r.db.down.Store(true)
		r.rideOut(program{member: r.subscribe(r.settings).handle(func(msg *message.Message) {
			if r.db.insert(msg.Context(), msg) != nil {
				msg.Nack()
				return
			}
			msg.Ack()
		})})
		r.db.stored.requireEachOnceInOrder(r.topic)
	})
}
