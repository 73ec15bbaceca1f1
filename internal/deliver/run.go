package deliver

import (
	"cmp"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/flow"
)

// run is what the gate knows of one delivery. A healthy message that has needed no permit has none. The gate's mutex guards it.
type run struct {
	permit  flow.Permit
	history *flow.History // nil until the message has failed
	err     error         // from NoteError

	// These describe the handler's latest run.
	throttled bool // it has called PauseFor
	failed    bool // the gate has heard of its failure
	excused   bool // that failure has spent no attempt

	givenBack bool          // the middleware's nack only takes the message out of flight
	rest      time.Duration // how long the message then rests
	released  bool          // the gate has its permit back
	unsettled bool          // it is counted in gate.unsettled

	// These are also read without the mutex.
	spent    atomic.Int32 // the attempts that the message had spent in this claim before its latest run
	passable atomic.Bool
}

// historyKey names a message through all its deliveries by one claim.
type historyKey struct {
	place claim.Place // of a live record
	entry string      // of a replay
}

func (c *Context) historyKey() historyKey {
	if c.Replay != nil {
		return historyKey{entry: c.Replay.Entry}
	}
	return historyKey{place: c.place()}
}

// Gated reports whether the delivery is of a message that has passed a subscription's gate. c may be nil.
func (c *Context) Gated() bool {
	return c != nil && c.Message != nil && c.Origin != nil && c.Origin.claim != nil
}

func (c *Context) gate() *gate { return &c.Origin.subscription.gate }

// Attempt returns the number of the message's present attempt, from 1.
func (c *Context) Attempt() int {
	attempt := 1
	if r := c.run.Load(); r != nil {
		attempt += int(r.spent.Load())
	}
	if c.Replay != nil {
		attempt += c.Replay.Attempts
	}
	return attempt
}

// Passable reports whether the message was given back, and the later ones of its batch need not come again with it.
func (c *Context) Passable() bool {
	r := c.run.Load()
	return r != nil && r.passable.Load()
}

// ensureRun returns the run of a Gated delivery. The caller holds the gate's mutex.
func (c *Context) ensureRun() *run {
	r := c.run.Load()
	if r == nil {
		r = &run{permit: c.Origin.claim.entrance.partition.Unasked(c.number)}
		c.run.Store(r)
	}
	return r
}

// ensureHistory returns the history of a Gated delivery's message. The caller holds the gate's mutex.
func (c *Context) ensureHistory() *flow.History {
	e, key := &c.Origin.claim.entrance, c.historyKey()
	if e.histories[key] == nil {
		if e.histories == nil {
			e.histories = map[historyKey]*flow.History{}
		}
		e.histories[key] = &flow.History{}
		if c.Replay == nil {
			e.histories[key].Offset = c.Record.Offset
			e.failedBelow.Store(max(e.failedBelow.Load(), c.Record.Offset+1))
		}
	}
	return e.histories[key]
}

// attach gives an attempt its pass, and what is known of its message's earlier deliveries.
func (c *Claim) attach(a *Attempt, pass Pass) {
	ctx, g := a.Context, &c.subscription.gate
	a.stop = pass.stop
	if pass.run != nil {
		ctx.run.Store(pass.run)
	} else if g.hasBreaker() {
		ctx.number = g.flow.NextRun()
	}
	if ctx.Replay == nil && ctx.Record.Offset >= c.entrance.failedBelow.Load() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if h := c.entrance.histories[ctx.historyKey()]; h != nil {
		h.InFlight = true
		ctx.ensureRun().history = h
		spent, _ := g.flow.Attempts(h)
		ctx.ensureRun().spent.Store(int32(spent))
	}
}

// forget drops the history of a message that is finished without a delivery.
func (c *Claim) forget(key historyKey) {
	g := &c.subscription.gate
	g.mu.Lock()
	defer g.unlock()
	c.forgetLocked(key)
}

func (c *Claim) forgetLocked(key historyKey) {
	if h := c.entrance.histories[key]; h != nil {
		c.subscription.gate.flow.Forget(h)
		delete(c.entrance.histories, key)
	}
}

// noteRan tells the breaker's outlook that the live record at offset has had its turn.
func (e *entrance) noteRan(offset int64) {
	if offset >= e.ranBelow.Load() {
		e.ranBelow.Store(offset + 1)
	}
}

