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

func TestProbesRunOneAtATimeAfterGrowingWaitsAndTakeTurns(t *testing.T) {
	eachStyle(t, slices.Concat(reacting(everyStyle, parks), reacting(fewStyles, nacks)), func(t *testing.T, s style) {
		const minWait, maxWait = 4 * time.Millisecond, 32 * time.Millisecond
		r := newRig(t, s, 4)
		r.settings.Breaker = &millrace.BreakerConfig{MinWait: minWait, MaxWait: maxWait}
		r.fill(40)
		r.db.down.Store(true)
		r.db.slowDown(10 * time.Millisecond)
		p := r.startTogether()
		p.awaitBreaker(millrace.BreakerOpen)
		p.awaitNothingInFlight()

		probes := r.db.awaitCalls(r.db.callCount()+2, 20) // With no MaxWait, these would take an hour.
		partitions, messages := map[int32]int{}, map[id]bool{}
		for i, probe := range probes {
			require.Len(t, probe.rows, 1)
			require.Zero(t, probe.beside)
			if i > 0 {
				require.GreaterOrEqual(t, probe.began.Sub(probes[i-1].ended), min(minWait<<i, maxWait), "before probe %d", i)
			}
			partitions[probe.rows[0].partition]++
			messages[probe.rows[0].id] = true
		}
		for partition := range int32(4) {
			require.GreaterOrEqual(t, partitions[partition], 2, "probes by partition: %v", partitions)
		}
		if s.model == millrace.KeyConcurrent || s.model == millrace.Unordered {
			require.Greater(t, len(messages), 10, "the probes are of other keys")
		}
	})
}

// nackUntilOpen nacks what comes until the breaker is open.
func (m *member) nackUntilOpen() {
	m.t.Helper()
	until(m.t, "the breaker is open", func() bool {
		select {
		case msg := <-m.messages:
			msg.Nack()
		default:
		}
		return m.breakerIs(millrace.BreakerOpen)
	})
}

func (m *member) awaitInFlightLimit(n int) {
	m.t.Helper()
	until(m.t, "Stats gives the in-flight limit", func() bool {
		return m.allStats(func(p millrace.PartitionStats) bool { return p.InFlightLimit == n })
	})
}

func TestLimitDoublesEachRoundTripAfterAProbeSucceeds(t *testing.T) {
	each(t, slices.Concat(anyOrder, models[1:3]), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 12)
		tp.publishKeyed(20, strconv.Itoa)
		config := tp.config(s)
		config.Breaker = quickBreaker()
		m := tp.subscribe(config)
		m.awaitRecordsOf(12)
		require.True(t, m.breakerIs(millrace.BreakerClosed))
		m.nackUntilOpen()

		probe := m.takeExactly(1)
		for _, stats := range m.Stats() {
			require.Equal(t, millrace.Pauses{Breaker: true}, stats.PausedBy)
			require.Equal(t, 1, stats.InFlightLimit)
		}
		ackAll(probe...)
		for _, limit := range []int{2, 4, 8} {
			round := m.takeExactly(limit)
			m.awaitInFlightLimit(limit)
			require.True(t, m.breakerIs(millrace.BreakerClosed))
			require.Zero(t, m.Stats()[0].PausedBy)
			ackAll(round...)
		}
	})
}

func TestBatchWithABreakerAndNoBatchHandlerBeginsWithSmallBatches(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishTogether(300, strconv.Itoa)
	config := tp.config(inBatches)
	config.Breaker = quickBreaker()
	m := tp.subscribe(config)
	ackAll(m.takeExactly(64)...)
	ackAll(m.takeExactly(128)...)
}

func TestBreakerOpensAtItsFailuresInARowAndWithdrawsWhatIsOffered(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(50)
	config := tp.config(setup{model: millrace.Unordered, membership: eager})
	config.Breaker = &millrace.BreakerConfig{Failures: 4, MinWait: time.Hour, MaxWait: time.Hour}
	config.NackResendSleep = time.Hour
	config.MaxInFlight = 2
	m := tp.subscribe(config)
	answers := 0
	answer := func(n int, answer func(*message.Message) bool) {
		for range n {
			answer(m.next())
			answers++
			until(t, "the answer is taken", func() bool {
				return m.sumStats(func(p millrace.PartitionStats) int { return int(p.Acked + p.Nacked) }) == answers && m.inFlight() == 0
			})
		}
	}
	for range 3 {
		answer(3, (*message.Message).Nack)
		answer(3, (*message.Message).Ack)
	}
	answer(3, (*message.Message).Nack)
	require.Zero(t, m.openings())
	answer(1, (*message.Message).Nack)
	m.awaitBreaker(millrace.BreakerOpen)
	m.expectNoOffer()
}

