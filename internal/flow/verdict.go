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
	// Await means that other runs are under way or expected, whose results will tell.
	Await
	// StepAside means that other messages can run once this one has left flight.
	StepAside
	// Doubt means that other messages fail too, and nothing succeeds. More failures will open the breaker.
	Doubt
)

// Outlook is what a subscription could run besides a failing message.
type Outlook struct {
	// Running counts the messages that are with handlers. It is zero for a batch handler, whose batch would hold them up.
	Running int
	// OtherCalls says that other batches by key are in flight, which may be of the message's own partition.
	OtherCalls bool
	// Behind has the partitions that have records which have not run, or may have.
	Behind []*Partition
	// InHand says that one of those could run such a record now: it is not paused, and has fetched it.
	InHand bool
	// Lull is how long the message's partition has lately had to wait for new records.
	Lull time.Duration
	// Starting says that some partition has yet to join, or that some admitted message has yet to reach a handler.
	Starting bool
	// Beside says that other partitions can run while the message stays in flight, though Running does not count them.
	Beside bool
	// Passable says that the model can run a partition's later records while an earlier one has stepped aside.
	Passable bool
	// Batched says that the model is Batch, whose probe is always a partition's first record.
	Batched bool
	// Cramped says that it can run no more later records than it has, since they would be a whole batch ahead.
	Cramped bool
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

// overdue reports whether the message's failures are like any other, whatever the breaker's state.
func (b *breaker) overdue(h *History, now time.Duration) bool {
	return h != nil && h.partition != nil && (h.ownFault && b.open || now-h.since-h.paused >= b.config.ParkAfter)
}

// Unproven reports whether the success of another run would help to judge the message.
func (g *Gate) Unproven(h *History) bool {
	b := g.breaker
	return b != nil && h.partition != nil && !b.confirmed(h) && !b.overdue(h, g.config.Now())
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
	switch {
	case !o.Batched || s.unproven <= 1 || len(s.partitions) > 1:
		h.lullUntil = 0
	case !o.InHand: // The record that ends the lull may just miss one batch, and come last in the next.
		h.lullUntil = h.stepsAside + 1 + vainStepsAside
	}
	exhausted := len(o.Behind) == 0 || o.Cramped && h.stepsAside > 0 // No record in hand can give better proof.
	free := func(p *Partition) bool { return p != h.partition && !p.paused && !s.failingNow[p] }
	switch {
	case patient && (o.Running > s.inFlight || o.OtherCalls && s.inFlight <= 1):
		return Await
	case patient && (o.Starting || slices.ContainsFunc(o.Behind, free)):
		if o.Beside && b.ramp == 0 {
			return Await
		}
		return StepAside
	case o.Passable && h.stepsAside == 0 && slices.Contains(o.Behind, h.partition):
		return StepAside
	case b.proven(h):
		return Bad
	case s.unproven > 1 && !b.familiar(h) && (!b.outrun(h) || !exhausted):
		return Doubt
	case patient && len(o.Behind) == 0 && g.expectsTraffic(h, now, o.Lull):
		return Await
	}
	return Bad
}

// expectsTraffic reports whether another message is likely to come soon, to go by the mean time between runs so far, and by a recent lull.
func (g *Gate) expectsTraffic(h *History, now, lull time.Duration) bool {
	const gaps, lulls = 10, 3
	good := g.breaker.lastGood.Load()
	return good > 0 && now-h.since < max(gaps*((h.since-g.created)/time.Duration(good)), lulls*lull)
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
	// failingNow leaves out the partitions whose suspects have not failed since the last closing. Their next runs will tell whether the outage is over.
	failingNow map[*Partition]bool
}

func (b *breaker) suspects() suspects {
	s := suspects{partitions: map[*Partition]bool{}, failingNow: map[*Partition]bool{}}
	for h := range b.failing {
		if b.confirmed(h) {
			continue
		}
		if !b.proven(h) {
			s.unproven++
		}
		s.partitions[h.partition] = true
		if h.failedAgain > b.runsAtClosing {
			s.failingNow[h.partition] = true
		}
		if h.InFlight {
			s.inFlight++
		}
	}
	return s
}
