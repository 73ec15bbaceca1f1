package deliver

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/flow"
	"github.com/millrace/millrace/internal/retry"
)

// This file answers the dead-letter middleware's questions to the breaker. Each Context in it must be Gated.

// HasBreaker reports whether the delivery's subscription has one.
func (c *Context) HasBreaker() bool { return c.gate().hasBreaker() }

// Overtaken reports whether the breaker has opened since the message was sent, so that it should not run.
func (c *Context) Overtaken() bool {
	g := c.gate()
	if !g.open.Load() {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.flow.IsOpen() && !g.flow.IsProbe(c.ensureRun().permit)
}

// AwaitsVerdict reports whether the message has come again after StepAside, with no outage between.
func (c *Context) AwaitsVerdict() bool {
	r := c.run.Load()
	if r == nil {
		return false
	}
	g := c.gate()
	g.mu.Lock()
	defer g.mu.Unlock()
	return r.history != nil && g.flow.SteppedAside(r.history)
}

// StepAside is GiveBack for a message that may not be parked yet. The message rests longer each time.
func (c *Context) StepAside() bool {
	g := c.gate()
	g.mu.Lock()
	defer g.mu.Unlock()
	h := c.ensureRun().history
	return h != nil && c.giveBack(g.flow.StepAside(h))
}

// Unproven reports whether the success of another run would help the breaker to judge the message, which has failed.
func (c *Context) Unproven() bool {
	g := c.gate()
	g.mu.Lock()
	defer g.mu.Unlock()
	h := c.ensureRun().history
	return h != nil && g.flow.Unproven(h)
}

// Verdict says whether the message, which has failed, may be parked.
func (c *Context) Verdict() flow.Verdict {
	g := c.gate()
	g.mu.Lock()
	defer g.unlock()
	return c.verdict()
}

func (c *Context) verdict() flow.Verdict {
	r := c.ensureRun()
	if r.released || r.history == nil {
		return flow.Bad
	}
	c.releaseAnsweredNeighbours()
	return c.gate().flow.Judge(r.history, c.outlook)
}

// outlook says what the subscription could run besides this message. The caller holds the gate's mutex.
func (c *Context) outlook() flow.Outlook {
	g := c.gate()
	o := flow.Outlook{
		Running:  -g.unsettled,
		Lull:     c.Origin.claim.Lull(),
		Starting: c.Origin.claim.OthersAreStarting(len(g.claims)),
		Passable: g.config.Flow.MaxInFlight > 0 || c.batch != nil,
		Beside:   g.config.SideBySide && (c.inWholeBatch() || c.batch == nil && onRouter(c.Message)),
	}
	for other := range g.claims {
		o.Running += other.InFlight()
		e := &other.entrance
		o.Starting = o.Starting || e.passes.Load() > int64(other.InFlight())
		// Its records have run, but only together. Just after an outage they count also while it is between two calls.
		bisects := o.Beside && c.inWholeBatch() && other != c.Origin.claim && (other.InFlight() > 0 || g.flow.IsRamping() && other.MayHoldFrom(0))
		if c.inBatchByKey() {
			bisects = other.InFlight() > 0 && (other != c.Origin.claim || other.InFlight() > len(c.batch.items))
			o.OtherCalls = o.OtherCalls || bisects
		}
		if !other.IsDraining() && (bisects || e.partition.Waits() || other.MayHoldFrom(e.ranBelow.Load())) {
			o.Behind = append(o.Behind, e.partition)
			o.InHand = o.InHand || bisects || !e.paused && (e.partition.Waits() || other.HoldsFrom(e.ranBelow.Load()))
		}
	}
	if c.batch == nil {
		return o
	}
	if c.batch.whole {
		o.Running = 0
	}
	if c.inBatchByKey() {
		return o
	}
	own := 0
	for _, item := range c.batch.items {
		if item.Origin == c.Origin {
			own++
		}
	}
	o.Batched, o.Cramped = true, own >= g.config.Flow.PartitionWidth
	return o
}

// lastNeighbourAcked returns the channel for the ack of the last other message of the batch that has none yet, or nil.
func (c *Context) lastNeighbourAcked() <-chan struct{} {
	if c.batch == nil || c.batch.whole {
		return nil
	}
	for _, item := range slices.Backward(c.batch.items) {
		if item != c && item.Gated() && !IsAcked(item.Message) && !IsNacked(item.Message) {
			return item.Message.Acked()
		}
	}
	return nil
}

// AwaitVerdict is Verdict, but waits while other runs are under way that will tell. It
// returns flow.Await only if stop is closed or ctx ends first.
func (c *Context) AwaitVerdict(ctx context.Context, stop <-chan struct{}) flow.Verdict {
	// Not all news is told: not every answer in a batch is, nor the end of the breaker's patience.
	polls := retry.NewPauses(time.Millisecond, 50*time.Millisecond)
	g := c.gate()
	for {
		acked := c.lastNeighbourAcked() // This comes before the verdict, so that no ack falls between.
		g.mu.Lock()
		verdict := c.verdict()
		if verdict == flow.Await && g.news == nil {
			g.news = make(chan struct{})
		}
		news := g.news
		g.unlock()
		if verdict != flow.Await {
			return verdict
		}
		select {
		case <-news:
		case <-acked:
		case <-time.After(polls.Next()):
		case <-stop:
			return flow.Await
		case <-ctx.Done():
			return flow.Await
		}
	}
}
