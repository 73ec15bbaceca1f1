package check

import (
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// indexDirectives turns each of the operator's pauses and limits into a condition for every member that it binds.
// Those are the members that have confirmed it, and those that were started after it was stored.
func (c *checker) indexDirectives() {
	c.Conditions = slices.Clone(c.Conditions)
	for _, d := range c.Directives {
		if d.Stored == 0 || d.Stored >= d.Until {
			continue
		}
		bind := func(p history.Process, since history.Time) {
			c.Conditions = append(c.Conditions, history.Condition{Kind: d.Command.Condition(), Process: p, Scope: d.Scope, Limit: d.Limit, Since: since, Until: d.Until})
		}
		for _, p := range d.Confirmed {
			bind(p, d.Stored)
		}
		for _, start := range c.Starts {
			if d.Stored <= start.At && start.At < d.Until {
				bind(start.Process, start.At.Add(-takeHold)) // A new member has nothing on its way, so the condition holds from its start.
			}
		}
		if len(d.Confirmed) == 0 {
			continue
		}
		c.report.Commands[d.Command]++
		if d.Command == history.PauseUntilResume {
			c.report.Commands[history.Resume]++
		}
	}
}

// checkLooks wants Status and List to show the pauses and limits that were in force, and only offsets that were committed.
func (c *checker) checkLooks() {
	for _, look := range c.Looks {
		c.report.Commands[look.Command]++
		c.checkShown(look, "pause", look.Paused, history.Pause)
		c.checkShown(look, "limit", look.Limited, history.Rate, history.InFlight)
		for _, place := range look.Committed {
			if !slices.ContainsFunc(c.Commits, func(k history.Commit) bool {
				return k.Partition == place.Partition && k.Offset == place.Offset && commit{Commit: k}.earliest() <= look.Returned
			}) {
				c.violate(Shown, "the %s at %v shows the commit %v, which had not been stored", look.Command, look.Asked, place)
			}
		}
	}
}

func (c *checker) checkShown(look history.Look, what string, shown bool, kinds ...history.Kind) {
	var must, may bool
	for _, d := range c.Directives {
		if slices.Contains(kinds, d.Command.Condition()) {
			must = must || d.Stored != 0 && d.Stored <= look.Asked && look.Returned <= d.Until
			may = may || d.Asked <= look.Returned && look.Asked <= d.Lifted
		}
	}
	switch {
	case must && !shown:
		c.violate(Shown, "the %s at %v shows no %s, though one was in force", look.Command, look.Asked, what)
	case shown && !may:
		c.violate(Shown, "the %s at %v shows a %s, though none was in force", look.Command, look.Asked, what)
	}
}
