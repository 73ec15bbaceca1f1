package check

import (
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// checkRestarts wants a handler to stop as soon as a member would, and to bring its topics back into the group when it starts again.
// No other rule would miss such a handler, since the other members read on.
func (c *checker) checkRestarts() {
	for _, r := range c.Restarts {
		if took := r.Stopped.Sub(r.Asked); took > c.stopLimit(r.Process, r.Asked, r.Stopped) {
			c.violate(Exit, "handler %d of %v took %v to stop, from %v", r.Handler, r.Process, took.Round(time.Millisecond), r.Asked)
		}
		for topic := range c.TopicIDs {
			if c.Scenario.HandlerOf(topic) == r.Handler {
				c.checkReturnTo(topic, r)
			}
		}
	}
}

func (c *checker) checkReturnTo(topic int, r history.Restart) {
	// A static member that takes over its id gets the old assignment, whichever topics it has named so far.
	reads := func(g history.Generation) bool {
		return slices.Contains(g.Topics[r.Process], topic) ||
			slices.ContainsFunc(g.Members[r.Process], func(partition int32) bool { return workload.TopicOf(partition) == topic })
	}
	back := min(c.firstFrom(r.Started, reads), c.stopOf(r.Process))
	if wait := c.healthyTime(r.Started, back); wait > longestWait {
		c.violate(Stall, "%v stayed away from topic %d for %v after its handler started again at %v", r.Process, topic, wait.Round(time.Millisecond), r.Started)
	}
}
