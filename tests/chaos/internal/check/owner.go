package check

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// checkOwners wants a member to have stopped by the time that a partition's next owner begins.
func (c *checker) checkOwners() {
	busyUntil := map[subscription]history.Time{}
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		s := c.subscriptionOf(d)
		c.checkOwnerOf(d, busyUntil[s])
		busyUntil[s] = max(busyUntil[s], d.End)
	}
	for _, m := range c.messages {
		for _, letter := range m.letters {
			if letter.Stamp == history.ByOperator { // Such a letter does not tell who wrote it.
				continue
			}
			parking := parkingOf(m, letter)
			switch cl := c.claimOf(parking.Delivery); {
			case cl == nil:
				c.violate(Owner, "%v is outside any claim", parking)
			case letter.Parked > cl.superseded() && c.thawOf(parking.Delivery, cl) == 0:
				c.violate(Owner, "%v came after %v claimed the partition at %v", parking, cl.successor.process, cl.superseded())
			}
		}
	}
}

// checkOwnerOf takes the last end of the deliveries that the subscription began before d.
func (c *checker) checkOwnerOf(d *history.Delivery, busyUntil history.Time) {
	cl := c.claimOf(d)
	if cl == nil || d.Made > cl.released {
		c.violate(Owner, "%s is outside any claim", describe(d))
		return
	}
	if d.End <= cl.superseded() {
		return
	}
	// Under Default, messages are made and then wait for their turn. Only one can have been handed out.
	if thaw := c.thawOf(d, cl); thaw != 0 && (c.Scenario.Model != millrace.Default || busyUntil <= thaw || d.Begin <= cl.superseded()) {
		return
	}
	switch {
	case d.Begin > cl.superseded():
		c.violate(Owner, "%s began after %v claimed the partition at %v", describe(d), cl.successor.process, cl.superseded())
	case cmp.Or(d.Cancelled, never) > cl.superseded():
		c.violate(Owner, "%s was not cancelled when %v claimed the partition at %v", describe(d), cl.successor.process, cl.superseded())
	}
}

// thawOf returns the end of a freeze that came between the making of the message and the next owner, or zero.
// A frozen process makes nothing, so what it made before the thaw it made before the freeze.
func (c *checker) thawOf(d *history.Delivery, cl *claim) history.Time {
	i := slices.IndexFunc(c.upsets, func(f history.Fault) bool {
		return f.Kind == history.Freeze && f.Process == d.Process && d.Made <= f.End && f.Begin <= min(d.End, cl.superseded())
	})
	if i < 0 {
		return 0
	}
	return c.upsets[i].End
}
