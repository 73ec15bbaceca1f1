package check

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

const (
	// uncommitted is how long before a fault an ack may still have lacked its commit: the
	// interval, the back-off after a commit that met a rebalance, and round trips on a busy machine.
	uncommitted = 3 * time.Second

	// heldWrite is how long the parking of a held record may take. No handler sees when it ends.
	heldWrite = 2 * time.Second

	// unaware is how long after a fault a member may go on with partitions that it has lost.
	unaware = 2 * time.Second

	// leastStrict is the share of deliveries that must be beyond the excuse of any hard fault.
	leastStrict = 0.15
)

func (c *checker) indexFaults() {
	for _, f := range c.Faults {
		if c.report.Faults[f.Kind]++; f.Kind.Hard() {
			c.hard = append(c.hard, f)
		}
	}
	slices.SortFunc(c.hard, func(a, b history.Fault) int { return cmp.Compare(a.Begin, b.Begin) })
}

// touches reports whether the fault, or its aftermath, was upon the process at some time in the span.
func touches(f history.Fault, p history.Process, from, to history.Time) bool {
	return (f.Process == p || f.Kind == history.Broker) && f.Begin <= to && from <= f.End.Add(unaware)
}

// atRisk reports whether a hard fault may have kept what the process finished at that time from being committed.
func (c *checker) atRisk(p history.Process, finished history.Time) bool {
	return slices.ContainsFunc(c.hard, func(f history.Fault) bool {
		if !touches(f, p, finished, never) {
			return false
		}
		if c.Scenario.Cooperative {
			// It works on through a rebalance, and Kafka takes no commit while that waits for a member in a fault.
			return c.healthyTime(finished, f.Begin) <= uncommitted
		}
		return f.Begin.Sub(finished) <= uncommitted
	})
}

// zombie reports whether the process may have lost its partitions without knowing, at some time
// in the span. One that is killed never has: it is dead before anyone takes over.
func (c *checker) zombie(p history.Process, from, to history.Time) bool {
	return slices.ContainsFunc(c.hard, func(f history.Fault) bool { return f.Kind != history.Kill && touches(f, p, from, to) })
}

// checkStrictness fails a history in which faults would excuse nearly anything.
func (c *checker) checkStrictness() {
	strict := 0
	for _, d := range c.Deliveries {
		if !c.atRisk(d.Process, d.End) {
			strict++
		}
	}
	if c.report.Strict = float64(strict) / float64(max(len(c.Deliveries), 1)); c.report.Strict < leastStrict {
		c.violate(Vacuous, "only %d of %d deliveries lie outside the hard faults", strict, len(c.Deliveries))
	}
}
