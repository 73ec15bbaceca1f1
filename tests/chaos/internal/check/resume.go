package check

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	// longestResume allows for the breaker's longest wait and its ramp, and for a backlog's slow and failing messages.
	longestResume = workload.MaxWait + 3*time.Second
	// resumeCount is how much of a partition's backlog must be worked off by then. It is more than probes could do.
	resumeCount = 50
)

// checkResumptions wants a member to work off what has waited for a condition to end, in each partition that it keeps.
func (c *checker) checkResumptions() {
	published := c.publications()
	for _, condition := range c.Conditions {
		for _, end := range c.Ends {
			cl := c.claimAt(ownedPartition{condition.Process, end.Partition}, condition.Until)
			if cl == nil || !condition.Scope.Covers(end.Partition) {
				continue
			}
			cleared := c.backlogCleared(end.Partition, condition.Until, published)
			cleared = min(cleared, cl.released, cl.followed, c.stopOf(cl.process), c.upsetFrom(cl.process, condition.Until))
			if wait := c.freeTime(cl.process, condition.Until, cleared); wait > longestResume {
				c.violate(Resume, "partition %d was still behind at %v, %v after %v", end.Partition, cleared, wait.Round(time.Millisecond), condition)
			}
		}
	}
}

// backlogCleared returns when the first records that were waiting at the given time were settled.
// It stops short of one that is parked, or waits for its key's release, since those writes take the broker's time.
func (c *checker) backlogCleared(partition int32, at history.Time, published map[workload.ID]publication) (cleared history.Time) {
	count, held := 0, map[string]bool{}
	for _, m := range c.messages {
		if m.Partition == partition && c.Scenario.HoldKeys && m.Key != "" && len(m.letters) > 0 && min(m.succeeded, m.ignored) > at {
			held[m.Key] = true
		}
		if m.Partition != partition || m.gone || m.settled <= at || at < m.passBegan || m.passEnded <= at {
			continue
		}
		if len(m.letters) > 0 || held[m.Key] || count == resumeCount {
			break
		}
		if p := published[m.ID]; p.confirmed && p.returned <= at {
			cleared, count = max(cleared, min(m.settled, m.passEnded)), count+1
		}
	}
	return cleared
}

// upsetFrom returns the beginning of the first fault that may keep the process from its records at the given time or later, or never.
// A request may hang for NetTimeout after a fault.
func (c *checker) upsetFrom(p history.Process, at history.Time) history.Time {
	for _, f := range c.upsets {
		if (f.Process == 0 || f.Process == p) && f.End.Add(workload.NetTimeout) >= at {
			return f.Begin
		}
	}
	return never
}

// freeTime is the part of a span in which the process is under no condition.
func (c *checker) freeTime(p history.Process, from, to history.Time) (free time.Duration) {
	for _, condition := range slices.SortedFunc(slices.Values(c.Conditions), func(a, b history.Condition) int { return cmp.Compare(a.Since, b.Since) }) {
		if condition.Process == p && condition.Since < to {
			free, from = free+max(condition.Since.Sub(from), 0), max(from, condition.Until)
		}
	}
	return free + max(to.Sub(from), 0)
}
