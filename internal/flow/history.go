package flow

import "time"

// History is what is known of an unfinished message that has failed. The zero value is that of one that has not. Forget must follow.
type History struct {
	// InFlight says that the message is with a handler, or with the middleware around it.
	InFlight bool
	// Offset is that of a live record, and zero for a replay.
	Offset int64
	// Cause is that of its latest failure. Set it before Fail.
	Cause Cause
	// Err is the latest error that is known. The Gate does not use it.
	Err error

	spent, tries int // its attempts; and those of them that count towards its parking

	// The rest is kept only under a breaker.
	partition *Partition
	since     time.Duration // when it first failed
	paused    time.Duration // for how long it has been paused since
	onset
	failedAgain uint64 // the latest run that had begun when it first failed after the last closing
	streak      uint64 // the last streak that has counted it

	firstCause              Cause
	firstOnset              onset // what onset was, while it fails with another cause
	otherCause, causeIsBack bool
	ownFault                bool // it has failed as a probe, and in a way that is its own

	lastFailure uint64 // the latest run that had begun when it last spent an attempt
	refundable  int    // the attempts that it has spent since a later run succeeded
	era         uint32 // the breaker's, when it last spent one

	judged     bool
	judgedAt   time.Duration // when Judge was first asked
	stepsAside int
	// lullUntil is the number of steps aside from which its retries count again. Judge moves it on while the
	// message fails with others of its batch's partition, and no record is in hand that could prove them bad.
	lullUntil int
}

// onset is where a message's failures began.
type onset struct {
	firstRun     uint64 // the run that failed
	firstFailure uint64 // the latest run that had begun by then
}

// vainStepsAside is how often a message steps aside, with no success to follow, before its retries count again.
const vainStepsAside = 3

// Blame says what a failure tells of the dependency.
type Blame int

const (
	// Unknown is the usual failure, which may be the message's fault or the dependency's.
	Unknown Blame = iota
	// SameCall is Unknown for each message after the first, in a call that has failed as a whole. Such a call counts once.
	SameCall
	// Unsettled is the failure of a call whose messages will be tried in smaller calls. Those will tell.
	Unsettled
	// Repeated is the failure of a dead letter with the error that it was parked for. While the breaker
	// is closed, it counts only once a live message fails in the same way.
	Repeated
	// Message is a failure that is known to be the message's own.
	Message
	// Throttled is the failure of a run that has called PauseFor.
	Throttled
)

// Succeed notes that the latest run of the permit's message has succeeded. offset is that of its record.
func (g *Gate) Succeed(p Permit, offset int64) {
	g.observe(p, false)
	if g.breaker == nil {
		return
	}
	closed := g.breaker.succeed(p.run, g.runs.Load())
	p.partition.goodOffset, p.partition.goodEra = offset, g.breaker.era
	if !closed {
		return
	}
	g.recallAll()
	if g.adaptive != nil {
		g.adaptive.restart()
	}
}

// Fail notes that the latest run of a message has failed. try says that the attempt
// counts towards the message's parking. Fail reports whether the failure is excused: it then spends no attempt.
func (g *Gate) Fail(p Permit, h *History, blame Blame, try bool) (excused bool) {
	g.refund(h)
	if blame == Throttled || blame == Unknown || blame == SameCall {
		g.observe(p, true)
	}
	if blame == Throttled {
		return true
	}
	h.spent++
	if try {
		h.tries++
	}
	if g.breaker == nil || blame == Message {
		return false
	}

	b, now := g.breaker, g.config.Now()
	if b.lastGood.Load() > h.lastFailure {
		h.refundable = 0
	}
	h.refundable++
	h.lastFailure, h.era = g.runs.Load(), b.era
	h.ownFault = h.ownFault && g.IsProbe(p)
	inOutage := b.open || p.run <= b.runsAtClosing
	if g.blame(p, h, blame, now) {
		g.recallAll()
		inOutage = true
		for other := range b.failing { // A refund that waited for the message's next run could come after another outage.
			if other != h {
				g.refund(other)
			}
		}
	}
	if g.IsProbe(p) {
		b.judgeProbe(h, g.config.MaxInFlight == 0, try)
	}
	if !inOutage || b.overdue(h, now) {
		return false
	}
	h.spent--
	h.refundable--
	if try {
		h.tries--
	}
	g.refund(h)
	return true
}

