package check

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// leastStrict is the share of deliveries that must be beyond the excuse of any hard fault.
const leastStrict = 0.8

func (c *checker) indexFaults() {
	for _, f := range c.Faults {
		if !f.Missed {
			c.report.Faults[f.Kind]++
		}
		if !f.Kind.Graceful() {
			c.upsets = append(c.upsets, f)
		}
	}
	slices.SortFunc(c.upsets, byBegin)
}

func byBegin(a, b history.Fault) int { return cmp.Compare(a.Begin, b.Begin) }

// hit reports whether a hard fault was upon the process at some time in the span. A killed node hits every process.
func (c *checker) hit(p history.Process, from, to history.Time) bool {
	return slices.ContainsFunc(c.upsets, func(f history.Fault) bool {
		return f.Kind.Hard() && (f.Process == p || f.Kind.KillsNode()) && f.Begin <= to && from <= f.End
	})
}

// indexExcuses finds the claims that a hard fault may have kept from storing their work. A claim has
// recovered from a fault once it has made a message after it, and stored a commit that covers that message.
func (c *checker) indexExcuses() {
	healthy := map[*claim]history.Time{}
	for _, m := range c.messages {
		for _, d := range m.live {
			if cl := c.claimOf(d); cl != nil && d.End <= m.covered && m.covered < cl.followed {
				healthy[cl] = max(healthy[cl], d.Made)
			}
		}
	}
	for _, claims := range c.claims {
		for _, cl := range claims {
			cl.struck = c.hit(cl.process, max(cl.began, healthy[cl]), cl.released)
		}
	}
}

// checkStrictness fails a history in which faults would excuse too much.
func (c *checker) checkStrictness() {
	strict := 0
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		if cl := c.claimOf(d); cl == nil || !cl.struck || c.storedAt(d) <= cl.followed {
			strict++
		}
	}
	if c.report.Strict = float64(strict) / float64(max(len(c.Deliveries), 1)); c.report.Strict < leastStrict {
		c.violate(Vacuous, "only %d of %d deliveries have no excuse to be repeated", strict, len(c.Deliveries))
	}
}
