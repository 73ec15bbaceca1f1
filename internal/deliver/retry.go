package deliver

import (
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/retry"
)

// This file is for middleware that runs a handler again within one delivery. Each Context in it must be Gated.

// ErrGivenBack is what such middleware returns after GiveBack. It is a context.Canceled, which a Router does not log.
var ErrGivenBack error = givenBackError{}

type givenBackError struct{}

func (givenBackError) Error() string {
	return "flow control holds the message back, so it will come again"
}

func (givenBackError) Is(target error) bool { return errors.Is(target, context.Canceled) }

// GiveBack makes the nack that must follow take the message out of flight, to rest and then pass the gate again. Its attempts
// are remembered. GiveBack returns false if the message would not come again, since it is acked or a checkpoint has covered it.
func (c *Context) GiveBack(rest time.Duration) bool {
	g := c.gate()
	g.mu.Lock()
	defer g.mu.Unlock()
	return c.giveBack(rest)
}

func (c *Context) giveBack(rest time.Duration) bool {
	r := c.ensureRun()
	if c.ackCounts() || c.Counted() {
		return false
	}
	if c.gate().flow.IsOpen() {
		rest = 0 // The breaker sets the pace.
	}
	r.givenBack, r.rest = true, rest
	// Where the later messages have not waited for this one, a retry in place would not have repeated them either.
	r.passable.Store(c.batch != nil && (c.batch.whole || onRouter(c.Message)))
	return true
}

// closed is a channel that is always closed.
var closed = func() chan struct{} {
	ch := make(chan struct{})
	close(ch)
	return ch
}()

// RetryStop returns a channel that is closed once the message may not run again in this delivery: for a pause, the breaker or a drain.
func (c *Context) RetryStop() <-chan struct{} {
	g := c.gate()
	g.mu.Lock()
	defer g.mu.Unlock()
	if !c.mayRetry() {
		return closed
	}
	return c.Origin.claim.Interrupted()
}

func (c *Context) mayRetry() bool {
	r := c.ensureRun()
	return c.gate().flow.MayRetry(c.Origin.claim.entrance.partition, r.permit, r.history)
}

// Rerun waits until the rate lets the messages run again, and notes that they do. It
// returns false if a pause, the breaker, a drain or the end of ctx comes first.
func Rerun(ctx context.Context, items ...*Context) bool {
	byClaim := map[*Claim][]*Context{}
	for _, c := range items {
		byClaim[c.Origin.claim] = append(byClaim[c.Origin.claim], c)
	}
	for owner, own := range byClaim {
		if !owner.awaitRate(ctx, len(own), own[0].RetryStop()) {
			return false
		}
	}

	g := items[0].gate()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range items {
		if !c.mayRetry() {
			return false
		}
	}
	for _, c := range items {
		r := c.ensureRun()
		g.flow.Begin(&r.permit)
		r.throttled, r.failed, r.excused = false, false, false
		if r.history != nil {
			spent, _ := g.flow.Attempts(r.history)
			r.spent.Store(int32(spent))
		}
	}
	return true
}

// SitOutPause waits until a handler's pause is over, and reports whether the messages may then run again.
// It returns false at once for any other pause, for the breaker, for a drain and at the end of ctx.
func SitOutPause(ctx context.Context, items ...*Context) bool {
	g := items[0].gate()
	for ctx.Err() == nil {
		g.mu.Lock()
		g.flow.Serve()
		left, stop := g.flow.PausedUntil()-g.now(), items[0].Origin.claim.Interrupted()
		over, held := !g.flow.PausedByHandler(), g.flow.IsOpen()
		for _, c := range items {
			owner := c.Origin.claim
			held = held || owner.IsDraining() || g.flow.Pauses(owner.entrance.partition).Explicit
		}
		g.unlock()
		if held || over {
			return !held
		}
		select {
		case <-time.After(min(left, longestSit)):
		case <-stop:
		case <-ctx.Done():
		}
	}
	return false
}

// longestSit is how soon SitOutPause notices the drain or the pause of a partition other than its first message's.
const longestSit = 50 * time.Millisecond

// awaitRate waits in the gate's queue until n of the claim's messages may run again.
func (c *Claim) awaitRate(ctx context.Context, n int, stop <-chan struct{}) bool {
	g, wake := &c.subscription.gate, make(chan struct{}, 1)
	request := c.entrance.partition.Retry(n, func() { retry.Signal(wake) })
	g.mu.Lock()
	defer g.unlock()
	defer g.flow.Withdraw(request)
	for !retry.Stopped(stop) && ctx.Err() == nil {
		if _, ok := g.flow.Ask(request); ok {
			return true
		}
		g.unlock()
		select {
		case <-wake:
		case <-stop:
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
	return false
}
