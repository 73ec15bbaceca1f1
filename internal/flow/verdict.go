package flow

import (
	"slices"
	"time"
)

// Verdict says whether a failing message may be parked, and otherwise how to learn more.
type Verdict int

const (
	// Bad allows the parking. The message is proven bad, or nothing more can be learnt.
	Bad Verdict = iota
	// Await means that other runs are under way, whose results will tell.
	Await
	// StepAside means that other messages can run once this one has left flight.
	StepAside
	// Doubt means that other messages fail too, and nothing succeeds. More failures will open the breaker.
	Doubt
)

// Outlook is what a subscription could run besides a failing message.
type Outlook struct {
	// Running counts the messages that are with handlers. It is zero if the caller cannot wait for them.
	Running int
	// Behind has the partitions that have records which have not run, or may have.
	Behind []*Partition
	// Starting says that some partition has yet to join.
	Starting bool
	// Passable says that the model can run a partition's later records while an earlier one has stepped aside.
	Passable bool
}

// proven reports whether the message is known to be bad: a run that began after its first failure has succeeded.
func (b *breaker) proven(h *History) bool {
	return b.lastGood.Load() > max(h.firstFailure, b.doubtFrom)
}

// confirmed is proven, but asks more just after an outage, when a success may have been luck: a success since the message has failed again.
func (b *breaker) confirmed(h *History) bool {
	return b.proven(h) && (b.probation == 0 || h.failedAgain > b.runsAtClosing && b.lastGood.Load() > h.failedAgain)
}

// outrun reports whether a run has succeeded that began after the message's first failing run did. That is weaker
// than proven, since the two may have reached the dependency in the other order, just as it went down.
func (b *breaker) outrun(h *History) bool { return b.lastGood.Load() > max(h.firstRun, b.doubtFrom) }

func (b *breaker) overdue(h *History, now time.Duration) bool {
	return h != nil && h.partition != nil && now-h.since >= b.config.ParkAfter
}

// Judge says whether a message that keeps failing may be parked. It calls outlook only if that is in doubt.
func (g *Gate) Judge(h *History, outlook func() Outlook) Verdict {
	b := g.breaker
	if b == nil {
		return Bad
	}
	now := g.config.Now()
	switch {
	case b.overdue(h, now):
		return Bad
	case b.open:
		return StepAside
	case h.partition == nil || b.confirmed(h):
		return Bad
	}
	if !h.judged {
		h.judged, h.judgedAt = true, now
	}
	patient := now-h.judgedAt < b.config.MaxWait

	o, s := outlook(), b.suspects()
	free := func(p *Partition) bool { return !p.paused && !s.partitions[p] }
	switch {
	case patient && o.Running > s.inFlight:
		return Await
	case patient && (o.Starting || slices.ContainsFunc(o.Behind, free)):
		return StepAside
	case o.Passable && h.stepsAside == 0 && slices.Contains(o.Behind, h.partition):
		return StepAside
	case s.unproven < 2 || b.proven(h):
		return Bad
	case b.outrun(h) && len(o.Behind) == 0: // At the end of a backlog no better proof will come.
		return Bad
	}
	return Doubt
}

// StepAside notes that the message leaves flight for a verdict, and returns how long it should rest.
func (g *Gate) StepAside(h *History) time.Duration {
	const longestShift = 20
	h.stepsAside++
	if h.stepsAside == 1 || g.breaker == nil {
		return 0
	}
	return min(time.Millisecond<<min(h.stepsAside, longestShift), g.breaker.config.MaxWait)
}

// SteppedAside reports whether the message has left flight for a verdict, and the breaker has not opened since.
func (g *Gate) SteppedAside(h *History) bool {
	return h.stepsAside > 0 && g.breaker != nil && !g.breaker.open && h.failedAgain > g.breaker.runsAtClosing
}

// suspects sums up the failing messages that are not confirmed as bad.
type suspects struct {
	unproven, inFlight int
	partitions         map[*Partition]bool
}

func (b *breaker) suspects() suspects {
	s := suspects{partitions: map[*Partition]bool{}}
	for h := range b.failing {
		if b.confirmed(h) {
			continue
		}
		if !b.proven(h) {
			s.unproven++
		}
		s.partitions[h.partition] = true
		if h.InFlight {
			s.inFlight++
		}
	}
	return s
}
