package flow

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const simCall = 10 * time.Millisecond

// eachSim runs a test with a few seeds. The simulation has one adaptive client, with a ceiling of 1,000.
func eachSim(t *testing.T, name string, test func(*testing.T, *sim, *adaptive)) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint(name, "/seed=", seed), func(t *testing.T) {
			s := newSim(seed)
			test(t, s, s.join(1000))
		})
	}
}

// simSteady is three seconds of a dependency that queues what exceeds its capacity.
func simSteady(capacity int) simPhase {
	return simPhase{lasts: 3 * time.Second, capacity: capacity, overload: simQueues, latency: simAround(simCall)}
}

// requireNearBest runs a phase, and requires a share of the throughput of a fixed limit at the
// capacity, which no limit beats, at under twice that limit's median latency, which is the unloaded one.
func requireNearBest(t *testing.T, s *sim, phase simPhase, share float64) simResult {
	t.Helper()
	got, peer := s.run(phase), newSim(0)
	peer.joinFixed(phase.capacity)
	phase.lasts = min(phase.lasts, 300*got.median)
	best := peer.run(phase)
	require.GreaterOrEqual(t, got.perSecond/best.perSecond, share, "throughput at a capacity of %d: %+v", phase.capacity, got)
	require.Less(t, got.median, 2*best.median, "latency at a capacity of %d: %+v", phase.capacity, got)
	return got
}

func TestAdaptiveLimitFollowsTheCapacity(t *testing.T) {
	for _, c := range []struct {
		overload simOverload
		call     time.Duration
		lasts    time.Duration
	}{
		{simQueues, 10 * time.Millisecond, 2 * time.Second},
		{simQueues, 20 * time.Millisecond, 3 * time.Second},
		{simQueues, time.Second, 2 * time.Minute},
		{simRejects, 10 * time.Millisecond, 3 * time.Second},
		{simRejects, 20 * time.Millisecond, 4 * time.Second},
		// The 400 calls in flight when the capacity falls take thirty round trips, which no limit can give back.
		{simDegrades, 10 * time.Millisecond, 15 * time.Second},
	} {
		eachSim(t, fmt.Sprint(c.overload, "/", c.call), func(t *testing.T, s *sim, _ *adaptive) {
			for _, capacity := range []int{50, 400, 20} {
				requireNearBest(t, s, simPhase{lasts: c.lasts, capacity: capacity, overload: c.overload, latency: simAround(c.call)}, 0.9)
			}
		})
	}
}

func TestAdaptiveLimitFindsTheCapacityThroughNoise(t *testing.T) {
	eachSim(t, "exponential", func(t *testing.T, s *sim, _ *adaptive) {
		for _, capacity := range []int{50, 400, 20} {
			requireNearBest(t, s, simPhase{lasts: 6 * time.Second, capacity: capacity, latency: simExponential(simCall)}, 0.9)
		}
	})
}

func TestAdaptiveLimitHasFewCallsRejected(t *testing.T) {
	eachSim(t, "rejects", func(t *testing.T, s *sim, _ *adaptive) {
		phase := simSteady(50)
		phase.overload, phase.lasts = simRejects, 20*time.Second
		require.Less(t, requireNearBest(t, s, phase, 0.9).failing, 0.04)
	})
}

func TestAdaptiveLimitTakesAFairPartOfADependencyWithoutAKnee(t *testing.T) {
	eachSim(t, "slows", func(t *testing.T, s *sim, _ *adaptive) {
		phase := simSteady(200)
		phase.overload = simSlows
		require.Less(t, requireNearBest(t, s, phase, 0.4).median, 2*simCall)
	})
}

func TestAdaptiveLimitIsNotLoweredByNoiseThatLoadDoesNotCause(t *testing.T) {
	for name, latency := range map[string]simLatency{
		"exponential":          simExponential(100 * time.Millisecond),
		"log-normal":           simLogNormal(60 * time.Millisecond),
		"half from a cache":    simBimodal(50*time.Microsecond, 200*time.Millisecond, 0.5),
		"a tenth very slow":    simBimodal(10*time.Millisecond, time.Second, 0.1),
		"a few stuck for long": simBimodal(100*time.Millisecond, 20*time.Second, 0.0002),
	} {
		eachSim(t, name, func(t *testing.T, s *sim, _ *adaptive) {
			s.run(simPhase{lasts: 30 * time.Second, latency: latency})
			got := s.run(simPhase{lasts: 10 * time.Second, latency: latency})
			require.Greater(t, got.meanLimit, 900.0)
			require.Greater(t, got.lowest, 200)
		})
	}
}

