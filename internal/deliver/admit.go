package deliver

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/flow"
)

// entrance is a claim's side of its subscription's gate.
type entrance struct {
	partition *flow.Partition
	unlimited atomic.Bool // mirrors flow.Gate.Unlimited
	stop      atomic.Pointer[stopSignal]
	asking    bool // Admit was refused, and the claim may be in the gate's queue; only Admit and Withdraw use it

	passes      atomic.Int64 // those that are out; only with a breaker and MaxInFlight
	failedBelow atomic.Int64 // no live record from this offset on has a history
	ranBelow    atomic.Int64 // no live record from this offset on has run; only with a breaker

	// The gate's mutex guards these.
	histories    map[historyKey]*flow.History
	paused, left bool
	resumedAt    time.Duration // when the last pause of any owner ended
}

// stopSignal withdraws the messages that were admitted while it was the entrance's.
type stopSignal struct {
	done   <-chan struct{}
	cancel context.CancelFunc
}

// renewStop closes the present signal, and makes one that is closed at the next interruption, or when draining ends.
func (e *entrance) renewStop(draining context.Context) {
	ctx, cancel := context.WithCancel(draining)
	if old := e.stop.Swap(&stopSignal{ctx.Done(), cancel}); old != nil {
		old.cancel()
	}
}

// Pass lets a model start one message. It must go to Prepare, PrepareBehind, PrepareReplay, RunReplay or Refund.
type Pass struct {
	stop <-chan struct{}
	run  *run // nil unless the gate has given a permit
}

// Admit asks the gate whether the claim may start a message now. Every run of a handler begins here, under every model.
// After a refusal the claim is woken when it should ask again. If it then has nothing to start, it must call Withdraw.
func (c *Claim) Admit() (Pass, bool) {
	e, g := &c.entrance, &c.subscription.gate
	if c.Transacts() && c.Congested() {
		c.Withdraw()
		return Pass{}, false
	}
	stop := e.stop.Load()
	if !e.asking && e.unlimited.Load() && g.fullSpeed.Load() {
		c.countPass(1)
		return Pass{stop: stop.done}, true
	}

	g.mu.Lock()
	defer g.unlock()
	permit, ok := g.flow.Ask(e.partition.Start())
	e.asking = !ok
	if !ok {
		return Pass{}, false
	}
	c.countPass(1)
	return Pass{stop: e.stop.Load().done, run: &run{permit: permit}}, true
}

// AdmitMore asks whether one more message may go in the call that first has begun. The message takes no place under
// MaxInFlight, and may use the rate up to ahead early. A refusal wakes nothing.
func (c *Claim) AdmitMore(first Pass, ahead time.Duration) (Pass, bool) {
	pass := Pass{stop: first.stop}
	if first.run != nil {
		g := &c.subscription.gate
		g.mu.Lock()
		permit, ok := g.flow.Extend(c.entrance.partition, ahead)
		g.unlock()
		if !ok {
			return Pass{}, false
		}
		pass.run = &run{permit: permit}
	}
	c.countPass(1)
	return pass, true
}

// Stop is closed once a message that has this pass may no longer be sent.
func (p Pass) Stop() <-chan struct{} { return p.stop }

// countPass lets the breaker see the messages that have a slot and have yet to reach a handler.
func (c *Claim) countPass(n int64) {
	if config := &c.subscription.config.Flow; config.Breaker != nil && config.MaxInFlight > 0 {
		c.entrance.passes.Add(n)
	}
}

// Withdraw gives up the claim's place at the gate, if it has one, so that it holds up no other claim.
func (c *Claim) Withdraw() {
	e, g := &c.entrance, &c.subscription.gate
	if e.asking {
		e.asking = false
		g.mu.Lock()
		defer g.unlock()
		g.flow.Withdraw(e.partition.Start())
	}
}

// Refund gives back a pass that has started no message.
func (c *Claim) Refund(pass Pass) {
	c.countPass(-1)
	if pass.run != nil {
		g := &c.subscription.gate
		g.mu.Lock()
		defer g.unlock()
		g.flow.Refund(pass.run.permit)
	}
}

// BeginRun is for a model whose messages wait for a turn after Admit. It tells the breaker when the run really begins.
func (c *Claim) BeginRun(a Attempt) {
	g := &c.subscription.gate
	if !g.hasBreaker() {
		return
	}
	r := a.Context.run.Load()
	if r == nil {
		a.Context.number = g.flow.NextRun()
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.flow.Begin(&r.permit)
}

// Interrupted is closed at the next pause or opening of the breaker that concerns the claim, or when the claim drains.
func (c *Claim) Interrupted() <-chan struct{} { return c.entrance.stop.Load().done }

// Slots returns how many messages the claim's subscription may have in flight, under a model that has MaxInFlight.
func (c *Claim) Slots() int { return int(c.subscription.gate.slots.Load()) }

// Probing reports whether the breaker is open, so that whatever is admitted is a probe.
func (c *Claim) Probing() bool { return c.subscription.gate.open.Load() }

// Ramping reports whether the breaker is closed, and still limits what is in flight.
func (c *Claim) Ramping() bool { return c.subscription.gate.ramping.Load() }

// Limited reports whether a pause, a rate or a limit of its topic holds for the claim.
func (c *Claim) Limited() bool { return !c.entrance.unlimited.Load() }
