package tests

import (
	"context"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (m *member) inFlightLimits() (limits []int) {
	for _, stats := range m.Stats() {
		limits = append(limits, stats.InFlightLimit)
	}
	return limits
}

func TestSetMaxInFlightRaisesLowersAndRestoresTheLimit(t *testing.T) {
	each(t, andDirect(anyOrder), withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publishKeyed(100, strconv.Itoa)
		config := tp.config(s)
		config.MaxInFlight = 4
		m := tp.subscribe(config)
		m.awaitRecordsOf(2)
		held := m.takeExactly(4)
		require.Equal(t, []int{0, 0}, m.inFlightLimits())

		require.NoError(t, m.SetMaxInFlight(tp.name, 30))
		held = append(held, m.takeExactly(26)...)
		require.Equal(t, []int{30, 30}, m.inFlightLimits())

		require.NoError(t, m.SetMaxInFlight("", 2))
		ackAll(held[2:]...)
		m.expectNothing()
		ackAll(held[:2]...)
		held = m.takeExactly(2)
		require.Equal(t, []int{2, 2}, m.inFlightLimits())

		require.NoError(t, m.SetMaxInFlight("", 0))
		held = append(held, m.takeExactly(2)...)
		require.Equal(t, []int{0, 0}, m.inFlightLimits())
		m.requireLines(3, "INFO", "Set the in-flight limit")
		ackAll(held...)
	})
}

func TestLowInFlightLimitIsSharedBetweenPartitions(t *testing.T) {
	eachStyle(t, reacting(anyOrderStyles, nacks), func(t *testing.T, s style) {
		r := newRig(t, s, 4)
		r.fill(50)
		r.db.slowDown(time.Millisecond)
		p := r.startPaused()
		require.NoError(t, p.SetMaxInFlight("", 2))
		p.Resume("")
		r.requireDone()
		shares := map[int32]int{}
		for _, c := range r.db.history() {
			require.Less(t, c.beside, 2)
			if c.number < 80 {
				shares[c.rows[0].partition]++
			}
		}
		for partition := range int32(4) {
			require.GreaterOrEqual(t, shares[partition], 8, "runs by partition: %v", shares)
		}
	})
}

func TestOneTopicOfAListOrPatternMayHaveAnInFlightLimitOfItsOwn(t *testing.T) {
	each(t, anyOrder, []membership{eager}, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		orders.publishKeyed(20, strconv.Itoa)
		refunds.publishKeyed(3, strconv.Itoa)
		config := f.config(s)
		config.MaxInFlight = 10
		f.listAndPattern(config, []*topic{orders, refunds}, func(m *member, topics string) {
			require.NoError(t, m.SetMaxInFlight(orders.name, 2))
			sub := m.read(topics)
			held := sub.takeExactly(5)
			require.Len(t, slices.DeleteFunc(slices.Clone(held), func(msg *message.Message) bool { return topicOf(msg) != orders.name }), 2)
			require.Equal(t, []int{2, 0}, m.inFlightLimits())

			require.NoError(t, m.SetMaxInFlight(orders.name, 50))
			held = append(held, sub.takeExactly(5)...) // The subscription's limit still holds.
			require.NoError(t, m.SetMaxInFlight(orders.name, 1))
			require.NoError(t, m.SetMaxInFlight("", 12))
			held = append(held, sub.takeExactly(2)...)
			require.Equal(t, []int{12, 12}, m.inFlightLimits())
			ackAll(held...)
		})
	})
}

func TestAdaptiveInFlightFallsUnderOverloadAndStaysWithinMaxInFlight(t *testing.T) {
	t.Parallel()
	const most, capacity = 48, 4
	for name, overload := range map[string]func(beside int) error{
		"latency": func(beside int) error {
			time.Sleep(time.Duration(max(0, beside-capacity)) * 20 * time.Millisecond)
			return nil
		},
		"errors": func(beside int) error {
			if beside >= capacity {
				return errDeclined
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachStyle(t, reacting(slices.Concat(anyOrderStyles, batchesByKey[:1]), nacks), func(t *testing.T, s style) {
				r := newRig(t, s, 2)
				r.settings.MaxInFlight, r.settings.AdaptiveInFlight, r.keys = most, true, 1000
				if s.whole {
					r.settings.BatchConsumerConfig.MaxBatchSize = 2
				}
				r.fill(4000)
				const unloaded = 50 * time.Millisecond
				r.db.slowDown(unloaded)
				p := r.start()
				limit := func() int {
					limit := slices.Max(append(p.inFlightLimits(), 0))
					require.LessOrEqual(t, limit, most)
					return limit
				}
				until(t, "the limit has risen", func() bool { return limit() > most/2 })

				r.db.onCall(func(_ context.Context, c dbCall) error {
					time.Sleep(unloaded)
					return overload(c.beside)
				})
				until(t, "the limit has fallen", func() bool { return limit() <= 3*capacity })
				require.Positive(t, limit())
				for _, c := range r.db.history() {
					require.Less(t, c.beside, most)
				}
			})
		})
	}
}

func TestBadLimitIsRefusedByNameAndChangesNothing(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	m := tp.subscribe(tp.config(byKey))
	m.awaitOwning(tp, 1)
	require.NoError(t, m.SetMaxRate("", 5))
	require.NoError(t, m.SetMaxInFlight("", 3))
	for _, rate := range []float64{-1, math.Inf(-1), math.NaN()} {
		assert.ErrorContains(t, m.SetMaxRate(tp.name, rate), "MaxRate")
	}
	assert.ErrorContains(t, m.SetMaxInFlight(tp.name, -1), "MaxInFlight")
	for _, topic := range []string{"a;b", "^("} {
		assert.ErrorContains(t, m.SetMaxRate(topic, 1), topic)
		assert.ErrorContains(t, m.SetMaxInFlight(topic, 1), topic)
	}
	require.Equal(t, []float64{5}, m.rateLimits())
	require.Equal(t, []int{3}, m.inFlightLimits())
	m.requireLines(1, "INFO", "Set the rate limit")
	m.requireLines(1, "INFO", "Set the in-flight limit")

	for _, s := range models[:3] {
		sub, _ := newSubscriber(t, tp.config(s))
		err := sub.SetMaxInFlight("", 8)
		assert.ErrorContains(t, err, "MaxInFlight")
		assert.ErrorContains(t, err, s.model.String())
	}
}

func TestProgramThatSetsNoFlowControlSeesNone(t *testing.T) {
	eachStyle(t, reacting(fewStyles, nacks), func(t *testing.T, s style) {
		r := newRig(t, s, 2)
		r.fill(2)
		r.db.down.Store(true)
		p := r.start()
		p.awaitOwning(r.topic, 2)
		r.db.awaitCalls(0, 30)
		for _, stats := range p.Stats() {
			require.Equal(t, "off", stats.Breaker.String())
			require.Zero(t, stats.Breaker)
			require.Zero(t, stats.PausedBy)
			require.Zero(t, stats.RateLimit)
			require.Zero(t, stats.InFlightLimit)
		}
		require.Zero(t, p.openings())
		require.Empty(t, p.logs.matching("breaker"))
	})
}
