package tests

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// eachWayToPark runs test with BatchMiddleware, and with Middleware on a Router.
func eachWayToPark(t *testing.T, test func(t *testing.T, q *queue, start func(size int, h millrace.BatchHandlerFunc))) {
	t.Parallel()
	for _, way := range []string{"BatchMiddleware", "Router"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			q := tp.queue()
			test(t, q, func(size int, h millrace.BatchHandlerFunc) {
				config := tp.batchesOf(size)
				config.DeadLetters = q.Queue
				if way == "Router" {
					tp.routeBatches(config, h, q.Middleware, middleware.Timeout(patience))
				} else {
					tp.consumeBatches(config, q.BatchMiddleware(h))
				}
			})
		})
	}
}

func TestNamedRowsAreParkedEachWithItsOwnErrorAndReplayed(t *testing.T) {
	eachWayToPark(t, func(t *testing.T, q *queue, start func(int, millrace.BatchHandlerFunc)) {
		q.source.publish(100)
		var (
			db     table
			healed atomic.Bool
		)
		start(100, db.handler(func(_ int, uuids []string) error {
			failed := millrace.BatchError{}
			if i := slices.Index(uuids, "0/37"); i >= 0 && !healed.Load() {
				failed[i] = errDeclined
			}
			if i := slices.Index(uuids, "0/60"); i >= 0 {
				failed[i] = dlq.Permanent(errUndecodable)
			}
			return failed
		}))
		q.source.awaitCommits(100)
		entries := q.awaitEntries(2)
		require.Equal(t, []string{"0/60", "0/37"}, entryUUIDs(entries))
		require.Equal(t, []any{"undecodable", 1, "card declined", 3}, []any{entries[0].Error, entries[0].Attempts, entries[1].Error, entries[1].Attempts})
		require.EqualValues(t, 3, db.calls.Load())
		require.Equal(t, map[bool]string{true: "load"}[t.Name()[len(t.Name())-6:] == "Router"], entries[0].Handler)

		healed.Store(true)
		require.Equal(t, dlq.Result{Matched: 2, Resolved: 1, Failed: 1}, q.process(everything, waiting))
		require.Equal(t, "undecodable", q.awaitEntries(1)[0].Error)
		require.Equal(t, 99, db.count())
		require.Empty(t, db.repeated)
	})
}

func TestOneBadRowInFiveHundredIsFoundByHalving(t *testing.T) {
	eachWayToPark(t, func(t *testing.T, q *queue, start func(int, millrace.BatchHandlerFunc)) {
		q.source.publish(500)
		var db table
		start(500, db.handler(func(_ int, uuids []string) error {
			if slices.Contains(uuids, "0/5") {
				return errDeclined
			}
			return nil
		}))
		q.source.awaitCommits(500)
		require.Equal(t, []string{"0/5"}, entryUUIDs(q.awaitEntries(1)))
		require.LessOrEqual(t, db.calls.Load(), int32(2*9+2*3))
		require.Equal(t, 499, db.count())
		require.Empty(t, db.repeated)
		require.Equal(t, []id{{0, 6}}, db.early, "the others are stored in order")
	})
}

func TestBatchThatFailsOnceOrForAnOutageParksNothing(t *testing.T) {
	eachWayToPark(t, func(t *testing.T, q *queue, start func(int, millrace.BatchHandlerFunc)) {
		q.source.publish(20)
		var db table
		start(10, db.handler(func(call int, _ []string) error {
			switch {
			case call == 1, call >= 3 && call <= 6: // the second batch is halved, and then the database goes down
				return errDeclined
			case call >= 7 && call <= 20:
				return dlq.Transient(errDeclined)
			case call == 21:
				return dlq.Transient(millrace.BatchError{9: errDeclined})
			}
			return nil
		}))
		q.source.awaitCommits(20)
		require.Empty(t, q.preview(dlq.Query{}))
		db.requireEachOnceInOrder(q.source)
	})
}

func TestShutdownOrAnOuterDeadlineParksNoHealthyRow(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(8)
	q, config := tp.queue(func(c *dlq.Config) { c.MaxAttempts = 1 }), tp.batchesOf(8)
	config.DrainTimeout = 50 * time.Millisecond
	var calls atomic.Int32
	handler := func(ctx context.Context, _ []*message.Message) error {
		calls.Add(1)
		<-ctx.Done()
		return errDeclined
	}
	router := tp.routeBatches(config, handler, middleware.Timeout(10*time.Millisecond), q.Middleware)
	until(t, "it has timed out often", func() bool { return calls.Load() > 20 })
	require.NoError(t, router.Close())

	calls.Store(0)
	router = tp.routeBatches(config, handler, q.Middleware)
	until(t, "the handler runs", func() bool { return calls.Load() > 0 })
	require.NoError(t, router.Close())
	require.Empty(t, q.preview(dlq.Query{}))
}

func TestBadRowIsParkedThoughTheHandlerReordersAndANackedRowIsNot(t *testing.T) {
	eachWayToPark(t, func(t *testing.T, q *queue, start func(int, millrace.BatchHandlerFunc)) {
		q.source.publish(5)
		var nacked atomic.Bool
		start(5, func(_ context.Context, msgs []*message.Message) error {
			if i := slices.Index(uuids(msgs), "0/4"); i >= 0 && !nacked.Swap(true) {
				msgs[i].Nack()
			}
			slices.Reverse(msgs)
			if i := slices.Index(uuids(msgs), "0/1"); i >= 0 {
				return millrace.BatchError{i: errDeclined}
			}
			return nil
		})
		q.source.awaitCommits(5)
		parked := entryUUIDs(q.preview(dlq.Query{}))
		require.Contains(t, parked, "0/1")
		require.NotContains(t, parked, "0/4")
	})
}

func TestRowsBehindOneThatCannotBeParkedAreNotStoredAgainAndAgain(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(8)
	q := tp.queue(func(c *dlq.Config) { c.MaxPending = 1 })
	q.park("fills it")
	var db table
	tp.consumeBatches(tp.config(inBatches), q.BatchMiddleware(db.handler(func(_ int, uuids []string) error {
		if slices.Contains(uuids, "0/2") {
			return dlq.Permanent(errDeclined)
		}
		return nil
	})))
	until(t, "it has tried often", func() bool { return db.calls.Load() > 20 })
	q.ignore(everything)
	tp.awaitCommits(8)
	require.Empty(t, db.repeated)
}
