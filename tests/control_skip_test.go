package tests

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
)

// liveAndStopped runs test for a group that runs on, and for one that stops before the operator acts.
func liveAndStopped(t *testing.T, test func(t *testing.T, stopped bool)) {
	t.Helper()
	t.Parallel()
	for name, stopped := range map[string]bool{"live": false, "stopped": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, stopped)
		})
	}
}

// awaitStuck returns the first partition once its report shows that a record has failed.
func (s *steerer) awaitStuck(offset int64) control.Partition {
	s.source.t.Helper()
	return s.awaitStatus("the stuck record is reported", func(status control.Status) bool {
		return len(status.Partitions) > 0 && status.Partitions[0].Oldest != nil &&
			status.Partitions[0].Oldest.Offset == offset && status.Partitions[0].Oldest.Attempts > 0
	}).Partitions[0]
}

func (s *steerer) skip(offset int64, options control.SkipOptions) {
	s.source.t.Helper()
	outcome, err := s.Skip(s.ctx(), s.only(0), offset, options)
	require.NoError(s.source.t, err)
	require.Equal(s.source.t, control.Done, outcome.Moves[0].State)
}

// requireHandled checks that all records but some have succeeded, and none twice.
func (l *ledger) requireHandled(tp *topic, except ...id) {
	tp.t.Helper()
	l.await(tp, tp.total()-len(except))
	l.mu.Lock()
	defer l.mu.Unlock()
	require.Len(tp.t, l.handled, tp.total()-len(except))
	require.Empty(tp.t, l.repeated, "handled twice")
	for _, i := range except {
		require.False(tp.t, l.handled[i], "%v has run", i)
	}
}

func (l *ledger) declineStuck(msg *message.Message) error {
	if keyOf(msg) == stuckKey {
		return errDeclined
	}
	l.record(msg)
	return nil
}

func TestSkipFreesAStuckRecordAndKeepsAThousandAcksBeyondIt(t *testing.T) {
	liveAndStopped(t, func(t *testing.T, stopped bool) {
		tp := newTopic(t, 1)
		// The second stuck record keeps most of the acks in the commit's metadata after the skip.
		tp.publishKeyed(1005, stuckAt(func(n int) bool { return n == 3 || n == 10 }))
		var l ledger
		operator, m := tp.steerer(), tp.consume(tp.steered(byKey), l.declineStuck)
		l.await(tp, 1003)
		p := operator.awaitStuck(3)
		require.Equal(t, errDeclined.Error(), p.Oldest.Error)
		until(t, "a report gives the record's age, which is in whole milliseconds", func() bool { return operator.awaitStuck(3).Oldest.Age > 0 })
		if stopped {
			m.stop()
			p = operator.status().Partitions[0]
			require.Equal(t, control.Partition{
				Topic: tp.name, Committed: 3, End: 1005, Lag: 1002, FinishedBeyond: 1000, Oldest: &control.Record{Offset: 3},
			}, p)
		}

		operator.skip(3, control.SkipOptions{Reason: "bad order"})
		tp.awaitCommits(10)
		if stopped {
			tp.consume(tp.steered(byKey), l.declineStuck)
		}
		operator.awaitStuck(10)
		operator.skip(10, control.SkipOptions{})
		tp.publishKeyed(1, stuckAt(func(int) bool { return false }))
		tp.awaitCommits(1006)
		l.requireHandled(tp, id{0, 3}, id{0, 10})
		require.Len(t, operator.status().Requests, 2)
	})
}

func TestSkipWorksUnderEveryModel(t *testing.T) {
	each(t, andDirect(everyModel), []membership{cooperative}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishKeyed(3, stuckAt(func(n int) bool { return n == 2 }))
		var l ledger
		operator := tp.steerer()
		tp.subscribe(tp.steered(s)).handle(l.ackUnlessStuck)
		tp.awaitCommits(2)
		operator.awaitReports(1)
		operator.skip(2, control.SkipOptions{})
		tp.publishKeyed(2, stuckAt(func(int) bool { return false }))
		tp.awaitCommits(5)
		l.requireHandled(tp, id{0, 2})
	})
}

