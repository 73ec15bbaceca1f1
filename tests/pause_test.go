package tests

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// paused names the partitions of a family that the program has paused, such as "orders/0".
func (m *member) paused() (names []string) {
	for _, stats := range m.Stats() {
		if _, suffix, _ := strings.Cut(stats.Topic, "."); stats.PausedBy.Program {
			names = append(names, fmt.Sprint(suffix, "/", stats.Partition))
		}
	}
	return names
}

// expectNoOffer first gives the subscription time to withdraw a message that it has offered.
func (m *member) expectNoOffer() {
	m.t.Helper()
	time.Sleep(quiet)
	m.expectNothing()
}

func TestPausedPartitionWaitsWhileTheOthersGoOn(t *testing.T) {
	eachStyle(t, reacting(andDirectStyle(mainStyles), nacks), func(t *testing.T, s style) {
		r := newRig(t, s, 3)
		p := r.start()
		p.awaitOwning(r.topic, 3)
		p.Pause(r.name, 0, 2)
		r.fill(20)
		r.db.stored.await(r.topic, 20)
		r.db.expectNoCall()
		p.Resume(r.name, 2)
		r.db.stored.await(r.topic, 40)
		r.awaitCommits(0, 20, 20)
		require.False(t, slices.ContainsFunc(r.db.rows(), func(row dbRow) bool { return row.partition == 0 }))
		p.Resume(r.name)
		r.requireDone()
		require.Contains(t, p.requireLines(1, "INFO", "Paused")[0], r.name)
		p.requireLines(2, "INFO", "Resumed")
	})
}

func TestLastCallThatCoversAPartitionDecidesWhetherItIsPaused(t *testing.T) {
	each(t, models[1:2], withAndWithout, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(2)
		f.listAndPattern(f.config(s), []*topic{orders, refunds}, func(m *member, topics string) {
			var l ledgers
			m.read(topics).handle(l.ack)
			l.requireFlowing(orders, refunds)
			all := []string{"orders/0", "orders/1", "refunds/0", "refunds/1"}
			for i, step := range []struct {
				call       func(string, ...int32)
				topic      string
				partitions []int32
				want       []string
			}{
				{m.Pause, orders.name, nil, all[:2]},
				{m.Pause, orders.name, nil, all[:2]},
				{m.Resume, "", nil, nil},
				{m.Pause, "", nil, all},
				{m.Resume, refunds.name, []int32{1}, all[:3]},
				{m.Pause, listOf(refunds, orders), nil, all},
				{m.Resume, "^" + f.group + `\.ord`, nil, all[2:]},
				{m.Resume, "", []int32{0}, all[3:]},
				{m.Pause, f.pattern(), []int32{0, 7}, []string{"orders/0", "refunds/0", "refunds/1"}},
				{m.Resume, "another-topic", nil, []string{"orders/0", "refunds/0", "refunds/1"}},
				{m.Resume, refunds.name, nil, all[:1]},
			} {
				step.call(step.topic, step.partitions...)
				require.Equal(t, step.want, m.paused(), "step %d", i)
			}

			before := l.of(orders.name).count()
			orders.publish(2)
			l.requireFlowing(refunds)
			l.of(orders.name).await(orders, before+2)
			time.Sleep(quiet)
			require.Equal(t, before+2, l.of(orders.name).count())
			m.Resume(topics)
			l.requireEachOnceInOrder(orders)
		})
	})
}

func TestPauseHoldsForLaterSubscriptionsTopicsAndPartitions(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders := f.add("orders", 1)
	orders.publish(2)
	m := f.start(f.config(plain))
	m.Pause(f.pattern())
	s := m.read(f.pattern())
	m.awaitRecordsOf(1)
	orders.grow(2)
	orders.publish(2, 1)
	refunds := f.add("refunds", 1)
	refunds.publish(2)
	m.awaitRecordsOf(3)
	s.expectNothing()
	require.Equal(t, []string{"orders/0", "orders/1", "refunds/0"}, m.paused())

	var l ledgers
	s.handle(l.ack)
	m.Resume("")
	l.requireEachOnceInOrder(orders, refunds)
}

func TestPauseOfABadTopicOrPartitionIsLoggedAndChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders := f.add("orders", 2)
	m := f.start(f.config(plain)).read(orders.name)
	m.awaitOwning(orders, 2)
	m.Pause(orders.name, 1)
	m.Pause(orders.name, 0, -7)
	m.Resume(orders.name, 1, -7)
	m.Pause(orders.name + ",a;b")
	m.Resume("^(")
	require.Equal(t, []string{"orders/1"}, m.paused())
	require.Len(t, m.errorsAbout("-7"), 2)
	require.Len(t, m.errorsAbout("a;b"), 1)
	require.Len(t, m.errorsAbout("^("), 1)
	m.requireLines(1, "INFO", "Paused")
	m.requireLines(0, "INFO", "Resumed")
}

func TestPauseOutlastsRebalancesAndDelaysNone(t *testing.T) {
	each(t, eachKind[1:4], inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		config := tp.config(s)
		drainForEver(&config)
		first := tp.subscribe(config)
		first.Pause(tp.name)
		tp.publish(10)
		first.awaitRecordsOf(4)

		var l ledger
		second := tp.subscribe(config).handle(l.ack)
		l.await(tp, 20)
		second.stop()
		first.awaitOwning(tp, 4)
		first.expectNothing()
		require.Equal(t, 20, l.count())
		require.True(t, first.allStats(func(p millrace.PartitionStats) bool { return p.PausedBy == millrace.Pauses{Program: true} }))

		first.handle(l.ack).Resume(tp.name)
		l.requireEachOnce(tp)
	})
}

