package deliver

import (
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
)

// stuckWatch logs a claim's oldest unfinished record, once, when it has been the oldest for Config.StuckAfter.
type stuckWatch struct {
	claim *Claim

	mu     sync.Mutex
	timer  *time.Timer // nil once the watch has stopped
	logged int64       // the offset that was logged last
}

func (w *stuckWatch) start(c *Claim) {
	if after := c.subscription.config.StuckAfter; after > 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.claim, w.logged, w.timer = c, -1, time.AfterFunc(after, w.look)
	}
}

func (w *stuckWatch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *stuckWatch) look() {
	const shortestWait = 10 * time.Millisecond
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	c := w.claim
	after := c.subscription.config.StuckAfter
	offset, age, attempts := c.stuckRecord()
	if age < after {
		w.timer.Reset(max(shortestWait, after-age))
		return
	}
	w.timer.Reset(max(shortestWait, after))
	if offset != w.logged {
		w.logged = offset
		c.Logger().Info("A record is stuck; its partition's commit cannot pass it", watermill.LogFields{
			"kafka_partition_offset": offset, "unfinished_for": age.Round(time.Millisecond), "failed_attempts": attempts,
		})
	}
}

// stuckRecord returns the oldest unfinished record, for how long it has been that, and
// how many attempts it has spent. Time in a pause does not count, nor a wait for the rate.
func (c *Claim) stuckRecord() (offset int64, age time.Duration, attempts int) {
	e, g := &c.entrance, &c.subscription.gate
	offset, age = c.Oldest()
	attempts, _ = c.failuresOf(offset)
	g.mu.Lock()
	defer g.mu.Unlock()
	if e.paused || c.IsDraining() || e.partition.Waits() && attempts == 0 && c.InFlight() == 0 {
		return offset, 0, attempts
	}
	return offset, min(age, g.now()-e.resumedAt), attempts
}
