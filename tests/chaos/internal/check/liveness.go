package check

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	// longestWait allows for finding a new partition, rebalances in a row, and the longest back-off.
	longestWait = 15 * time.Second

	// The time from SIGTERM to the exit. docs/guarantees.md allows 15 s more while brokers do not answer.
	longestExit        = workload.DrainTimeout + 4*time.Second
	longestExitInFault = workload.DrainTimeout + 15*time.Second

	// reconnect is how long after a hard fault a member may still be without its connections.
	reconnect = 2 * time.Second
)

// checkStalls reports the longest wait in each partition, if it is too long.
func (c *checker) checkStalls() {
	published := c.publications()
	for _, end := range c.Ends {
		m, wait := c.longestWaitIn(end.Partition, published)
		if c.report.LongestWait = max(c.report.LongestWait, wait); wait > longestWait {
			c.violate(Stall, "%v waited until %v, for %v beside the faults", m.Place, c.doneAt(m), wait.Round(time.Millisecond))
		}
	}
}

// longestWaitIn counts a record's wait from when it is published and all that were written before it are settled,
// and released if held. So a backlog is no stall while it moves, also if the log has since lost its records.
func (c *checker) longestWaitIn(partition int32, published map[workload.ID]publication) (worst *message, longest time.Duration) {
	var cleared history.Time
	if len(c.Faults) > 0 { // the first waits for a new cluster to get going
		cleared = slices.MinFunc(c.Faults, byBegin).Begin
	}
	for _, m := range c.messages {
		if m.Partition != partition || c.doneAt(m) == never {
			continue
		}
		if p := published[m.ID]; p.confirmed {
			if wait := c.healthyTime(max(p.returned, cleared), c.doneAt(m)); wait > longest {
				worst, longest = m, wait
			}
		}
		cleared = max(cleared, c.doneAt(m))
		if m.succeeded != never && slices.ContainsFunc(m.letters, func(l *history.Letter) bool { return l.Held }) {
			cleared = max(cleared, c.releasedAt(m))
		}
	}
	return worst, longest
}

// doneAt returns when a record's wait was over, or never. With transactions, work counts only once it is in a commit that holds.
func (c *checker) doneAt(m *message) history.Time {
	if c.Scenario.Transactional() {
		return m.covered
	}
	return m.settled
}

// releasedAt is like doneAt, for a held record that has succeeded.
func (c *checker) releasedAt(m *message) history.Time {
	if c.Scenario.Transactional() {
		return max(m.succeeded, m.letters[0].Resolved)
	}
	return m.succeeded
}

// healthyTime is the part of a span in which no fault holds up the group.
func (c *checker) healthyTime(from, to history.Time) (healthy time.Duration) {
	for _, f := range c.upsets {
		if f.Begin >= to {
			break
		}
		healthy += max(f.Begin.Sub(from), 0)
		switch {
		case f.Kind.KillsMember(): // it lasts until the group can know of it
			from = max(from, f.End.Add(workload.SessionTimeout))
		case f.Process != 0: // the group waits no longer for one member
			from = max(from, min(f.End, f.Begin.Add(workload.RebalanceTimeout)))
		default:
			from = max(from, f.End)
		}
	}
	return healthy + max(to.Sub(from), 0)
}

// checkComebacks wants a member that a fault has put out of the group to join it again by itself.
func (c *checker) checkComebacks() {
	for _, f := range c.upsets {
		if f.Process == 0 || f.Kind.KillsMember() {
			continue
		}
		in := func(g history.Generation) bool {
			_, in := g.Members[f.Process]
			return in
		}
		back := min(c.firstFrom(f.End, in), c.stopOf(f.Process))
		if wait := c.healthyTime(f.End, back); wait > longestWait {
			c.violate(Stall, "%v stayed out of the group for %v after its %s ended at %v", f.Process, wait.Round(time.Millisecond), f.Kind, f.End)
		}
	}
}

// firstFrom returns the first time from the given one on at which the group's generation is as wanted, or never.
func (c *checker) firstFrom(from history.Time, wanted func(history.Generation) bool) history.Time {
	for i, g := range c.Generations {
		replaced := i+1 < len(c.Generations) && c.Generations[i+1].Stored <= from
		if wanted(g) && !replaced {
			return max(from, g.Stored)
		}
	}
	return never
}

// stopOf returns when the process was killed or asked to stop, or never.
func (c *checker) stopOf(p history.Process) history.Time {
	if i := slices.IndexFunc(c.Exits, func(e history.Exit) bool { return e.Process == p }); i >= 0 {
		return cmp.Or(c.Exits[i].Asked, c.Exits[i].At)
	}
	if i := slices.IndexFunc(c.upsets, func(f history.Fault) bool { return f.Process == p && f.Kind.KillsMember() }); i >= 0 {
		return c.upsets[i].Begin
	}
	return never
}

// stopLimit is how long a member or one of its handlers may take over a stop that spans the given times.
func (c *checker) stopLimit(p history.Process, asked, stopped history.Time) time.Duration {
	if c.hit(p, asked.Add(-reconnect), stopped) {
		return longestExitInFault
	}
	return longestExit
}

// checkExits wants a member to exit only when asked, and then soon and without an error.
func (c *checker) checkExits() {
	for _, exit := range c.Exits {
		switch took := exit.At.Sub(exit.Asked); {
		case exit.Asked == 0:
			c.violate(Exit, "%v exited by itself at %v: %s", exit.Process, exit.At, exit.Error)
		case took > c.stopLimit(exit.Process, exit.Asked, exit.At):
			c.violate(Exit, "%v took %v to stop, from %v", exit.Process, took.Round(time.Millisecond), exit.Asked)
		case exit.Error != "":
			c.violate(Exit, "%v stopped at %v with an error: %s", exit.Process, exit.At, exit.Error)
		}
	}
}
