package letters

import (
	"fmt"
	"slices"
	"sync"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
)

// claims keeps a queue's running actions from running an entry twice. Two replays of an entry run it once,
// but nothing in Kafka keeps a republishing from another one, or from a replay. The zero value has no claims.
type claims struct {
	mu      sync.Mutex
	running []*claim
}

type claim struct {
	entries     map[dlq.ID]*row
	republishes bool
}

// take claims the rows until release is called, or returns a Problem if they clash with a running action's.
func (c *claims) take(rows []*row, republishes bool) (release func(), _ error) {
	own := &claim{byID(rows), republishes}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range c.running {
		if n := own.clashes(other); n > 0 {
			return nil, web.Busy(fmt.Sprintf("Another action is still working on %s of these, which could then run twice. "+
				"Wait for it or stop it, under Activity, and choose again.", entries(n)))
		}
	}
	c.running = append(c.running, own)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.running = slices.DeleteFunc(c.running, func(other *claim) bool { return other == own })
	}, nil
}

// clashes counts the entries that could run under both claims.
func (c *claim) clashes(other *claim) (n int) {
	if !c.republishes && !other.republishes {
		return 0
	}
	for id := range c.entries {
		if other.entries[id] != nil {
			n++
		}
	}
	return n
}