func TestSkipDoesNotWaitOutTheDrainForItsOwnRecord(t *testing.T) {
	each(t, slices.Concat([]setup{plain, byKey}, directly(millrace.PartitionConcurrent, millrace.KeyConcurrent)), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishKeyed(1, stuckAt(func(int) bool { return true }))
		config := tp.steered(s)
		drainForEver(&config)
		var l ledger
		hung, release := make(chan context.Context, 1), make(chan struct{})
		defer close(release)
		handler := func(msg *message.Message) error {
			if idOf(msg).n == 0 {
				hung <- msg.Context()
				<-release // The handler ignores its context.
				return msg.Context().Err()
			}
			l.record(msg)
			return nil
		}
		if s.direct {
			tp.consume(config, handler)
		} else {
			sub, _ := newSubscriber(t, config)
			runRouter(t, func(r *message.Router) { r.AddConsumerHandler("handler", tp.name, sub, handler) })
		}
		ctx := await(t, "the handler hangs", hung)

		operator := tp.steerer()
		operator.awaitReports(1)
		tp.publishKeyed(2, stuckAt(func(int) bool { return true }))
		operator.skip(0, control.SkipOptions{})
		require.Error(t, ctx.Err())
		l.requireHandled(tp, id{0, 0})
	})
}

func TestSkipLetsOtherMessagesInFlightFinish(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(2, stuckAt(func(n int) bool { return n == 0 }))
	config := tp.steered(byKey)
	drainForEver(&config)
	operator, m := tp.steerer(), tp.subscribe(config)
	held := m.take(2)
	slow := held[slices.IndexFunc(held, func(msg *message.Message) bool { return keyOf(msg) != stuckKey })]
	operator.awaitReports(1)

	var skipping sync.WaitGroup
	skipping.Go(func() { _, _ = operator.Skip(operator.ctx(), operator.only(0), 0, control.SkipOptions{}) })
	m.logs.await("Draining the partition")
	time.Sleep(quiet)
	require.NoError(t, slow.Context().Err())
	slow.Ack()
	skipping.Wait()
	tp.awaitCommits(2)
	m.expectNothing()
}

func TestSkipOfWhatIsFinishedOrNotInTheLogChangesNothing(t *testing.T) {
	liveAndStopped(t, func(t *testing.T, stopped bool) {
		tp := newTopic(t, 1)
		tp.publishKeyed(4, stuckAt(func(n int) bool { return n == 2 }))
		require.NoError(t, tp.transaction(tp.nextRecord(0, nil)).AbortTxn()) // That takes offsets 4 and 5.
		tp.publishKeyed(1, stuckAt(func(int) bool { return true }))
		require.NoError(t, tp.admin.DeleteRecords(tp.name, map[int32]int64{0: 1}))
		config := tp.steered(byKey)
		config.OverwriteSaramaConfig.Consumer.IsolationLevel = sarama.ReadCommitted
		operator, m := tp.steerer(), tp.subscribe(config).handle(new(ledger).ackUnlessStuck)
		operator.awaitStatus("the acks are committed", func(s control.Status) bool { return len(s.Partitions) > 0 && s.Partitions[0].FinishedBeyond > 0 })
		operator.awaitReports(1)
		if stopped {
			m.stop()
		}

		for offset, want := range map[int64]string{
			-1: "not in the log, which holds 1 to 6", 0: "not in the log", 1: "already finished", 3: "already finished", 7: "not in the log",
		} {
			_, err := operator.Skip(operator.ctx(), operator.only(0), offset, control.SkipOptions{})
			require.ErrorIs(t, err, control.ErrRefused, offset)
			require.ErrorContains(t, err, want, offset)
		}
		_, err := operator.Skip(operator.ctx(), operator.only(0), 4, control.SkipOptions{})
		require.ErrorIs(t, err, control.ErrRefused)
		_, err = operator.Skip(operator.ctx(), operator.only(0), 2, control.SkipOptions{Park: true})
		require.ErrorContains(t, err, map[bool]string{false: "has no DeadLetters", true: "no report of the group names a dead-letter queue"}[stopped])
		require.Empty(t, operator.status().Requests)
		require.Equal(t, []int64{2}, tp.commits())
		require.Empty(t, m.logs.matching("Draining the partition"))
	})
}

func TestSkipOfARecordThatFinishesAfterItsPlanIsRefusedWithoutADrain(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	operator, m := tp.steerer(), tp.subscribe(tp.steered(plain))
	msg := m.next()
	operator.awaitReports(1)
	plan, err := operator.PlanSkip(operator.ctx(), operator.only(0), 0, control.SkipOptions{})
	require.NoError(t, err)
	msg.Ack()
	tp.awaitCommits(1)

	outcome, err := operator.Apply(operator.ctx(), plan)
	require.ErrorIs(t, err, control.ErrRefused)
	require.Equal(t, "offset 0 is already finished", outcome.Moves[0].Refusal)
	require.Empty(t, m.logs.matching("Draining the partition"))
}

