package flow

import (
	"math"
	"time"
)

// No library fits: failsafe-go's limiter reads the wall clock, owns its semaphore and would add modules to
// every user's build, and Netflix's and Vector's are in Java and Rust. Their algorithms also move by a few
// runs at a time, or compare latency with a running average that lasting load drags upwards.

// These are multiples of the baseline's latency. Each is widened by the noise of a reading.
const (
	// Below slowdownNone the limit may double, and below slowdownSlight it grows by a tenth.
	slowdownNone   = 1.05
	slowdownSlight = 1.1
	// Above slowdownAim the limit shrinks. A short queue is wanted, since it keeps the dependency busy.
	slowdownAim = 1.15
	// Below slowdownBearable a trial leaves the baseline as it is, since the limit can still grow.
	slowdownBearable = 1.3
	// Up to slowdownWorthwhile the limit still grows while that pays in throughput. It always pays a member
	// that shares the dependency, at the others' cost, so a higher figure makes members outbid each other.
	slowdownWorthwhile = 1.35
	// Above slowdownOverload a trial begins at once.
	slowdownOverload = 1.7
)

const (
	adaptiveStart = 8
	// A limit that the dependency holds down is put on trial after this many readings.
	adaptiveTrialEvery = 100
)

// adaptive finds an in-flight limit from the latency and the failures of finished runs.
// It has no clock, and is not safe for concurrent use.
//
// The limit grows while runs do about as well as a baseline, and shrinks when they do worse. Any reading can
// improve the baseline, but it takes a trial to worsen it. A trial halves the limit until that stops helping.
// Whatever latency and failures remain then are not caused by this load, so they become the baseline.
type adaptive struct {
	ceiling int
	current float64 // Between 1 and ceiling.
	healthy float64 // The highest limit that was not an overload since the last trial. Needless cuts go back to it.
	step    float64 // The greatest share by which the limit may grow next. It is small after trouble.

	meter    adaptiveMeter
	baseline adaptiveBaseline
	previous adaptiveReading // The reading to compare the next with; zero if there is none.
	now      time.Duration   // When the last run finished.

	onTrial    bool
	untilTrial int // Readings to go. A trial is due at the first queue after that.

	excess  float64       // Recent failures beyond the tolerated share.
	alarmed bool          // Failures have cut the limit since the last reading.
	alarmAt time.Duration // When they last did.

	restarting  bool          // No run has finished since restart, so its time is not known yet.
	restartedAt time.Duration // Runs that began earlier belong to the outage.
}

func newAdaptive(ceiling int) *adaptive {
	a := &adaptive{current: adaptiveStart, step: 1}
	a.setCeiling(ceiling)
	return a
}

// limit is between 1 and the ceiling.
func (a *adaptive) limit() int { return int(math.Round(a.current)) }

// setCeiling lowers the limit at once if it must. A higher ceiling is reached by growth.
func (a *adaptive) setCeiling(n int) {
	a.ceiling = max(1, n)
	a.healthy = min(a.healthy, float64(a.ceiling))
	a.move(a.current)
}

// restart undoes the cuts of an outage that is over.
func (a *adaptive) restart() {
	a.onTrial, a.alarmed, a.restarting = false, false, true
	a.excess, a.step, a.previous = 0, 1, adaptiveReading{}
	a.move(max(a.current, a.healthy, adaptiveStart))
}

// observe takes one finished run. now is monotonic, and inFlight includes the run.
func (a *adaptive) observe(now, took time.Duration, inFlight int, failed bool) {
	a.now = now
	if a.restarting {
		a.restarting, a.restartedAt = false, now
		a.meter.reset(now)
	}
	if now-took < a.restartedAt {
		return
	}
	a.watchFailures(now-took, inFlight, failed)
	if a.meter.add(now, took, inFlight, failed, 2*slowdownOverload*a.baseline.latency) {
		a.decide(a.meter.take(now))
	}
}

// watchFailures cuts the limit without waiting for a reading, since a dependency that rejects calls
// can fail hundreds in one round trip.
func (a *adaptive) watchFailures(began time.Duration, inFlight int, failed bool) {
	if failed && a.alarmed && began < a.alarmAt {
		// Each call that the old limit let through in vain is one too many.
		a.move(a.current - 1)
		return
	}
	tolerated := a.baseline.toleratedFailing()
	if a.alarmed || a.onTrial {
		// The next reading has to measure the failures, so only a flood may interrupt it.
		tolerated = max(tolerated, 0.75)
	}
	if failed && inFlight > 1 {
		a.excess++
	}
	a.excess = max(0, a.excess-tolerated)
	if a.excess > 3+20*a.baseline.failing {
		a.alarmed, a.alarmAt = true, a.now
		a.excess, a.step, a.previous = 0, 0.01, adaptiveReading{}
		used := min(a.current, float64(inFlight))
		a.move(min(0.95*used, used-1))
	}
}

