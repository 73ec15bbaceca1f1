package check

import (
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

func (t *trial) refused() []*history.Call {
	return slices.DeleteFunc(slices.Clone(t.calls), func(call *history.Call) bool { return !call.Refused })
}

// checkProbes bounds the calls that an outage fails. A call of a batch handler counts once.
func (c *checker) checkProbes(t *trial) {
	refused := t.refused()
	if len(refused) == 0 {
		return
	}
	// One message alone does not open the breaker.
	alone, lasted := len(refused), t.Until.Sub(refused[0].Begin)
	if i := slices.IndexFunc(refused, func(call *history.Call) bool { return call.ID != refused[0].ID }); i >= 0 {
		alone, lasted = i, refused[i].End.Sub(refused[0].Begin)
	}
	width := c.width(t)
	switch {
	case c.Scenario.BatchesByKey():
		width = workload.KeyCalls
	case c.Scenario.BatchHandler:
		width = 1
	}
	refused = c.oncePerBatch(refused)
	c.report.Refused += len(refused)

	// A success from just before the outage may be answered after the first failures, and begin the count again.
	opening := 2 * (workload.Failures + width)
	if allowed := min(alone, loneRetries(lasted)) + opening + probes(t.Until.Sub(t.Since)); len(refused) > allowed {
		c.violate(Probes, "%v failed %d calls of handler %d, where %d may be made", t, len(refused), t.handler, allowed)
	}
}

// probes is how many an open breaker makes in that time.
func probes(span time.Duration) (n int) {
	for wait := workload.MinWait; wait <= span; wait = min(2*wait, workload.MaxWait) {
		n, span = n+1, span-wait
	}
	return n
}

// loneRetries is how often one message may fail in that time. It rests for a sixteenth of the time that it has been failing.
func loneRetries(span time.Duration) int {
	const leastSleep = workload.NackResendSleep * 4 / 5 // with the most jitter
	n := workload.Failures
	for spent := time.Duration(0); spent < span; spent += min(max(leastSleep, spent/16), workload.MaxWait) {
		n++
	}
	return n
}

// outageBehind returns the outage that failed the last call before a parking, or nil.
func (c *checker) outageBehind(letter *history.Letter) *trial {
	var last *history.Call
	for i := range c.Calls {
		call := &c.Calls[i]
		if call.ID == letter.Of.ID && call.Process == letter.Stamp.Process && call.End <= letter.Parked && (last == nil || call.End > last.End) {
			last = call
		}
	}
	i := slices.IndexFunc(c.trials, func(t *trial) bool { return t.Kind == history.Outage && slices.Contains(t.calls, last) })
	if i < 0 || !last.Refused {
		return nil
	}
	return c.trials[i]
}

// checkParking is for a healthy message that an outage has parked. That is admitted only where Millrace could not tell
// the outage from a bad message: the message was the first to fail, spent all its attempts, and nothing else could run.
func (c *checker) checkParking(letter *history.Letter, outage *trial) {
	refused := outage.refused()
	own := slices.DeleteFunc(slices.Clone(refused), func(call *history.Call) bool { return call.ID != letter.Of.ID || call.End > letter.Parked })
	first, last := own[0], own[len(own)-1]
	other := slices.IndexFunc(refused, func(call *history.Call) bool {
		// The messages of a batch handler's failed call are not yet known to fail by themselves.
		shared := c.Scenario.BatchHandler && call.Begin == first.Begin
		// With the batch's outputs every call fails as a whole, and a record behind the failing one cannot be tried without it.
		behind := c.Scenario.Emission == workload.ByBatch && call.Partition == first.Partition && call.Offset > first.Offset &&
			slices.ContainsFunc(own, func(with *history.Call) bool { return with.Begin == call.Begin })
		return call.ID != letter.Of.ID && call.End < last.Begin && !shared && !behind
	})
	switch waiting := c.couldHaveRun(first, letter.Parked); {
	case other >= 0:
		c.violate(Parked, "%v parked %v at %v, though %s had failed too", outage, letter.Of.Place, letter.Parked, describeCall(refused[other]))
	case len(own) < workload.MaxAttempts:
		c.violate(Parked, "%v parked %v at %v, after %d attempts", outage, letter.Of.Place, letter.Parked, len(own))
	case letter.Parked.Sub(first.Begin) < workload.MaxWait && waiting != nil:
		c.violate(Parked, "%v parked %v at %v, without waiting for %v to run", outage, letter.Of.Place, letter.Parked, waiting.Place)
	default:
		c.report.LoneParked++
	}
}

// couldHaveRun returns a record that the call's subscription could have run before the given time, or nil. Such a record had
// been waiting for MaxWait in a partition that the member kept, was next in its lane, had not been tried, and was not paused.
func (c *checker) couldHaveRun(call *history.Call, until history.Time) *message {
	if c.upsetFrom(call.Process, call.Begin) <= until {
		return nil
	}
	published, blocked := c.publications(), map[lane]bool{}
	for _, m := range c.messages {
		if m.settled < until || m.gone || c.handlerOf(m.Partition) != c.handlerOf(call.Partition) || blocked[c.laneOf(m)] {
			continue
		}
		blocked[c.laneOf(m)] = true
		if m.ID == call.ID || len(m.live) > 0 && m.live[0].Begin <= until {
			continue
		}
		p, cl := published[m.ID], c.claimAt(ownedPartition{call.Process, m.Partition}, call.Begin)
		if !p.confirmed || p.returned.Add(workload.MaxWait) > call.Begin || cl == nil || cl.released <= until.Add(takeHold) {
			continue
		}
		if !slices.ContainsFunc(c.Conditions, func(pause history.Condition) bool {
			return pause.Kind == history.Pause && pause.Process == call.Process && pause.Scope.Covers(m.Partition) &&
				pause.Since <= until.Add(takeHold) && call.Begin <= pause.Until.Add(takeHold)
		}) {
			return m
		}
	}
	return nil
}
