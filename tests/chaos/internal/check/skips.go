package check

import (
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// checkSkips wants no record to run once a commit has passed over it. As for the rule Owner, a frozen member may go on with what it had made.
func (c *checker) checkSkips() {
	for _, m := range c.messages {
		for _, d := range m.live {
			if cl := c.claimOf(d); d.Begin > m.passedOver && (cl == nil || d.Made > m.passedOver || c.thawOf(d, cl) == 0) {
				c.violate(Skip, "%s began after an operator's commit had passed over it, at %v", describe(d), m.passedOver)
			}
		}
	}
}

// checkParks wants one entry for each record that an operator has parked, and none for any other.
// Without transactions the letter is written before the commit, so each hard fault in between may leave one more.
func (c *checker) checkParks() {
	for _, m := range c.messages {
		switch e, entries := c.parkOf(m), m.operatorEntries(); {
		case e == nil && len(entries) > 0:
			c.violate(Park, "dead letter %s of %v is an operator's, but no commit has applied such a request", entries[0].Entry, m.Place)
		case e == nil:
		case len(m.letters) == 0: // A letter that a member has written will do, if keys are held.
			c.violate(Park, "%v has no dead letter, though %v applies %v", m.Place, e.commit, e.ask)
		case len(entries) > 1+c.hardFaultsIn(e.ask.At, m.passedOver):
			c.violate(Park, "%v has %d entries from %v", m.Place, len(entries), e.ask)
		}
	}
}

// parkOf returns the Park that has finished the record in its pass, or nil.
func (c *checker) parkOf(m *message) *effect {
	for _, e := range c.effects {
		if e.Stored == m.passedOver && e.ask.Command == history.Park && e.Partition == m.Partition && e.target == m.Offset {
			return e
		}
	}
	return nil
}

// operatorEntries returns the record's dead letters that a Park has made, but for those that the queue has taken for copies.
func (m *message) operatorEntries() []*history.Letter {
	return slices.DeleteFunc(slices.Clone(m.letters), func(l *history.Letter) bool {
		return l.Stamp != history.ByOperator || l.Resolution == history.Copy
	})
}

func (c *checker) hardFaultsIn(from, to history.Time) (n int) {
	for _, f := range c.upsets {
		if f.Kind.Hard() && f.Begin <= to && from <= f.End {
			n++
		}
	}
	return n
}

// parkedFromOutside reports whether the letter is of a Park that found the group without members. The operator who then writes it has no transactions.
func (c *checker) parkedFromOutside(m *message, letter *history.Letter) bool {
	e := c.parkOf(m)
	if e == nil || letter.Stamp != history.ByOperator || letter.In != (history.Transaction{}) {
		return false
	}
	return c.firstFrom(e.ask.At, func(g history.Generation) bool { return len(g.Members) == 0 }) <= letter.Parked
}