func (c *Context) noteRan() {
	if c.Replay == nil {
		c.Origin.claim.entrance.noteRan(c.Record.Offset)
	}
}

// conclude tells the gate how a delivery has ended. It returns what that counts as, and how long the message must rest unless it is acked.
func (c *Context) conclude(result Outcome) (Outcome, time.Duration) {
	g := c.gate()
	if c.batch != nil && !c.batch.whole && g.hasBreaker() {
		c.become(concluded) // Either releaseEarly sees this, or the next line sees its run.
	}
	if c.run.Load() == nil && result != Nacked {
		switch {
		case result != Acked || !g.hasBreaker():
			return result, 0
		case g.calm.Load():
			g.flow.SucceedCalmly(c.number)
			c.noteRan()
			return result, 0
		}
	}

	g.mu.Lock()
	defer g.unlock()
	r := c.ensureRun()
	c.release(result)
	if r.unsettled {
		r.unsettled = false
		g.unsettled--
	}
	switch {
	case result != Nacked:
		return result, 0
	case r.givenBack || r.excused && c.Replay != nil: // A replay that is nacked would spend a step of its schedule.
		return Withheld, r.rest
	case r.history == nil:
		return Nacked, g.config.NackRest
	}
	r.history.StartOver()
	spent, _ := g.flow.Attempts(r.history)
	return Nacked, max(g.config.nackRest(spent), g.flow.LeastRest())
}

// release takes an answered message out of the flow.Gate, unless it has left already. The caller holds the gate's mutex.
func (c *Context) release(result Outcome) {
	g, r := c.gate(), c.ensureRun()
	if r.released {
		return
	}
	ran := true
	switch {
	case r.failed:
	case result == Acked:
		g.flow.Succeed(r.permit, c.Record.Offset)
		c.noteRan()
	case result == Nacked && !r.givenBack:
		c.fail(flow.Unknown, false, nil)
	default:
		ran = false
	}

	r.released = true
	if ran || r.history != nil && r.givenBack {
		g.flow.Release(r.permit, result == Acked)
	} else {
		g.flow.Refund(r.permit)
	}
	if r.history != nil {
		r.history.InFlight = false
		if c.Parked.Load() {
			g.flow.Parked(r.history)
		}
		if result == Acked || c.Parked.Load() {
			c.Origin.claim.forgetLocked(c.historyKey())
		}
	}
	g.tell()
}

// fail tells the gate that the handler's latest run has failed. cause is nil if it is not known. The caller holds the gate's mutex.
func (c *Context) fail(blame flow.Blame, try bool, cause error) {
	g, r := c.gate(), c.ensureRun()
	r.failed = true
	if c.Origin.claim.entrance.left {
		return
	}
	if r.throttled && blame != flow.Message {
		blame = flow.Throttled
	}
	r.history = c.ensureHistory()
	r.history.InFlight = true
	if g.config.Steered {
		r.history.Err = cmp.Or(cause, r.err)
	}
	if g.hasBreaker() {
		g.lastFailure = failure{cause, c.Record.Topic, c.Record.Partition, c.Record.Offset}
		if cause != nil && (blame == flow.Unknown || blame == flow.Repeated) {
			r.history.Cause = flow.CauseOf(cause)
		}
	}
	r.excused = g.flow.Fail(r.permit, r.history, blame, try)
	c.noteRan()
	g.tell()
}

// NoteRepeat says that a message which was acked comes again, as it does behind a nacked one in a batch. Call it after End.
func (c *Claim) NoteRepeat(a Attempt) {
	g := &c.subscription.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	a.Context.ensureHistory().Repeat(a.Context.Attempt())
}

// nackRest returns how long a message rests after it has spent that many attempts.
func (c *Config) nackRest(spent int) time.Duration {
	const jitter = 0.2
	if c.MaxNackRest == 0 {
		return c.NackRest
	}
	doubled := min(math.Ldexp(float64(c.NackRest), max(0, spent-1)), float64(c.MaxNackRest))
	rest := doubled * (1 - jitter + 2*jitter*rand.Float64())
	if rest >= float64(c.MaxNackRest) {
		return c.MaxNackRest
	}
	return time.Duration(rest)
}