func TestParkedRecordHoldsItsKeyAndIsReplayedInOrder(t *testing.T) {
	liveAndStopped(t, func(t *testing.T, stopped bool) {
		tp := newTopic(t, 1)
		tp.publishKeyed(3, stuckAt(func(n int) bool { return n < 2 }))
		q := tp.queue(func(c *dlq.Config) { c.HoldKeys, c.RetrySchedule = true, []time.Duration{0} })
		var (
			l      ledger
			mended atomic.Bool
		)
		start := func() *member {
			config := tp.steered(byKey)
			config.DeadLetters = q.Queue
			return tp.consume(config, func(msg *message.Message) error {
				if idOf(msg).n == 0 && !mended.Load() {
					return dlq.Transient(errDeclined)
				}
				l.record(msg)
				return nil
			}, q.Middleware)
		}
		operator, m := tp.steerer(), start()
		operator.awaitStuck(0)
		if stopped {
			m.stop()
		}

		for _, outcome := range tp.applyTogether(2, func(o *steerer) (*control.Plan, error) {
			return o.PlanSkip(o.ctx(), o.only(0), 0, control.SkipOptions{Park: true, By: "on call", Reason: "hangs"})
		}) {
			require.NoError(t, outcome.err)
		}
		if stopped {
			start()
		}
		tp.awaitCommits(3)
		entries := q.awaitEntries(2)
		require.Len(t, q.letters.records(), 2)
		require.Contains(t, entries[0].Error, "skipped by on call (hangs)")
		if !stopped { // A member's last report may come after it has released its partitions.
			require.Contains(t, entries[0].Error, "after: card declined")
		}
		require.Equal(t, entries[0].ID, entries[1].HeldBy)
		require.Zero(t, entries[0].DueAt)
		require.Equal(t, 1, l.count())

		mended.Store(true)
		q.process(dlq.Query{IDs: []dlq.ID{entries[0].ID}}, waiting)
		l.requireHandled(tp)
		require.NotContains(t, l.early, id{0, 1})
	})
}

func TestRecordThatCannotBeParkedStays(t *testing.T) {
	liveAndStopped(t, func(t *testing.T, stopped bool) {
		tp := newFakeTopic(t, 1)
		tp.publishKeyed(2, stuckAt(func(n int) bool { return n == 0 }))
		q := tp.queue()
		q.letters.create(1)
		defer q.letters.refuseWrites()()
		config := tp.steered(byKey)
		config.DeadLetters = q.Queue
		var l ledger
		operator, m := tp.steerer(), tp.subscribe(config).handle(l.ackUnlessStuck)
		l.await(tp, 1)
		operator.awaitReports(1)
		if stopped {
			m.stop()
		}

		_, err := operator.Skip(operator.ctx(), operator.only(0), 0, control.SkipOptions{Park: true})
		require.ErrorIs(t, err, control.ErrRefused)
		require.ErrorContains(t, err, "the record stays, since it cannot be parked")
		m.stop()
		require.Equal(t, []int64{0}, tp.commits())
		tp.subscribe(tp.steered(byKey)).handle(l.ack)
		l.requireHandled(tp)
	})
}

func TestSkipAndParkJoinTheTransaction(t *testing.T) {
	eachTxnStyle(t, []txnStyle{{setup: byKey, outlet: returned}, {setup: setup{model: millrace.Batch}, outlet: perRow}}, func(t *testing.T, s txnStyle) {
		p := newPipeline(t, s, 1).withQueue()
		p.settings.Control = p.steerer().Client
		skipped, parked := id{0, 2}, id{0, 6}
		p.onRun(func(input id, _ int) error {
			if input == skipped || input == parked {
				return dlq.Transient(errDeclined)
			}
			return nil
		})
		p.fill(20)
		p.start()
		operator := p.steerer()
		p.awaitCommits(2)
		operator.awaitReports(1)
		operator.skip(2, control.SkipOptions{})
		p.awaitCommits(6)
		operator.skip(6, control.SkipOptions{Park: true})
		p.awaitAllCommitted()

		p.decline()
		require.Equal(t, []string{parked.String()}, entryUUIDs(p.dlq.awaitEntries(1)))
		require.Equal(t, 1, p.dlq.process(everything, waiting).Resolved)
		p.requireExact([]id{skipped}, parked)
	})
}

// applied is the result of Apply.
type applied struct {
	control.Outcome
	err error
}

// applyTogether has n operators make a plan each, and then apply them at once.
func (tp *topic) applyTogether(n int, plan func(*steerer) (*control.Plan, error)) []applied {
	tp.t.Helper()
	results, begin := make([]applied, n), make(chan struct{})
	var applying sync.WaitGroup
	defer applying.Wait()
	defer close(begin)
	for i := range results {
		operator := tp.steerer()
		planned, err := plan(operator)
		require.NoError(tp.t, err)
		ctx := operator.ctx()
		applying.Go(func() {
			<-begin
			results[i].Outcome, results[i].err = operator.Apply(ctx, planned)
		})
	}
	return results
}
