package source

import (
	"time"
)

// State is a claim's, for statistics.
type State struct {
	Committed, Lag int64
	Records, Bytes int
	OldestFor      time.Duration
}

// State asks no broker.
func (c *Claim) State() State {
	c.health.update(c.health.look)
	state := State{Committed: c.committed.Load()}
	c.mu.Lock()
	defer c.mu.Unlock()
	from := state.Committed
	if from == noCommit {
		from = c.positionLocked()
	}
	state.Lag = max(0, max(c.polledEnd.Load(), c.end)-from)
	state.Bytes = max(c.heldBytes(), min(c.heldBytes()+c.backlog.bytes, c.share)) // the last fetch may reach beyond the share
	if state.Records = c.window.Len() + c.out + c.backlog.records; state.Records > 0 {
		state.OldestFor = sinceStart() - c.oldestSince
	}
	return state
}

var processStart = time.Now()

// sinceStart reads only the monotonic clock, which costs half of what time.Now does.
func sinceStart() time.Duration { return time.Since(processStart) }
