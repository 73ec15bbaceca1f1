package check

import (
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// checkOverlaps looks at what else a subscription has in flight as each delivery begins. Replays count like any other.
// A delivery whose context was cancelled does not, since its place may be given away at that moment; but see outlasts.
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
		if limit, taken := c.limit(), c.placesBeside(d, others); limit > 0 && taken >= limit {
			c.violate(Limit, "%s made %d in flight, where %d may be", describe(d), taken+1, limit)
		}
		if d.Cancelled == 0 || c.outlasts() {
			others = append(others, d)
		}
		inFlight[c.subscriptionOf(d)] = others
	}
}

// outlasts reports whether a delivery keeps its lane after its context is cancelled. A Router's
// handler can start again while such a delivery runs, but Consume and ConsumeBatches return only after it.
func (c *checker) outlasts() bool {
	return c.Scenario.Direct && c.Scenario.Model != millrace.Unordered
}

// placesBeside counts how much of the limit the others take, which are in the order of their beginnings. A batch by key takes one place.
func (c *checker) placesBeside(d *history.Delivery, others []*history.Delivery) (taken int) {
	for i, other := range others {
		shared := c.Scenario.BatchesByKey() && (sameCall(other, d) || i > 0 && sameCall(other, others[i-1]))
		if !shared && (other.Cancelled == 0 || !c.Scenario.BatchHandler) {
			taken++
		}
	}
	return taken
}

// clash reports whether two deliveries of one subscription must not run at once.
func (c *checker) clash(a, b *history.Delivery) bool {
	switch {
	case c.together(a, b):
		return false
	case c.Scenario.BatchHandler && c.Scenario.Model == millrace.Batch:
		return true
	case c.laneOf(c.messageOf(a)) != c.laneOf(c.messageOf(b)):
		return false
	}
	// Where nothing is ordered, a record's replay may run beside a repeat of it.
	ordered := c.Scenario.Model != millrace.Unordered && c.Scenario.Model != millrace.Batch
	return ordered || a.ReplayOf == b.ReplayOf
}

// limit is the most messages, or batches by key, that one subscription may have in flight; or zero if only its lanes bound that.
func (c *checker) limit() int {
	switch {
	case c.Scenario.Model == millrace.Default:
		return 1
	case c.Scenario.Model == millrace.PartitionConcurrent:
		return 0
	case c.Scenario.BatchesByKey():
		return workload.KeyCalls
	}
	return workload.Width
}
