package check

import (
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
)

// checkStalls bounds how long a record waits once it is published and all before it in its partition are
// settled, and released if held. So a backlog is no stall while it moves. It reports each partition's worst.
func (c *checker) checkStalls() {
	published := c.publications()
	var warm history.Time // the first fault, which waits for a new cluster to get going
	if len(c.Faults) > 0 {
		warm = c.Faults[0].Begin
	}
	worst, waits, cleared := map[int32]*message{}, map[int32]time.Duration{}, map[int32]history.Time{}
	for _, m := range c.messages {
		if m.settled == never {
			continue
		}
		if p := published[m.ID]; p.confirmed {
			if wait := c.healthyTime(max(p.returned, cleared[m.Partition], warm), m.settled); wait > waits[m.Partition] {
				worst[m.Partition], waits[m.Partition] = m, wait
			}
		}
		cleared[m.Partition] = max(cleared[m.Partition], m.settled)
		if m.succeeded != never && slices.ContainsFunc(m.letters, func(l *history.Letter) bool { return l.Held }) {
			cleared[m.Partition] = max(cleared[m.Partition], m.succeeded)
		}
	}
	for _, end := range c.Ends {
		m, wait := worst[end.Partition], waits[end.Partition]
		if c.report.LongestWait = max(c.report.LongestWait, wait); wait > longestWait {
			c.violate(Stall, "%v waited until %v, for %v beside the hard faults", m.Place, m.settled, wait.Round(time.Millisecond))
		}
	}
}

// healthyTime is the part of a span with no hard fault. A kill lasts until the group can know of it.
func (c *checker) healthyTime(from, to history.Time) (healthy time.Duration) {
	for _, f := range c.hard {
		if f.Begin >= to {
			break
		}
		healthy += max(f.Begin.Sub(from), 0)
		if from = max(from, f.End); f.Kind == history.Kill {
			from = max(from, f.End.Add(workload.SessionTimeout))
		}
	}
	return healthy + max(to.Sub(from), 0)
}

// checkExits wants a member to exit only when asked, and then soon and without an error.
func (c *checker) checkExits() {
	for _, exit := range c.Exits {
		limit := longestExit
		if c.zombie(exit.Process, exit.Asked, exit.At) {
			limit = longestExitInFault
		}
		switch took := exit.At.Sub(exit.Asked); {
		case exit.Asked == 0:
			c.violate(Exit, "%v exited by itself at %v: %s", exit.Process, exit.At, exit.Error)
		case took > limit:
			c.violate(Exit, "%v took %v to stop, from %v", exit.Process, took.Round(time.Millisecond), exit.Asked)
		case exit.Error != "":
			c.violate(Exit, "%v stopped at %v with an error: %s", exit.Process, exit.At, exit.Error)
		}
	}
}
