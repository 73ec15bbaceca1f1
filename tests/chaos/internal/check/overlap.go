package check

import (
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// checkOverlaps looks at what else a subscription has in flight as each delivery begins. Replays count like
// any other. A delivery whose context was cancelled does not: its place may be given away at that moment.
func (c *checker) checkOverlaps() {
	inFlight := map[subscription][]*history.Delivery{}
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		others := slices.DeleteFunc(inFlight[c.subscriptionOf(d)], func(other *history.Delivery) bool { return other.End <= d.Begin })
		for _, other := range others {
			if c.clash(other, d) {
				c.violate(Overlap, "%s ran beside %s", describe(d), describe(other))
			}
		}
		if limit := c.limit(); limit > 0 && len(others) >= limit {
			c.violate(Limit, "%s made %d in flight, where %d may be", describe(d), len(others)+1, limit)
		}
		if d.Cancelled == 0 {
			others = append(others, d)
		}
		inFlight[c.subscriptionOf(d)] = others
	}
}

// clash reports whether two deliveries of one subscription must not run at once.
func (c *checker) clash(a, b *history.Delivery) bool {
	switch {
	case c.Scenario.BatchHandler:
		return !sameCall(a, b)
	case c.laneOf(c.messageOf(a)) != c.laneOf(c.messageOf(b)):
		return false
	}
	// Where nothing is ordered, a record's replay may run beside a repeat of it.
	ordered := c.Scenario.Model != millrace.Unordered && c.Scenario.Model != millrace.Batch
	return ordered || a.ReplayOf == b.ReplayOf
}

// limit is the most messages that one subscription may have in flight, or zero if only its lanes bound that.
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
