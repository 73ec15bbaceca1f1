package tests

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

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
