package flow_test

import (
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/flow"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.steps": "200", "rapid.checks": "300"} {
		if err := flag.Set(name, value); err != nil { // the command line overrides it
			panic(err)
		}
	}
	m.Run()
}

const (
	catchUp     = 50 * time.Millisecond
	maxInFlight = 6
)

var breakerConfig = flow.BreakerConfig{Failures: 3, MinWait: 100 * time.Millisecond, MaxWait: 500 * time.Millisecond, ParkAfter: 5 * time.Second}

// partition is one that the test drives.
type partition struct {
	*flow.Partition
	topic          string
	paused         bool
	pausedAt       time.Duration
	waiting, woken bool
	failed         []*message // those that have failed, and are not in flight
}

// world drives a Gate and a naive model side by side.
type world struct {
	t          *rapid.T
	gate       *flow.Gate
	partitions []*partition
	alarm      time.Duration
	batches    bool // a call may have several messages
	extensions int
	naive
}

// serve does what a Gate's owner does after each change.
func (w *world) serve() { w.alarm = w.gate.Serve() }

// ask asks for a partition, and checks that the model allows what the Gate does.
func (w *world) ask(p *partition) {
	permit, ok := w.gate.Ask(p.Start())
	p.waiting, p.woken = !ok, false
	if ok {
		require.Empty(w.t, w.forbids(p), "the gate has admitted a run")
		first := w.begin(p, w.nextMessage(p), permit)
		require.Equal(w.t, w.open, w.gate.IsProbe(permit))
		w.checkRates(w.t, len(w.partitions))
		if w.batches {
			w.fillCall(first)
		}
	}
	w.serve()
}

func (w *world) nextMessage(p *partition) (m *message) {
	if len(p.failed) > 0 && rapid.Bool().Draw(w.t, "again") {
		m, p.failed = p.failed[0], p.failed[1:]
		return m
	}
	return &message{history: flow.History{Offset: int64(len(w.runs))}}
}

// fillCall asks for more messages in the call that has just begun. Then it may find that one of them needs no run.
func (w *world) fillCall(first *run) {
	p, call := first.partition, []*run{first}
	ahead := rapid.SampledFrom([]time.Duration{0, 20 * time.Millisecond, 250 * time.Millisecond}).Draw(w.t, "ahead")
	for range rapid.IntRange(0, 4).Draw(w.t, "more") {
		permit, ok := w.gate.Extend(p.Partition, ahead)
		if !ok {
			granted := slices.ContainsFunc(w.partitions, func(other *partition) bool { return other.waiting && other.woken })
			require.True(w.t, w.forbidsMore(p) || w.mayBePaced(p, ahead) || granted, "the gate has refused a message for nothing")
			break
		}
		require.False(w.t, w.forbidsMore(p), "the gate has extended a call")
		r := w.begin(p, w.nextMessage(p), permit)
		r.first, r.ahead = first, ahead
		call = append(call, r)
		w.checkRates(w.t, len(w.partitions))
		w.extensions++
	}
	if skipped := rapid.IntRange(0, 7).Draw(w.t, "skipped"); skipped < len(call) {
		r := call[skipped]
		w.gate.Refund(r.permit)
		r.ended, r.refunded = true, true
		if r.message.first != nil {
			p.failed = append(p.failed, r.message)
		}
	}
}

// fetchAll lets every partition that was woken ask again. Whoever still waits must then have a reason.
func (w *world) fetchAll(t *rapid.T) {
	for again := true; again; {
		again = false
		for _, p := range w.partitions {
			if p.waiting && p.woken {
				w.ask(p)
				again = true
			}
		}
	}
	for _, p := range w.partitions {
		if p.waiting {
			require.True(t, w.forbids(p) != "" || w.mayBePaced(p, 0), "a partition waits for nothing")
		}
	}
}

func (w *world) pick(t *rapid.T) *partition {
	return w.partitions[rapid.IntRange(0, len(w.partitions)-1).Draw(t, "partition")]
}

func (w *world) pickRun(t *rapid.T) *run {
	flying := w.inFlight(func(*run) bool { return true })
	if len(flying) == 0 {
		t.Skip("nothing is in flight")
	}
	return flying[rapid.IntRange(0, len(flying)-1).Draw(t, "run")]
}

func (w *world) succeedOne(t *rapid.T) {
	r := w.pickRun(t)
	w.gate.Succeed(r.permit, r.message.history.Offset)
	w.gate.Release(r.permit, true)
	w.gate.Forget(&r.message.history)
	w.succeed(r)
}

