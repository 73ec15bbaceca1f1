package millrace

import (
	"context"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/msgctx"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

// activity is one claim's deliveries, from their making to their end. Only
// idle calls and manual checkpoints need it; otherwise it is nil, and costs nothing.
type activity struct {
	mu         sync.Mutex
	deliveries map[*msgctx.Context]struct{}
	quietSince time.Time
	idleCall   chan struct{} // non-nil while one runs; closed at its end
}

func newActivity() *activity {
	return &activity{deliveries: map[*msgctx.Context]struct{}{}, quietSince: time.Now()}
}

// begin waits for an idle call to end. It returns false if stop is closed first.
func (a *activity) begin(delivery *msgctx.Context, stop <-chan struct{}) bool {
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

func (a *activity) end(delivery *msgctx.Context) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if delete(a.deliveries, delivery); len(a.deliveries) == 0 {
		a.quietSince = time.Now()
	}
}

// acked returns the places of the records whose acks the claim may not have seen yet.
func (a *activity) acked() (places []source.Place) {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for delivery := range a.deliveries {
		// The ack comes first: until the message is sent, its Batch is still to be set.
		if delivery.Replay == nil && retry.Stopped(delivery.Message.Acked()) && delivery.Acked() {
			places = append(places, placeOf(delivery))
		}
	}
	return places
}

// whenIdle runs call each time that nothing has been in flight for interval, until stop is closed.
func (a *activity) whenIdle(interval time.Duration, stop <-chan struct{}, call func()) {
	for wait := interval; retry.Sleep(wait, stop); {
		a.mu.Lock()
		if wait = interval; len(a.deliveries) == 0 {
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

// callIdle runs OnIdle for a claim, with a context that lives as a message's does.
func (d *delivery) callIdle(c *claim, onIdle func(context.Context, string, int32), topic string) {
	if c.Lapsed() {
		return
	}
	ctx := &msgctx.Context{Values: d.values, Owner: &c.owner}
	defer ctx.Within(c.Lifetime())()
	var err error
	defer func() {
		if err != nil {
			c.Logger().Error("OnIdle panicked", err, nil)
		}
	}()
	defer msgctx.RecoverAs(&err)
	onIdle(ctx, topic, c.Partition())
}
