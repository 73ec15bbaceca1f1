package flow

import (
	"sync/atomic"
	"time"
)

// rampStart is the limit on what is in flight just after the breaker has closed.
const rampStart = 2

// BreakerConfig is millrace.BreakerConfig, with its defaults filled in.
type BreakerConfig struct {
	Failures                    int
	MinWait, MaxWait, ParkAfter time.Duration
	// FirstRamp, unless it is zero, is a limit from which the subscription ramps up at its start.
	FirstRamp int
}

// breaker stops intake while runs keep failing. It compares runs by their numbers, which say in what order they began.
type breaker struct {
	config BreakerConfig

	open     bool
	era      uint32 // counts the openings and closings
	inFlight int    // the permits of this era. Older ones may hang, and must hold up neither a probe nor the ramp.

	streak   streak
	lastGood atomic.Uint64 // the latest run that has succeeded

	// These hold while it is open.
	wait, nextProbe             time.Duration
	probeFailed, probeDiffered  bool  // the probe has failed, and with another cause than the outage's
	cause                       Cause // of the failure that opened it
	familiarProbes, quickProbes int

	// These describe the last opening, and the last closing.
	goodAtOpening, runsAtClosing uint64
	ramp                         int // the limit on inFlight; zero once it is over
	probation                    int // how many more successes show that the outage is over

	failing   map[*History]struct{} // the unfinished messages that have failed
	parked    []parkedBad           // the last few, oldest first
	doubtFrom uint64                // a success of this run or an earlier one proves no message bad
}

// streak is what has failed since the last success.
type streak struct {
	id             uint64
	runs, messages int    // those that count towards Failures
	lastRun        uint64 // the latest of the runs in which those messages first failed

	allRuns int           // also those of messages that are known to be bad
	since   time.Duration // when the first of allRuns failed

	// These describe the last replay whose failure was Repeated. Such replays are weak
	// evidence, since a bad message fails so too, and all of them together count as one.
	replayCause   Cause
	replayRun     uint64
	replayCounted bool
}

func newBreaker(config BreakerConfig) *breaker {
	return &breaker{config: config, ramp: config.FirstRamp, streak: streak{id: 1}, failing: map[*History]struct{}{}}
}

// IsOpen reports whether the breaker is open.
func (g *Gate) IsOpen() bool { return g.breaker != nil && g.breaker.open }

// IsRamping reports whether the breaker is closed, and still limits what is in flight.
func (g *Gate) IsRamping() bool { return g.breaker != nil && !g.breaker.open && g.breaker.ramp > 0 }

// IsProbe reports whether the permit is that of an open breaker's probe.
func (g *Gate) IsProbe(p Permit) bool { return p.probe && p.era == g.breaker.era }

// limit returns how many permits of this era there may be, or zero for any number.
func (b *breaker) limit() int {
	if b.open {
		return 1
	}
	return b.ramp
}

func (b *breaker) hasRoom() bool { return below(b.inFlight, b.limit()) }

func (b *breaker) admit(p *Permit) {
	p.era, p.probe = b.era, b.open
	b.inFlight++
}

// release starts the wait for the next probe if p was one that failed. A probe that has shown nothing is followed at once.
func (b *breaker) release(p Permit, now func() time.Duration) {
	if p.era != b.era {
		return
	}
	b.inFlight--
	if b.probeFailed {
		b.probeFailed = false
		if b.probeDiffered && b.quickProbes < mostQuickProbes { // It may be a bad message, which says nothing of the dependency.
			b.quickProbes++
			b.nextProbe = now() + min(b.config.MinWait, longestInterval)
			return
		}
		b.quickProbes = 0
		b.wait += min(b.wait, b.config.MaxWait-b.wait)
		b.nextProbe = now() + min(b.wait, longestInterval)
	}
}

// widen raises the ramp by one for an ack, which doubles it with each round trip. It ends the ramp at full.
func (b *breaker) widen(full int) {
	if b.open || b.ramp == 0 {
		return
	}
	b.ramp++
	if b.ramp >= full {
		b.ramp = 0
	}
}

// succeed notes a success, and reports whether that has closed the breaker. A run that
// began before the failing ones does not close it, since it may be from before the outage.
func (b *breaker) succeed(run, runs uint64) (closed bool) {
	b.noteGood(run)
	if b.open && run <= b.streak.lastRun {
		return false
	}
	if b.streak.allRuns > 0 {
		b.streak = streak{id: b.streak.id + 1}
	}
	if !b.open {
		b.probation = max(0, b.probation-1)
		return false
	}
	b.flip()
	b.runsAtClosing, b.ramp, b.probation = runs, rampStart, b.config.Failures
	return true
}

func (b *breaker) noteGood(run uint64) {
	for last := b.lastGood.Load(); run > last && !b.lastGood.CompareAndSwap(last, run); {
		last = b.lastGood.Load()
	}
}

// count adds a failed run of a message to the streak, and reports whether that has opened the breaker.
// runs is 1, or 0 if the run has been counted for another message.
func (b *breaker) count(h *History, runs int, now time.Duration) (opened bool) {
	s := &b.streak
	s.runs += runs
	s.lastRun = max(s.lastRun, h.firstRun)
	if h.streak != s.id {
		h.streak = s.id
		s.messages++
	}
	if !s.replayCounted && s.replayCause == h.Cause && s.replayRun > b.lastGood.Load() {
		s.replayCounted = true
		s.runs++
		s.messages++
	}
	if b.open || s.runs < b.config.Failures || s.messages < 2 {
		return false
	}
	b.flip()
	b.cause, b.familiarProbes, b.quickProbes = h.Cause, 0, 0
	b.goodAtOpening, b.wait = b.lastGood.Load(), b.config.MinWait
	b.nextProbe = now + min(b.wait, longestInterval)
	return true
}

// flip opens a closed breaker, or closes an open one.
func (b *breaker) flip() {
	b.open, b.probeFailed, b.inFlight = !b.open, false, 0
	b.era++
}

// LeastRest returns how long a nacked message must rest at least. One message cannot open the breaker,
// so while nothing else runs, this is what spares a dependency that is down.
func (g *Gate) LeastRest() time.Duration {
	const shortest, shareOfStreak = 10 * time.Millisecond, 16
	b := g.breaker
	if b == nil || b.open || b.streak.allRuns < b.config.Failures {
		return 0
	}
	return min(b.config.MaxWait, max(shortest, (g.config.Now()-b.streak.since)/shareOfStreak))
}