// blame tells the breaker of a failure, and reports whether that has opened it.
func (g *Gate) blame(p Permit, h *History, blame Blame, now time.Duration) (opened bool) {
	b := g.breaker
	if blame == Repeated && !b.open {
		b.streak.replayCause, b.streak.replayRun = h.Cause, p.run
		return false
	}
	if blame == Unsettled {
		return false
	}
	first := h.partition == nil
	if first {
		h.partition, h.since, h.firstRun, h.firstFailure = p.partition, now, p.run, g.runs.Load()
		h.firstCause, b.failing[h] = h.Cause, struct{}{}
	}
	first = b.noteCause(h, g.runs.Load()) || first
	if p.run <= b.runsAtClosing { // The run is from the outage that has just ended.
		return false
	}
	news := first
	if h.failedAgain <= b.runsAtClosing { // The waits for a verdict begin anew.
		h.failedAgain, h.judged, h.stepsAside, h.lullUntil = g.runs.Load(), false, 0, 0
		news = news || p.partition.goodEra == b.era && h.Offset > p.partition.goodOffset
	}
	if news && b.probation > 0 {
		b.doubtFrom = g.runs.Load() // The outage may be back, so the few successes since then prove nothing.
	}
	runs := 1
	if blame == SameCall {
		runs = 0
	}
	if b.streak.allRuns == 0 {
		b.streak.since = now
	}
	b.streak.allRuns = max(1, b.streak.allRuns+runs)
	// Bad messages that fail side by side would make a streak with their retries alone.
	// A message that is only ever nacked does not step aside, so its nacks since the last success stand for that.
	vain := h.stepsAside >= vainStepsAside || h.tries == 0 && h.refundable > vainStepsAside
	if !first && b.outrun(h) && (b.proven(h) || !vain) {
		// A nack has no cause to compare, and a few nacks before the last success may have been chance. Such a message counts, though its runs do not.
		return h.Cause == 0 && h.tries == 0 && h.spent-h.refundable < b.config.Failures && b.count(h, 0, now)
	}
	// In a lull there is no intake to stop, and an open breaker would keep the partition's next healthy record from running.
	if h.stepsAside > 0 && h.stepsAside < h.lullUntil {
		return false
	}
	return b.count(h, runs, now)
}

// observe passes a finished run to the adaptive limit. A call's first message stands for the call.
func (g *Gate) observe(p Permit, failed bool) {
	if g.adaptive != nil && !p.rides && !g.IsOpen() {
		now := g.config.Now()
		g.adaptive.observe(now, now-p.began, g.whole.inFlight, failed)
	}
}

// refund gives a message back the attempts that it spent in the outage that has since opened the breaker.
func (g *Gate) refund(h *History) {
	b := g.breaker
	if b == nil || h.era == b.era {
		return
	}
	closedSince := h.era%2 == 1 && h.era+1 == b.era // It was open then, so those attempts were overdue ones.
	if !closedSince && b.goodAtOpening <= h.lastFailure {
		h.spent, h.tries = h.spent-h.refundable, max(0, h.tries-h.refundable)
	}
	h.refundable, h.era = 0, b.era
}

// Attempts returns how many attempts a message has spent, and how many of those count towards its parking.
func (g *Gate) Attempts(h *History) (spent, tries int) {
	g.refund(h)
	return h.spent, h.tries
}

// StartOver makes the attempts so far no longer count towards the message's parking. Its next failures count for the breaker, also in a lull.
func (h *History) StartOver() { h.tries, h.lullUntil = 0, 0 }

// Repeat notes that a message comes again after spent attempts, though the last of them has not failed.
func (h *History) Repeat(spent int) { h.spent = spent }

// Forget drops the History of a message that is finished, or is no longer this subscription's.
func (g *Gate) Forget(h *History) {
	if g.breaker != nil {
		delete(g.breaker.failing, h)
	}
}
