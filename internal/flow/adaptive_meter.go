package flow

import (
	"math"
	"time"
)

const (
	// A reading rests on at least this many successes, and this much time.
	readingMinRuns = 12
	readingMinTime = 5 * time.Millisecond
	// A reading takes one round trip. It takes more while its noise is above readingPrecision, or latency is on the move.
	readingPrecision     = 0.04
	readingTripsNoisy    = 3
	readingTripsUnsteady = 9
	// A run counts as at most this many times the last reading's latency, so that one stuck run decides nothing.
	readingOutlier = 30
)

// adaptiveReading describes the runs that finished under one limit.
type adaptiveReading struct {
	successes, failures float64
	latency             float64 // The mean of the successful runs, in seconds.
	spread              float64 // The variance of latency over its squared mean.
	noise               float64 // The standard error of latency, as a share of it.
	inFlight            float64 // The mean number of runs in flight.
	peak                int     // The most runs in flight.
}

func (r adaptiveReading) runs() float64 { return r.successes + r.failures }

// failing is the share of the runs that failed.
func (r adaptiveReading) failing() float64 { return r.failures / r.runs() }

// loadPays reports whether, of two readings, the one with more runs in flight gained more in throughput than in latency.
func (r adaptiveReading) loadPays(other adaptiveReading) bool {
	if other.successes == 0 {
		return false
	}
	load, latency := math.Log(r.inFlight/other.inFlight), math.Log(r.latency/other.latency)
	return math.Abs(load) > 0.03 && latency/load < 0.5
}

// isLike reports whether a reading is no better than an earlier one, and not much slower either.
func (r adaptiveReading) isLike(earlier adaptiveReading) bool {
	if earlier.successes == 0 {
		return false
	}
	change, chance := r.latency/earlier.latency, 1.03+2*math.Hypot(r.noise, earlier.noise)
	return change > 1/chance && change < chance*slowdownSlight && r.failing()+0.03 > earlier.failing()/1.5
}

// adaptiveMeter turns finished runs into readings. After a change of the limit it first lets one
// round trip go by, since the runs that finish meanwhile tell of the old limit or are the quick ones.
type adaptiveMeter struct {
	// These two outlast a reading. A few runs may all miss the slow mode of a bimodal handler.
	spread float64 // The variance of latency over its squared mean, averaged over recent readings.
	last   float64 // The latency of the last reading; 0 before the first.

	// When a few runs take far longer than the rest, a round trip is at least slowTrip seconds, until slowUntil.
	slowTrip  float64
	slowUntil time.Duration

	settled bool
	since   time.Duration // When the limit changed, or, once settled, when the reading began.
	tally   adaptiveTally
	streak  adaptiveTally // The latest runs, if they were all alarming.
}

// adaptiveTally sums up runs. Latencies are in seconds.
type adaptiveTally struct {
	failures float64
	busy     time.Duration // The time that all runs took, failed or not.

	// The rest is of the successful runs.
	successes, latency, inFlight float64
	peak                         int
	firstBegan                   time.Duration
	// The squared differences between successive latencies give a variance that a shift in level does not inflate.
	jumps, lastLatency float64
}

func (t *adaptiveTally) succeed(began time.Duration, seconds float64, inFlight int) {
	if t.successes == 0 {
		t.firstBegan, t.lastLatency = began, seconds
	}
	t.successes++
	t.latency += seconds
	t.inFlight += float64(inFlight)
	t.peak = max(t.peak, inFlight)
	t.jumps += (seconds - t.lastLatency) * (seconds - t.lastLatency)
	t.lastLatency = seconds
}

func (t *adaptiveTally) spread() float64 { return t.jumps * t.successes / (2 * t.latency * t.latency) }

// reset begins a reading of a limit that holds from now on.
func (m *adaptiveMeter) reset(now time.Duration) {
	m.settled, m.since, m.tally, m.streak = false, now, adaptiveTally{}, adaptiveTally{}
}

// add takes one run, and reports whether a reading is ready. A streak of runs that take over alarming seconds is
// a reading by itself, since a long queue makes a round trip long and is the worst time to wait for one.
func (m *adaptiveMeter) add(now, took time.Duration, inFlight int, failed bool, alarming float64) bool {
	if !m.settled && now-took < m.since {
		return false
	}
	m.tally.busy += took
	if failed {
		m.tally.failures++
		return false
	}
	seconds := max(took, time.Nanosecond).Seconds()
	if m.last > 0 {
		seconds = min(seconds, readingOutlier*max(m.last, adaptiveQuick))
	}
	m.tally.succeed(now-took, seconds, inFlight)
	if alarming == 0 || seconds < alarming || m.last > alarming {
		m.streak = adaptiveTally{}
		return m.ready(now)
	}
	m.streak.succeed(now-took, seconds, inFlight)
	if m.streak.successes < readingMinRuns*(1+m.spread) {
		return false
	}
	m.tally = m.streak
	return true
}

// ready reports whether the tally is enough for a reading. It also ends the wait after a change of the limit.
func (m *adaptiveMeter) ready(now time.Duration) bool {
	t := &m.tally
	spread := max(t.spread(), m.spread)
	// A round trip is how long the runs take that are in flight at any moment, which are more often the slow ones.
	roundTrip := t.latency / t.successes * (1 + spread)
	if now < m.slowUntil {
		roundTrip = max(roundTrip, m.slowTrip)
	}
	if !m.settled {
		if (now - t.firstBegan).Seconds() >= roundTrip {
			m.settled, m.since, m.tally = true, now, adaptiveTally{}
		}
		return false
	}
	elapsed := now - m.since
	if t.successes < readingMinRuns*(1+spread) || elapsed < readingMinTime {
		return false
	}
	// By Little's law, the finished runs account for the time spent in flight. If they do not, slow ones are still to come.
	accounted := t.busy.Seconds() / (elapsed.Seconds() * t.inFlight / t.successes)
	trips := elapsed.Seconds() / roundTrip
	switch {
	case math.Abs(accounted-1) > 0.1:
		return trips >= readingTripsUnsteady
	case spread/t.successes > readingPrecision*readingPrecision:
		return trips >= readingTripsNoisy
	default:
		return trips >= 1
	}
}

// take returns the reading that is ready, and begins another of the same limit.
func (m *adaptiveMeter) take(now time.Duration) adaptiveReading {
	t := m.tally
	m.since, m.tally, m.streak = now, adaptiveTally{}, adaptiveTally{}
	// A rise in spread is believed sooner than a fall.
	weight := t.successes / (t.successes + 100)
	if t.spread() > m.spread {
		weight = max(weight, 0.5)
	}
	m.spread += weight * (t.spread() - m.spread)
	m.last = t.latency / t.successes
	if t.spread() > 2 {
		m.slowTrip = m.last * (1 + t.spread())
		m.slowUntil = now + time.Duration(10*m.slowTrip*float64(time.Second))
	}
	return adaptiveReading{
		successes: t.successes, failures: t.failures, latency: m.last, noise: math.Sqrt(m.spread / t.successes),
		spread: m.spread, inFlight: t.inFlight / t.successes, peak: t.peak,
	}
}