func TestAdaptiveLimitGetsUsedToANewUnloadedLatency(t *testing.T) {
	for _, factor := range []float64{0.2, 0.7, 1.15, 1.3, 1.4, 1.6, 2, 5, 50} {
		eachSim(t, fmt.Sprint(factor), func(t *testing.T, s *sim, _ *adaptive) {
			s.run(simSteady(50))
			call := time.Duration(factor * float64(simCall))
			requireNearBest(t, s, simPhase{lasts: 600 * call, capacity: 50, latency: simAround(call)}, 0.85)
			requireNearBest(t, s, simPhase{lasts: 600 * call, capacity: 100, latency: simAround(call)}, 0.85)
		})
	}
}

func TestAdaptiveLimitThatStartsTooHighComesDown(t *testing.T) {
	for _, capacity := range []int{1, 2, 4} {
		eachSim(t, fmt.Sprint(capacity), func(t *testing.T, s *sim, _ *adaptive) {
			s.run(simSteady(capacity))
			requireNearBest(t, s, simSteady(capacity), 0.9)
		})
	}
}

func TestAdaptiveLimitAddsLittleToOthersLoadAndGrowsWhenThatEnds(t *testing.T) {
	eachSim(t, "loaded", func(t *testing.T, s *sim, _ *adaptive) {
		s.joinFixed(100)
		phase := simSteady(50)
		phase.lasts = 20 * time.Second
		require.Less(t, s.run(phase).meanLimit, 50.0)
		s.clients[1].fixed = 0
		requireNearBest(t, s, simSteady(50), 0.9)
	})
}

func TestAdaptiveLimitDoesNotDriftUnderLastingLoad(t *testing.T) {
	for name, latency := range map[string]simLatency{"steady": simAround(simCall), "noisy": simExponential(simCall)} {
		eachSim(t, name, func(t *testing.T, s *sim, _ *adaptive) {
			s.run(simPhase{lasts: 2 * time.Minute, capacity: 20, latency: latency})
			got := requireNearBest(t, s, simPhase{lasts: 20 * time.Second, capacity: 20, latency: latency}, 0.9)
			require.Less(t, got.meanLimit, 34.0)
		})
	}
}

func TestAdaptiveLimitsOfFourMembersDoNotOutbidEachOther(t *testing.T) {
	eachSim(t, "shared", func(t *testing.T, s *sim, _ *adaptive) {
		phase := simSteady(100)
		for range 3 {
			s.join(1000)
		}
		for range 10 {
			requireNearBest(t, s, phase, 0.9)
		}
	})
}

func TestAdaptiveLimitIsNotLoweredByFailuresThatLoadDoesNotCause(t *testing.T) {
	for _, share := range []float64{0.01, 0.1, 0.5} {
		phase := simSteady(100)
		phase.failing = share
		eachSim(t, fmt.Sprint(share, " from the start"), func(t *testing.T, s *sim, _ *adaptive) {
			s.run(phase)
			requireNearBest(t, s, phase, 0.95)
		})
		eachSim(t, fmt.Sprint(share, " later"), func(t *testing.T, s *sim, _ *adaptive) {
			s.run(simSteady(100))
			requireNearBest(t, s, phase, 0.9)
		})
	}
}

func TestAdaptiveLimitIsLeftAloneBySparseTraffic(t *testing.T) {
	sparse := simPhase{lasts: 5 * time.Minute, latency: simExponential(simCall), gap: 200 * time.Millisecond, failing: 0.1}
	slower := sparse
	slower.latency = simExponential(3 * simCall)
	eachSim(t, "sparse", func(t *testing.T, s *sim, a *adaptive) {
		got := s.run(sparse)
		require.Equal(t, []int{adaptiveStart, adaptiveStart}, []int{got.lowest, got.highest})
		s.run(simSteady(200))
		s.run(simPhase{lasts: time.Second, latency: simAround(simCall), gap: sparse.gap})
		before := a.limit()
		require.Greater(t, before, 90)
		for _, phase := range []simPhase{sparse, slower} {
			got = s.run(phase)
			require.Equal(t, []int{before, before}, []int{got.lowest, got.highest})
		}
	})
}

