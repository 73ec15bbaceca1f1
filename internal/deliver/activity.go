package deliver

import (
	"sync"
	"time"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/retry"
)

// activity knows one claim's deliveries, from Prepare to End. Only idle calls and manual
// checkpoints need that. Other claims have a nil activity, whose methods do nothing.
type activity struct {
	mu         sync.Mutex
	deliveries map[*Context]struct{}
	quietSince time.Time     // when the last delivery or idle call ended
	idleCall   chan struct{} // nil unless an idle call runs; closed at its end
}

func newActivity() *activity {
	return &activity{deliveries: map[*Context]struct{}{}, quietSince: time.Now()}
}

// begin adds a delivery, once no idle call runs. It returns false if stop is closed first.
func (a *activity) begin(delivery *Context, stop <-chan struct{}) bool {
	if a == nil {
		return true
	}
	for {
		a.mu.Lock()
		idleCall := a.idleCall
		if idleCall == nil {
			a.deliveries[delivery] = struct{}{}
		}
		a.mu.Unlock()
		if idleCall == nil {
			return true
		}
		select {
		case <-idleCall:
		case <-stop:
			return false
		}
	}
}

// end removes a delivery.
func (a *activity) end(delivery *Context) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.deliveries, delivery)
	if len(a.deliveries) == 0 {
		a.quietSince = time.Now()
	}
}

// acked returns the places of the records that are acked, but that the model may not have finished yet.
func (a *activity) acked() (places []claim.Place) {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for delivery := range a.deliveries {
		// IsAcked comes before ackCounts, which reads a field that may be written until the message is sent.
		if delivery.Replay == nil && IsAcked(delivery.Message) && delivery.ackCounts() && !delivery.over() {
			places = append(places, delivery.place())
		}
	}
	return places
}

// whenIdle runs call each time that there has been no delivery for interval, until stop is closed.
func (a *activity) whenIdle(interval time.Duration, stop <-chan struct{}, call func()) {
	for wait := interval; retry.Sleep(wait, stop); {
		a.mu.Lock()
		wait = interval
		if len(a.deliveries) == 0 {
			wait -= time.Since(a.quietSince)
		}
		if wait > 0 {
			a.mu.Unlock()
			continue
		}
		a.idleCall = make(chan struct{})
		a.mu.Unlock()

		call()

		a.mu.Lock()
		close(a.idleCall)
		a.idleCall, a.quietSince, wait = nil, time.Now(), interval
		a.mu.Unlock()
	}
}

// WhenIdle runs call each time that the claim has had nothing in flight for IdleInterval, until the
// claim drains. The claim's messages wait while call runs. WhenIdle needs Config.OnIdle.
func (c *Claim) WhenIdle(call func(*Claim)) {
	c.activity.whenIdle(c.subscription.config.IdleInterval, c.origin.Draining, func() { call(c) })
}

// CallOnIdle runs Config.OnIdle for the claim, with a context that lives as a message's does. It logs a panic.
func (c *Claim) CallOnIdle() {
	if c.Lapsed() {
		return
	}
	ctx := c.NewContext()
	end := ctx.Within(c.Lifetime())
	defer end()
	var err error
	defer func() {
		if err != nil {
			c.Logger().Error("OnIdle panicked", err, nil)
		}
	}()
	defer RecoverAs(&err)
	c.subscription.config.OnIdle(ctx, c.Topic(), c.Partition())
}