func TestPausedMemberStaysInItsGroupAndReady(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders := f.add("orders", 2)
	config := f.config(plain)
	const session = 6 * time.Second // the least that Kafka allows
	config.OverwriteSaramaConfig.Consumer.Group.Session.Timeout = session
	m := f.start(config).read(orders.name)
	generation := f.settle(1, orders)
	m.Pause("")
	orders.publish(5)
	for began := time.Now(); time.Since(began) < session+quiet; {
		m.expectNothing()
		require.NoError(t, m.Ready())
	}
	require.Equal(t, generation, f.generation())
	until(t, "Stats gives the lag", func() bool { return m.allStats(func(p millrace.PartitionStats) bool { return p.Lag == 5 }) })
	var l ledger
	m.handle(l.ack).Resume("")
	l.requireEachOnceInOrder(orders)
}

func TestPauseWithdrawsWhatIsOfferedAndCommitsWhatIsAcked(t *testing.T) {
	each(t, everyModel, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(10)
		m := tp.subscribe(tp.config(s))
		m.awaitRecordsOf(2)
		var l ledger
		held := m.next()
		time.Sleep(quiet / 5) // The model offers the next message, if it may have several in flight.
		m.Pause("")
		m.expectNoOffer()
		require.NoError(t, held.Context().Err())
		require.Equal(t, 1, m.inFlight())

		l.ack(held)
		first := idOf(held)
		until(t, "the ack is committed", func() bool { return first.n > 0 || tp.commits()[first.partition] == 1 })
		m.awaitNothingInFlight()
		m.expectNothing()

		m.handle(l.ack).Resume("")
		l.requireEachOnce(tp)
		if s.model != millrace.Unordered {
			l.requireEachOnceInOrder(tp)
		}
		require.Zero(t, m.Totals()[0].Nacked)
	})
}

func TestPausedMemberKeepsWithinItsMemoryBound(t *testing.T) {
	each(t, eachKind[1:4], []membership{groupless}, func(t *testing.T, s setup) {
		const bound, size, fetch = 100_000, 5_000, 20_000
		tp := newTopic(t, 2)
		for range 10 {
			tp.publishSized(3, size)
		}
		config := tp.config(s)
		config.MaxBufferedBytes, config.OverwriteSaramaConfig.Consumer.Fetch.Default = bound, fetch
		m := &member{t: t}
		m.Subscriber, m.logs = newSubscriber(t, config)
		m.Pause("")
		sub := m.read(tp.name)
		m.awaitRecordsOf(2)
		sub.expectNothing()
		require.LessOrEqual(t, m.sumStats(func(p millrace.PartitionStats) int { return p.BufferedBytes }), bound+2*fetch)
		var l ledger
		sub.handle(l.ack).Resume("")
		l.requireEachOnce(tp)
	})
}

func TestNothingThatWaitsAtTheGateDelaysAStop(t *testing.T) {
	t.Parallel()
	for name, hold := range map[string]func(context.Context, *member){
		"Pause":      func(_ context.Context, m *member) { m.Pause("") },
		"PauseFor":   func(ctx context.Context, _ *member) { millrace.PauseFor(ctx, time.Hour) },
		"SetMaxRate": func(_ context.Context, m *member) { _ = m.SetMaxRate("", 0.0001) },
	} {
		t.Run(name, func(t *testing.T) {
			eachStyle(t, reacting(fewStyles, parks), func(t *testing.T, s style) {
				r := newRig(t, s, 2)
				drainForEver(&r.settings)
				r.fill(10)
				m := r.newMember()
				r.db.onCall(func(ctx context.Context, _ dbCall) error {
					hold(ctx, m)
					return errDeclined // A retry now waits too.
				})
				p := r.run(m)
				r.db.awaitCalls(0, 1)
				p.stop()
				r.db.onCall(nil)
				r.start()
				r.requireDone()
			})
		})
	}
}

func TestIdleCallsGoOnDuringAPause(t *testing.T) {
	each(t, eachKind, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		var calls atomic.Int32
		config := tp.config(s)
		config.IdleInterval, config.OnIdle = 10*time.Millisecond, func(context.Context, string, int32) { calls.Add(1) }
		m := tp.subscribe(config)
		m.Pause("")
		tp.publish(3)
		m.awaitRecordsOf(1)
		before := calls.Load()
		until(t, "idle calls are made", func() bool { return calls.Load() > before+5 })
		require.Zero(t, m.inFlight())
	})
}

func TestBatchHandlerGetsOnlyEmptyBatchesDuringAPause(t *testing.T) {
	each(t, batched, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		var calls, messages atomic.Int32
		config := tp.config(s)
		config.IdleInterval = 10 * time.Millisecond
		m := tp.consumeBatches(config, func(_ context.Context, msgs []*message.Message) error {
			calls.Add(1)
			messages.Add(int32(len(msgs)))
			return nil
		})
		m.Pause("")
		tp.publish(3)
		m.awaitRecordsOf(1)
		before := calls.Load()
		until(t, "idle calls are made", func() bool { return calls.Load() > before+5 })
		require.Zero(t, messages.Load())
	})
}

func TestSnapshotIsNotPausedOrLimited(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	config := tp.config(plain)
	config.MaxRate = 0.0001
	sub, _ := newSubscriber(t, config)
	sub.Pause("")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	snapshot, err := sub.Snapshot(ctx, tp.name, millrace.SnapshotOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{"0/0", "0/1", "0/2"}, readToEnd(t, snapshot))
	require.NoError(t, snapshot.Close())
}
