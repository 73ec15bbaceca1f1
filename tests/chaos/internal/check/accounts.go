package check

import (
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// checkAccounts balances the dead-letter topic against what the handlers and the operator did.
func (c *checker) checkAccounts() {
	failedBefore := map[lane]bool{}
	for _, m := range c.messages {
		for _, d := range m.live {
			// A parking that no transaction committed is made up for if the record comes again, its log has lost it, or an operator has waived it.
			madeUp := c.abortedParking(m, d) && (m.gone || m.waived() || len(m.letters) > 0 || d != m.live[len(m.live)-1])
			if d.Outcome == history.Failed && !m.hasLetterOf(d) && !madeUp {
				c.violate(Accounts, "%s was acked without a dead letter", describe(d))
			}
		}
		for _, letter := range m.letters {
			c.checkCause(m, letter, failedBefore[keyLane(m)])
			c.checkResolution(m, letter)
			c.checkActions(letter)
		}
		for _, d := range m.replays {
			c.checkReplay(m, d)
		}
		if len(m.letters) > 0 {
			failedBefore[keyLane(m)] = true
		}
	}
}

func (c *checker) checkCause(m *message, letter *history.Letter, keyFailedBefore bool) {
	switch fate := c.Scenario.Fate(m.ID); {
	case letter.Stamp == history.ByOperator: // The rule Park wants its request.
	case letter.Held && (!c.Scenario.HoldKeys || m.Key == "" || !keyFailedBefore):
		c.violate(Accounts, "dead letter %s of %v is held behind nothing", letter.Entry, m.Place)
	case !letter.Held && fate != workload.Curable && fate != workload.Poison:
		if outage := c.outageBehind(letter); outage != nil {
			c.checkParking(letter, outage)
			return
		}
		c.violate(Accounts, "dead letter %s is of %v, which does not fail for good", letter.Entry, m.Place)
	}
}

func (c *checker) checkResolution(m *message, letter *history.Letter) {
	var backed bool
	switch letter.Resolution {
	case "":
		c.violate(Accounts, "dead letter %s of %v is still unresolved", letter.Entry, m.Place)
		return
	case history.Replayed:
		backed = slices.ContainsFunc(m.replays, func(d *history.Delivery) bool {
			return d.ReplayOf == letter.Stamp && d.Outcome == history.Done
		})
	case history.Ignored:
		backed = m.ignored != never
	case history.Copy:
		backed = m.entries() > 0 || c.copied(m)
	}
	if !backed {
		c.violate(Accounts, "dead letter %s of %v is resolved as %q, but nothing of the kind happened", letter.Entry, m.Place, letter.Resolution)
	}
}

// checkActions wants the queue's history to name the action that resolved an entry. Only a held entry needs none.
func (c *checker) checkActions(letter *history.Letter) {
	kind := map[history.Resolution]string{history.Ignored: "ignore", history.Replayed: "replay"}[letter.Resolution]
	unasked := letter.Held && letter.Resolution == history.Replayed
	if kind != "" && !unasked && !slices.Contains(letter.Actions, history.Action{Kind: kind, Outcome: "resolved"}) {
		c.violate(Accounts, "dead letter %s is resolved as %q, but the queue's history has %v", letter.Entry, letter.Resolution, letter.Actions)
	}
}

func (c *checker) checkReplay(m *message, d *history.Delivery) {
	switch i := slices.IndexFunc(m.letters, func(l *history.Letter) bool { return l.Stamp == d.ReplayOf }); {
	case i < 0:
		c.violate(Accounts, "%s is of no dead letter", describe(d))
	case !m.letters[i].Held && m.requested > d.Begin:
		c.violate(Accounts, "%s was not requested", describe(d))
	}
}