func TestAdaptiveLimitKeepsUpWithARateLimitAndGrowsNoFurther(t *testing.T) {
	eachSim(t, "2000 a second", func(t *testing.T, s *sim, _ *adaptive) {
		for _, call := range []time.Duration{simCall, 3 * simCall, simCall} {
			got := s.run(simPhase{lasts: 10 * time.Second, latency: simAround(call), gap: time.Second / 2000})
			require.Greater(t, got.perSecond, 0.95*2000)
			require.Less(t, got.highest, 150)
		}
	})
}

func TestAdaptiveLimitLeavesRoomForMicrosecondHandlers(t *testing.T) {
	eachSim(t, "4 cores", func(t *testing.T, s *sim, _ *adaptive) {
		phase := simPhase{lasts: 200 * time.Millisecond, capacity: 4, latency: simExponential(20 * time.Microsecond)}
		s.run(phase)
		got := s.run(phase)
		require.Greater(t, got.lowest, 8*4, "the scheduler needs many more runs than cores")
		require.Less(t, got.median, 2*time.Millisecond)
	})
}

func TestAdaptiveLimitFallsInAnOutageAndComesBack(t *testing.T) {
	outage := simSteady(400)
	outage.failing, outage.lasts = 1, time.Second
	eachSim(t, "by itself", func(t *testing.T, s *sim, a *adaptive) {
		s.run(simSteady(400))
		s.run(outage)
		require.Equal(t, 1, a.limit())
		s.run(simPhase{lasts: 2 * time.Second, capacity: 400, latency: simAround(simCall)})
		requireNearBest(t, s, simSteady(400), 0.9)
	})
	eachSim(t, "at once after a restart", func(t *testing.T, s *sim, a *adaptive) {
		s.run(simSteady(400))
		s.run(outage)
		a.restart()
		for range 400 { // Calls from the outage time out late.
			a.observe(s.now, time.Second, 400, true)
		}
		require.GreaterOrEqual(t, a.limit(), 400)
		requireNearBest(t, s, simPhase{lasts: 500 * time.Millisecond, capacity: 400, latency: simAround(simCall)}, 0.9)
	})
}

func TestAdaptiveLimitFollowsItsCeiling(t *testing.T) {
	eachSim(t, "no capacity", func(t *testing.T, s *sim, a *adaptive) {
		for _, ceiling := range []int{100, 1, 300, 30} {
			a.setCeiling(ceiling)
			require.Equal(t, ceiling, s.run(simPhase{lasts: time.Second, latency: simAround(simCall)}).highest)
			require.Equal(t, ceiling, a.limit())
		}
	})
}

func TestAdaptiveLimitStaysWithinItsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ceilings := rapid.IntRange(1, 2000)
		ceiling, now := ceilings.Draw(t, "ceiling"), time.Hour
		a, durations := newAdaptive(ceiling), rapid.SampledFrom([]time.Duration{0, 1, time.Microsecond, time.Millisecond, time.Second, time.Hour})
		check := func(t *rapid.T) {
			if a.limit() < 1 || a.limit() > ceiling {
				t.Fatalf("the limit is %d under a ceiling of %d", a.limit(), ceiling)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"": check,
			"runs": func(t *rapid.T) {
				gap, took := durations.Draw(t, "gap"), durations.Draw(t, "took")
				inFlight, failEvery := ceilings.Draw(t, "inFlight"), rapid.IntRange(1, 200).Draw(t, "failEvery")
				for i := range rapid.IntRange(1, 200).Draw(t, "runs") {
					now += gap
					a.observe(now, took, inFlight, (i+1)%failEvery == 0)
					check(t)
				}
			},
			"restart": func(*rapid.T) { a.restart() },
			"ceiling": func(t *rapid.T) {
				ceiling = ceilings.Draw(t, "ceiling")
				a.setCeiling(ceiling)
			},
		})
	})
}

func TestAdaptiveLimitAllocatesNothing(t *testing.T) {
	a, now := newAdaptive(1000), time.Duration(0)
	require.Zero(t, testing.AllocsPerRun(1, func() {
		for i := range 10_000 {
			now += time.Millisecond
			a.observe(now, simCall*time.Duration(1+i/1000%3), a.limit(), i%1000 < 10)
		}
	}))
}

func BenchmarkAdaptiveObserve(b *testing.B) {
	a, now := newAdaptive(1000), time.Duration(0)
	for b.Loop() {
		now += 10 * time.Microsecond
		a.observe(now, simCall, a.limit(), false)
	}
}