func (a *adaptive) decide(r adaptiveReading) {
	previous, alarmed := a.previous, a.alarmed
	a.previous, a.alarmed = r, false
	if r.inFlight < 2 && a.current > 2*r.inFlight {
		// Runs that hardly overlap are unloaded, and say nothing about the limit.
		a.baseline.follow(r)
		return
	}
	improved := a.baseline.refine(r, a.onTrial)
	switch {
	case a.onTrial:
		a.judge(r, previous, improved)
	case improved || alarmed && !a.baseline.explains(r):
		// A better baseline may still include a queue. If another member's trial has shortened that queue, this one joins in.
		a.beginTrial(a.used(r) / 2)
	default:
		if alarmed {
			a.baseline.learnFailures(r)
		}
		a.steer(r, previous)
	}
}

// steer moves the limit by a reading outside a trial.
func (a *adaptive) steer(r, previous adaptiveReading) {
	a.untilTrial--
	slowdown := a.baseline.slowdown(r)
	if slowdown > slowdownOverload {
		a.beginTrial(a.belowCapacity(r))
		a.previous = adaptiveReading{} // The reading may be partly of the time before the trouble.
		return
	}
	a.healthy = max(a.healthy, a.current)
	binds := r.inFlight > 0.8*a.current
	switch {
	case slowdown < slowdownNone:
		a.grow(r, 1)
	case slowdown < slowdownSlight:
		a.grow(r, 0.1)
	case binds && (a.untilTrial <= 0 || a.current < a.healthy/2):
		a.beginTrial(a.current / 2)
	case slowdown < slowdownWorthwhile && r.loadPays(previous):
		a.grow(r, 0.1)
	case slowdown < slowdownAim:
		a.grow(r, 0.05)
	case binds:
		a.step = min(a.step, 0.15)
		a.move(a.current * 0.95 * max(slowdownAim/slowdown, 0.8))
		return
	}
	// The steps start small, so that going too far again costs few calls, and soon get big, in case capacity has grown.
	a.step = min(3*a.step, 2*a.step+0.05, 1)
}

func (a *adaptive) grow(r adaptiveReading, share float64) {
	more := max(a.current*min(share, a.step), 0.3)
	// Only the part of the limit that was used has been shown to be safe.
	a.move(max(a.current, min(a.current+more, 2*float64(r.peak))))
}

func (a *adaptive) used(r adaptiveReading) float64 { return min(a.current, r.inFlight) }

// belowCapacity is a limit at which the queue that a reading shows would be gone, and at most half of what was used.
func (a *adaptive) belowCapacity(r adaptiveReading) float64 {
	return a.used(r) * min(0.5, 0.6/a.baseline.slowdown(r))
}

func (a *adaptive) beginTrial(limit float64) {
	a.onTrial = true
	a.move(limit)
}

// judge ends a trial, or cuts the limit again.
func (a *adaptive) judge(r, previous adaptiveReading, improved bool) {
	slowdown, explained, lowest := a.baseline.slowdown(r), a.baseline.explains(r), a.limit() == 1
	futile := lowest || r.isLike(previous)
	switch {
	case improved && !lowest:
		a.move(a.current / 2)
	case explained && slowdown < slowdownAim:
		a.baseline.learnFailures(r)
		a.step = 0.1
		a.endTrial(max(a.current, min(a.healthy, 1.7*a.current)))
	case futile && explained && slowdown < slowdownBearable:
		a.endTrial(a.healthy)
	case futile && (lowest || !explained || a.current < a.healthy/6):
		// One member among several must cut deep before latency shows it.
		a.baseline.worsen(r)
		a.step = 1
		a.endTrial(a.healthy)
		a.untilTrial = 0
	default:
		// The baseline may be what is wrong, and a reading takes long under a very low limit.
		a.move(max(a.belowCapacity(r), min(a.used(r)/2, 2*adaptiveStart)))
	}
}

func (a *adaptive) endTrial(limit float64) {
	a.onTrial, a.previous, a.untilTrial = false, adaptiveReading{}, adaptiveTrialEvery
	a.move(limit)
	a.healthy = a.current
}

func (a *adaptive) move(limit float64) {
	before := a.limit()
	a.current = max(1, min(limit, float64(a.ceiling)))
	if a.limit() != before || a.alarmed {
		a.meter.reset(a.now)
	}
}
