package tests

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func TestPauseForDelaysTheNextRunAndSpendsNoAttempt(t *testing.T) {
	eachStyle(t, slices.Concat(reacting(mainStyles, parks), reacting(andDirectStyle(fewStyles), nacks)), func(t *testing.T, s style) {
		const retryAfter, refusals = 100 * time.Millisecond, 5
		r := newRig(t, s, 1)
		r.fill(1)
		r.db.onCall(func(ctx context.Context, c dbCall) error {
			if c.number >= refusals {
				return nil
			}
			millrace.PauseFor(ctx, retryAfter)
			return errDeclined
		})
		p := r.start()
		r.requireDone()
		calls := r.db.history()
		require.Equal(t, slices.Repeat([]int{1}, refusals+1), attemptsOf(calls))
		for i := range refusals {
			require.GreaterOrEqual(t, calls[i+1].began.Sub(calls[i].began), retryAfter)
		}
		p.requireLines(refusals, "INFO", "A handler has paused the subscription")
		p.requireLines(refusals, "INFO", "The handler's pause is over")
	})
}

func TestFailuresAfterPauseForOpenNoBreaker(t *testing.T) {
	eachStyle(t, reacting(fewStyles, parks, nacks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		r.fill(3)
		r.db.down.Store(true)
		r.db.onCall(func(ctx context.Context, _ dbCall) error {
			if !r.db.down.Load() {
				return nil
			}
			millrace.PauseFor(ctx, 5*time.Millisecond)
			return errDown
		})
		p := r.startTogether()
		r.db.awaitCalls(0, 40)
		p.Pause("")
		p.awaitNothingInFlight()
		r.db.down.Store(false)
		p.Resume("")
		r.requireDone()
		require.Zero(t, p.openings())
	})
}

func TestPermanentFailureAfterPauseForIsParked(t *testing.T) {
	eachStyle(t, reacting(fewStyles, parks), func(t *testing.T, s style) {
		r := newRig(t, s, 1)
		r.fill(1)
		r.db.onCall(func(ctx context.Context, _ dbCall) error {
			millrace.PauseFor(ctx, time.Hour)
			return dlq.Permanent(errDeclined)
		})
		r.start()
		r.requireDone("0/0")
	})
}

func TestPauseForHoldsItsWholeSubscriptionAndNoOtherUntilTheLatestEnd(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(2)
	m := f.start(f.config(plain))
	paused := m.read(orders.name)
	var l ledgers
	m.read(refunds.name).handle(l.ack)
	orders.publish(1, 0)
	msg := paused.next()
	for _, d := range []time.Duration{quiet / 2, time.Hour, time.Millisecond, 0, -time.Hour} {
		millrace.PauseFor(msg.Context(), d)
	}
	msg.Ack()
	orders.publish(1)
	l.requireFlowing(refunds)
	paused.expectNothing()

	var byHandler []bool
	for _, stats := range m.Stats() {
		byHandler = append(byHandler, stats.PausedBy.Handler)
	}
	require.Equal(t, []bool{true, true, false, false}, byHandler)
	until(t, "the ack is committed", func() bool { return orders.commits()[0] == 1 })
}

func TestIdleCallMayPauseItsSubscription(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	config := tp.config(plain)
	var once sync.Once
	config.IdleInterval, config.OnIdle = 10*time.Millisecond, func(ctx context.Context, _ string, _ int32) {
		once.Do(func() { millrace.PauseFor(ctx, time.Hour) })
	}
	m := tp.subscribe(config)
	m.logs.await("A handler has paused the subscription")
	tp.publish(1)
	m.awaitRecordsOf(1)
	m.expectNothing()
}

func TestPauseForDoesNothingOutsideASubscription(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	m := tp.subscribe(tp.config(setup{model: millrace.Default, membership: groupless}))
	millrace.PauseFor(t.Context(), time.Hour)
	snapshot, err := m.Snapshot(t.Context(), tp.name, millrace.SnapshotOptions{})
	require.NoError(t, err)
	for msg, err := range snapshot.Messages() {
		require.NoError(t, err)
		millrace.PauseFor(msg.Context(), time.Hour)
	}
	require.NoError(t, snapshot.Close())
	require.Len(t, m.ackSome(2), 2)
	m.requireLines(0, "INFO", "A handler has paused the subscription")
}