func (w *world) failOne(t *rapid.T) {
	r := w.pickRun(t)
	blame := rapid.SampledFrom([]flow.Blame{flow.Unknown, flow.Unknown, flow.Unknown, flow.Unknown, flow.Message, flow.Throttled}).Draw(t, "blame")
	excused := w.gate.Fail(r.permit, &r.message.history, blame, true)
	require.Equal(t, w.fail(r, blame), excused, "whether the failure is excused")

	if blame == flow.Unknown {
		verdict := w.gate.Judge(&r.message.history, func() flow.Outlook { return flow.Outlook{Behind: []*flow.Partition{r.partition.Partition}} })
		require.Equal(t, w.mayPark(r.message), verdict == flow.Bad, "whether it may be parked; the verdict is %d", verdict)
	}
	w.gate.Release(r.permit, false)
	r.partition.failed = append(r.partition.failed, r.message)
}

func (w *world) actions() map[string]func(*rapid.T) {
	limits := func(t *rapid.T) flow.Limits {
		return flow.Limits{Rate: rapid.SampledFrom([]float64{0, 0, 0, 10, 200}).Draw(t, "rate"), InFlight: rapid.IntRange(0, 8).Draw(t, "in flight")}
	}
	askOne := func(t *rapid.T) { w.ask(w.pick(t)) }
	return map[string]func(*rapid.T){
		"ask": askOne, "ask again": askOne, "ask once more": askOne,
		"succeed": w.succeedOne, "fail": w.failOne, "fail again": w.failOne, "fetch": w.fetchAll,
		"withdraw": func(t *rapid.T) {
			p := w.pick(t)
			w.gate.Withdraw(p.Start())
			p.waiting = false
		},
		"wait": func(t *rapid.T) {
			until := w.now + time.Duration(rapid.SampledFrom([]int{1, 30, 100, 600, 2000}).Draw(t, "ms"))*time.Millisecond
			for w.alarm != 0 && w.alarm <= until {
				w.now = w.alarm
				w.serve()
			}
			w.now = until
			w.fetchAll(t) // Without an alarm there is no Serve, so an alarm that is missing shows here.
		},
		"steer": func(t *rapid.T) {
			switch p := w.pick(t); rapid.IntRange(0, 5).Draw(t, "how") {
			case 0:
				d := time.Duration(rapid.IntRange(1, 200).Draw(t, "ms")) * time.Millisecond
				w.gate.PauseFor(d)
				w.postpone(nil, max(0, w.now+d-max(w.now, w.pausedUntil)))
				w.pausedUntil = max(w.pausedUntil, w.now+d)
			case 1:
				l := limits(t)
				w.gate.SetLimits(l)
				w.setLimits("", l)
			case 2:
				l := limits(t)
				w.gate.SetTopicLimits(p.Partition, l)
				w.setLimits(p.topic, l)
			default:
				if p.paused {
					w.postpone(p, w.now-p.pausedAt)
				}
				p.paused, p.pausedAt = !p.paused && rapid.Bool().Draw(t, "pause"), w.now
				w.gate.SetPaused(p.Partition, p.paused)
			}
		},
		"": func(t *rapid.T) {
			w.serve()
			for _, p := range w.partitions {
				require.Equal(t, flow.Pauses{Explicit: p.paused, Handler: w.now < w.pausedUntil, Breaker: w.open}, w.gate.Pauses(p.Partition))
				if w.gate.AtFullSpeed() && w.gate.Unlimited(p.Partition) {
					require.Contains(t, []string{"", "the subscription's limit"}, w.forbids(p), "the partition may leave out Ask")
				}
			}
		},
	}
}

func TestGateAgreesWithANaiveModel(t *testing.T) {
	t.Run("single messages", func(t *testing.T) { checkAgainstNaive(t, false) })
	t.Run("calls of several", func(t *testing.T) { checkAgainstNaive(t, true) })
}

func checkAgainstNaive(t *testing.T, batches bool) {
	openings, extensions := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		w := &world{t: t, batches: batches, naive: naive{now: time.Second, limits: map[string]limits{}, lastGood: map[*partition]success{}}}
		w.gate = flow.New(flow.Config{Breaker: &breakerConfig, MaxInFlight: maxInFlight, CatchUp: catchUp, Now: func() time.Duration { return w.now }})
		for _, topic := range []string{"a", "a", "b"} {
			p := &partition{topic: topic}
			p.Partition = w.gate.Join(topic, func() { p.woken = true })
			w.partitions = append(w.partitions, p)
		}
		t.Repeat(w.actions())
		openings, extensions = openings+w.flips/2, extensions+w.extensions
	})
	require.Greater(t, openings, 100, "the random runs must open and close the breaker")
	require.Equal(t, batches, extensions > 1000)
}

