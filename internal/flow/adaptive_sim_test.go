package flow

import (
	"math"
	"math/rand/v2"
	"time"
)

// A simulation is one goroutine with millions of events. The race detector would make it many
// times slower and could find nothing in it, so the functions that run for each event are marked go:norace.

// simOverload is what a simulated dependency does with calls beyond its capacity.
type simOverload string

const (
	simQueues   simOverload = "queues"
	simRejects  simOverload = "rejects"  // They fail after a twentieth of the usual latency.
	simDegrades simOverload = "degrades" // All calls slow down, and twice the capacity gets 71% of the throughput.
	simSlows    simOverload = "slows"    // Each call slows the others a little, and latency has doubled at the capacity.
)

// simLatency draws the time that one call takes without load.
type simLatency func(*rand.Rand) time.Duration

// simAround is d, give or take a tenth.
func simAround(d time.Duration) simLatency {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(d) * (0.9 + 0.2*r.Float64())) }
}

func simExponential(mean time.Duration) simLatency {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(mean) * r.ExpFloat64()) }
}

func simLogNormal(median time.Duration) simLatency {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(median) * math.Exp(r.NormFloat64())) }
}

func simBimodal(fast, slow time.Duration, slowShare float64) simLatency {
	return func(r *rand.Rand) time.Duration {
		if r.Float64() < slowShare {
			return simAround(slow)(r)
		}
		return simAround(fast)(r)
	}
}

// simPhase is how the dependency and the traffic behave for a while.
type simPhase struct {
	lasts    time.Duration
	capacity int // 0: no bound.
	overload simOverload
	latency  simLatency
	failing  float64       // The share of calls that fail in 100 µs, whatever the load.
	gap      time.Duration // The least time between one client's calls; 0: it has a backlog.
}

// simClient calls the dependency under an adaptive limit, or under a fixed one if adaptive is nil.
type simClient struct {
	adaptive        *adaptive
	fixed, inFlight int
	nextStart       time.Duration
	waking          bool
}

//go:norace
func (c *simClient) limit() int {
	if c.adaptive == nil {
		return c.fixed
	}
	return c.adaptive.limit()
}

// simEvent is the end of a call, or the moment at which a client may start its next.
type simEvent struct {
	at, began    time.Duration
	client       *simClient
	failed, wake bool
}

// simResult describes one phase. The limits are those of the first client.
type simResult struct {
	perSecond, failing, meanLimit float64
	median                        time.Duration
	lowest, highest               int
}

// sim is a discrete-event simulation of clients that share a dependency.
type sim struct {
	random  *rand.Rand
	clients []*simClient
	phase   simPhase
	now     time.Duration
	events  simEvents
	queue   []simEvent
	serving int
}

func newSim(seed uint64) *sim { return &sim{random: rand.New(rand.NewPCG(seed, 0))} }

func (s *sim) join(ceiling int) *adaptive {
	a := newAdaptive(ceiling)
	s.clients = append(s.clients, &simClient{adaptive: a})
	return a
}

func (s *sim) joinFixed(limit int) { s.clients = append(s.clients, &simClient{fixed: limit}) }

//go:norace
func (s *sim) run(phase simPhase) simResult {
	s.phase = phase
	end, first := s.now+phase.lasts, s.clients[0]
	result := simResult{lowest: first.limit(), highest: first.limit()}
	var latencies []time.Duration
	failures := 0
	for {
		s.startCalls()
		e := s.events[0]
		result.meanLimit += float64(first.limit()) * float64(min(e.at, end)-s.now) / float64(phase.lasts)
		s.now = min(e.at, end)
		if e.at > end {
			break
		}
		s.events.pop()
		switch {
		case e.wake:
			e.client.waking = false
			continue
		case e.failed:
			failures++
		default:
			s.serving--
			latencies = append(latencies, s.now-e.began)
		}
		if a := e.client.adaptive; a != nil {
			a.observe(s.now, s.now-e.began, e.client.inFlight, e.failed)
		}
		e.client.inFlight--
		result.lowest, result.highest = min(result.lowest, first.limit()), max(result.highest, first.limit())
	}
	if n := len(latencies); n > 0 {
		result.median, result.perSecond = simMedian(latencies), float64(n)/phase.lasts.Seconds()
	}
	result.failing = float64(failures) / float64(failures+len(latencies))
	return result
}

//go:norace
func (s *sim) startCalls() {
	for len(s.queue) > 0 && !s.full() {
		s.serve(s.queue[0])
		s.queue = s.queue[1:]
	}
	for _, c := range s.clients {
		for c.inFlight < c.limit() && !c.waking {
			if s.now < c.nextStart {
				c.waking = true
				s.schedule(simEvent{client: c, wake: true}, c.nextStart-s.now)
				break
			}
			c.inFlight++
			c.nextStart = s.now + s.phase.gap
			s.call(simEvent{client: c, began: s.now})
		}
	}
}

//go:norace
func (s *sim) full() bool { return s.phase.capacity > 0 && s.serving >= s.phase.capacity }

//go:norace
func (s *sim) call(e simEvent) {
	switch {
	case s.random.Float64() < s.phase.failing:
		e.failed = true
		s.schedule(e, 100*time.Microsecond)
	case !s.full() || s.phase.overload == simDegrades || s.phase.overload == simSlows:
		s.serve(e)
	case s.phase.overload == simRejects:
		e.failed = true
		s.schedule(e, s.phase.latency(s.random)/20)
	default:
		s.queue = append(s.queue, e)
	}
}

//go:norace
func (s *sim) serve(e simEvent) {
	s.serving++
	took := s.phase.latency(s.random)
	if s.phase.overload == simDegrades && s.full() {
		load := float64(s.serving) / float64(s.phase.capacity)
		took = time.Duration(float64(took) * load * math.Sqrt(min(load, 2)))
	}
	if s.phase.overload == simSlows {
		took += took * time.Duration(s.serving) / time.Duration(s.phase.capacity)
	}
	s.schedule(e, took)
}

//go:norace
func (s *sim) schedule(e simEvent, after time.Duration) {
	e.at = s.now + after
	s.events.push(e)
}