func TestOutageSpendsNoAttempt(t *testing.T) {
	eachStyle(t, reacting(fewStyles, parks, nacks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		r.fill(10)
		r.db.down.Store(true)
		r.rideOut(r.startTogether())
		r.requireDone()
		for _, c := range r.db.history() {
			for _, row := range c.rows {
				require.True(t, c.err != nil || row.info.Attempt == 1, "%v succeeded at attempt %d", row.id, row.info.Attempt)
			}
		}
	})
}

func TestBadMessageHasAllItsAttemptsAfterAnOutage(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(serialStyles, anyOrderStyles), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		r.fill(10)
		r.db.down.Store(true)
		r.db.reject(oneOf(id{0, 0}), errDeclined)
		r.rideOut(r.startTogether())
		r.requireDone("0/0")

		history := r.db.history()
		recovery := slices.IndexFunc(history, func(c dbCall) bool { return c.err == nil })
		var attempts []int
		for _, c := range r.db.callsWith(id{0, 0}) {
			if c.number > recovery {
				attempts = append(attempts, c.rows[0].info.Attempt)
			}
		}
		require.Equal(t, []int{1, 2, 3}, attempts)
		require.Equal(t, 3, r.dlq.awaitEntries(1)[0].Attempts)
	})
}

func TestReplayThatFailsInAnOutageSpendsNoStepOfItsSchedule(t *testing.T) {
	eachStyle(t, reacting(andDirectStyle(mainStyles), parks), func(t *testing.T, s style) {
		r := newRig(t, s, 3, retrying(time.Millisecond, time.Hour))
		r.fill(1, 0)
		m := r.newMember()
		r.db.onCall(func(context.Context, dbCall) error {
			m.Pause("") // The entry's replay is due at once, and must wait for the outage.
			return errDeclined
		})
		first := r.run(m)
		r.dlq.awaitEntries(1)
		first.stop()

		r.db.onCall(nil)
		r.db.down.Store(true)
		r.fill(5, 1, 2)
		r.settings.Breaker = quickBreaker()
		m = r.newMember()
		m.Pause("")
		r.run(m)
		m.awaitRecordsOf(2)
		m.Resume(r.name, 1, 2)
		m.awaitBreaker(millrace.BreakerOpen)
		m.Pause("")
		m.awaitNothingInFlight()
		before := r.db.callCount()
		m.Resume(r.name, 0)
		for _, probe := range r.db.awaitCalls(before, 3) {
			require.True(t, probe.rows[0].info.Replay)
		}
		require.Zero(t, r.dlq.awaitEntries(1)[0].Replays)

		r.db.down.Store(false)
		m.Resume("")
		r.dlq.awaitEntries(0)
		r.requireDone()
	})
}

func TestLiveRecordsAreProbedBeforeReplays(t *testing.T) {
	eachStyle(t, reacting(mainStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 2)
		r.settings.Breaker.MaxWait = 100 * time.Millisecond
		r.dlq.fill(20, 10)
		r.fill(10)
		r.db.down.Store(true)
		p := r.startTogether()
		p.awaitBreaker(millrace.BreakerOpen)
		r.dlq.process(everything, dlq.ProcessOptions{})
		probes := r.db.awaitMoreCalls(12)
		live := slices.DeleteFunc(probes, func(c dbCall) bool { return c.rows[0].info.Replay })
		require.GreaterOrEqual(t, len(live), 6)
		r.db.down.Store(false)
		r.dlq.awaitEntries(0)
		r.awaitAllCommitted()
	})
}

func TestPermanentFailureIsParkedWhileTheBreakerIsOpenAndLeavesItOpen(t *testing.T) {
	eachStyle(t, reacting(fewStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 3)
		r.fill(2, 0, 1)
		r.db.down.Store(true)
		r.db.reject(oneOf(id{2, 0}), dlq.Permanent(errDeclined))
		p := r.startTogether()
		p.awaitBreaker(millrace.BreakerOpen)
		r.fill(1, 2)
		r.dlq.awaitEntries(1)
		r.db.awaitMoreCalls(1)
		require.Empty(t, p.logs.matching("The breaker is closed"))
		r.db.down.Store(false)
		r.requireDone("2/0")
	})
}

func TestEachSubscriptionHasABreakerOfItsOwn(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(2)
	config := f.config(plain)
	config.Breaker = quickBreaker()
	m := f.start(config)
	m.read(orders.name).handle(func(msg *message.Message) { msg.Nack() })
	var l ledgers
	m.read(refunds.name).handle(l.ack)
	orders.publish(1)
	m.logs.await("The breaker is open")
	l.requireFlowing(refunds)

	var states []string
	for _, stats := range m.Stats() {
		states = append(states, stats.Breaker.String())
	}
	require.Equal(t, []string{"open", "open", "closed", "closed"}, states)
	totals := m.Totals()
	require.Equal(t, []uint64{1, 0}, []uint64{totals[0].BreakerOpenings, totals[1].BreakerOpenings})
}