// clocked is a Gate on a clock that the test moves.
type clocked struct {
	*flow.Gate
	now time.Duration
}

func newClocked(config flow.Config) *clocked {
	c := &clocked{now: time.Second}
	config.Now = func() time.Duration { return c.now }
	c.Gate = flow.New(config)
	return c
}

func TestRateIsExactAndFairThoughTheAlarmIsLate(t *testing.T) {
	for _, rate := range []float64{50, 20_000} {
		g := newClocked(flow.Config{CatchUp: catchUp})
		g.SetLimits(flow.Limits{Rate: rate})
		var partitions []*flow.Partition
		for range 5 {
			partitions = append(partitions, g.Join("a", func() {}))
		}
		g.now += time.Minute // Idle time earns nothing.

		random := rand.New(rand.NewPCG(1, 1))
		starts := make([]int, len(partitions))
		for end := g.now + 10*time.Second; g.now < end; g.now = g.Serve() + 3*time.Millisecond {
			g.Serve()
			order := random.Perm(len(partitions))
			for more := true; more; {
				more = false
				for _, i := range order {
					if permit, ok := g.Ask(partitions[i].Start()); ok {
						g.Release(permit, true)
						starts[i]++
						more = true
					}
				}
			}
		}
		require.InEpsilon(t, 2*rate, slices.Min(starts), 0.02)
		require.InEpsilon(t, 2*rate, slices.Max(starts), 0.02)
	}
}

func TestAttemptsThatOpenedTheBreakerAreRefunded(t *testing.T) {
	g := newClocked(flow.Config{Breaker: &breakerConfig, PartitionWidth: 1})
	p := g.Join("a", func() {})
	run := func(h *flow.History) {
		permit, ok := g.Ask(p.Start())
		require.True(t, ok)
		if h == nil {
			g.Succeed(permit, 0)
		} else {
			g.Fail(permit, h, flow.Unknown, true)
		}
		g.Release(permit, h == nil)
	}
	var bad, first, second flow.History
	run(&bad)
	run(nil)
	for _, h := range []*flow.History{&first, &first, &bad, &second} {
		require.False(t, g.IsOpen())
		run(h)
	}
	require.True(t, g.IsOpen())

	for h, want := range map[*flow.History]int{&bad: 1, &first: 0, &second: 0} {
		spent, tries := g.Attempts(h)
		require.Equal(t, []int{want, want}, []int{spent, tries})
	}
}

func TestLuckyProbeProvesNothingBeforeItsPartitionHasRunAgain(t *testing.T) {
	g := newClocked(flow.Config{Breaker: &breakerConfig, PartitionWidth: 8})
	lucky, other := g.Join("a", func() {}), g.Join("a", func() {})
	run := func(p *flow.Partition, h *flow.History, succeeds bool) {
		permit, ok := g.Ask(p.Start())
		require.True(t, ok)
		if succeeds {
			g.Succeed(permit, h.Offset)
			g.Forget(h)
		} else {
			g.Fail(permit, h, flow.Unknown, true)
		}
		g.Release(permit, succeeds)
	}
	probe, behindProbe, healthy := &flow.History{}, &flow.History{Offset: 1}, &flow.History{}
	verdict := func() flow.Verdict {
		return g.Judge(healthy, func() flow.Outlook { return flow.Outlook{Behind: []*flow.Partition{lucky, other}} })
	}
	run(lucky, probe, false)
	run(lucky, behindProbe, false)
	run(other, healthy, false)
	require.True(t, g.IsOpen())
	g.now += breakerConfig.MinWait
	run(lucky, probe, true)
	require.False(t, g.IsOpen())

	run(other, healthy, false)
	require.Equal(t, flow.StepAside, verdict())
	run(lucky, behindProbe, true)
	require.Equal(t, flow.Bad, verdict())
}

func TestErrorsThatDifferOnlyInIdsHaveOneCause(t *testing.T) {
	cause := func(text string) flow.Cause { return flow.CauseOf(errors.New(text)) }
	require.Equal(t, cause("order 17 is invalid"), cause("order a9f3-b2 is invalid\nat its line"))
	require.NotEqual(t, cause("dial 10.0.0.1: refused"), cause("dial 10.0.0.1: timeout"))
	require.NotZero(t, cause("503"))
}
