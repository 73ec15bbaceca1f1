package check

import (
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// ownedLane is a lane as one process sees it.
type ownedLane struct {
	process history.Process
	lane    lane
}

// checkOverlaps looks at what else is in flight as each delivery begins. Replays count like any other.
func (c *checker) checkOverlaps() {
	var inFlight []*history.Delivery
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		inFlight = slices.DeleteFunc(inFlight, func(other *history.Delivery) bool { return other.End <= d.Begin })
		own := 1
		for _, other := range inFlight {
			clash := c.clash(other, d)
			if !clash && other.Process != d.Process || c.zombie(other.Process, other.Begin, other.End) {
				continue
			}
			if other.Process == d.Process {
				own++
			}
			// A zombie may run beside the new owner, but has no excuse for running beside its own live deliveries.
			if clash && (other.Process == d.Process || !c.zombie(d.Process, d.Begin, d.Begin)) {
				c.violate(Overlap, "%s ran beside %s", describe(d), describe(other))
			}
		}
		if limit := c.limit(); limit > 0 && own > limit {
			c.violate(Limit, "%s made %d in flight, where %d may be", describe(d), own, limit)
		}
		inFlight = append(inFlight, d)
	}
}

// clash reports whether the two must not run at once.
func (c *checker) clash(a, b *history.Delivery) bool {
	switch {
	case a.Process != b.Process:
		return a.Partition == b.Partition
	case c.Scenario.BatchHandler:
		return !sameCall(a, b)
	case c.laneOf(c.at[a.Place]) != c.laneOf(c.at[b.Place]):
		return false
	}
	// Where nothing is ordered, a record's replay may run beside a repeat of it.
	ordered := c.Scenario.Model != millrace.Unordered && c.Scenario.Model != millrace.Batch
	return ordered || a.ReplayOf == b.ReplayOf
}

// limit is the most messages that one process may have in flight, or zero if only its lanes bound that.
func (c *checker) limit() int {
	switch c.Scenario.Model {
	case millrace.Default:
		return 1
	case millrace.PartitionConcurrent:
		return 0
	default:
		return workload.Width
	}
}
