package check

import (
	"slices"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

func (c *checker) checkTrials() {
	for _, t := range c.trials {
		switch t.Kind {
		case history.Pause, history.PauseFor:
			c.checkStarts(Paused, t, 0)
		case history.Rate:
			c.checkStarts(Rate, t, 1+int(float64(t.Limit)*(t.Until.Sub(t.Since)+c.catchUp()).Seconds()))
		case history.InFlight:
			c.checkInFlight(t)
		default:
			c.checkProbes(t)
		}
	}
}

// catchUp is how much lateness a rate may make up for.
func (c *checker) catchUp() time.Duration {
	if c.Scenario.Model == millrace.Batch || c.Scenario.BatchHandler {
		return time.Second
	}
	return 50 * time.Millisecond
}

// checkStarts takes how many runs the trial may let through. Those that were let through before it come on top, until it has taken hold.
func (c *checker) checkStarts(rule Rule, t *trial, allowed int) {
	all, late := t.begunAfter(t.Since), t.begunAfter(c.heldFrom(t.Process, t.Since))
	switch {
	case len(late) > allowed:
		c.violate(rule, "%v had taken hold, and let %d calls begin where %d may: %s is one too many", t, len(late), allowed, describeCall(late[allowed]))
	case len(all) > allowed+c.width(t):
		c.violate(rule, "%v let %d calls begin, where %d may and %d can have been on their way", t, len(all), allowed, c.width(t))
	}
}

// checkInFlight counts what runs as each call begins. As for the model's own limit, a cancelled call does not count.
func (c *checker) checkInFlight(t *trial) {
	held := c.heldFrom(t.Process, t.Since)
	var running []*history.Call
	for _, call := range c.oncePerBatch(t.calls) {
		running = slices.DeleteFunc(running, func(other *history.Call) bool { return other.End <= call.Begin })
		if call.Cancelled {
			continue
		}
		if running = append(running, call); call.Begin > held && len(running) > t.Limit {
			c.violate(InFlight, "%s made %d in flight, where %v allows %d", describeCall(call), len(running), t, t.Limit)
			return
		}
	}
}
