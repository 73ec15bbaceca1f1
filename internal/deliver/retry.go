package deliver

import (
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/flow"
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

// Fail tells the gate that the handler has failed the message. try says that the attempt counts towards the message's
// parking. Fail returns how many such attempts the message has spent, also in earlier deliveries, and whether this one is excused.
func (c *Context) Fail(blame flow.Blame, try bool, cause error) (tries int, excused bool) {
	g := c.gate()
	g.mu.Lock()
	defer g.unlock()
	r := c.ensureRun() // This comes before the look at the ack, so that either End finds the run or this finds the ack.
	if r.released || c.ackCounts() {
		r.failed = true
		return 0, false
	}
	c.releaseAnsweredNeighbours()
	g.lastError = cause
	c.fail(blame, try)
	if r.history != nil {
		_, tries = g.flow.Attempts(r.history)
	}
	return tries, r.excused
}

// FailCall tells the gate of a call that has failed as a whole, which counts as one run. It leaves out the messages whose
// failure the gate has heard of, and those that a checkpoint has covered. It reports whether any is excused.
func FailCall(items []*Context, blame flow.Blame, cause error) (excused bool) {
	g := items[0].gate()
	g.mu.Lock()
	defer g.unlock()
	for _, c := range items {
		if !c.Gated() || c.Counted() {
			continue
		}
		r := c.ensureRun()
		if r.released || r.failed || r.givenBack {
			continue
		}
		g.lastError = cause
		c.fail(blame, false)
		excused = excused || r.excused
		if blame == flow.Unknown {
			blame = flow.SameCall
		}
	}
	return excused
}

// Succeed tells the gate that a batch handler is done with the message, while the rest of its batch is still being tried.
func (c *Context) Succeed() {
	g := c.gate()
	if g.hasBreaker() {
		g.mu.Lock()
		defer g.unlock()
		c.releaseEarly(Acked)
	}
}

// releaseEarly is release for a message that its batch will settle later.
func (c *Context) releaseEarly(result Outcome) {
	if r := c.ensureRun(); !r.released && !c.concluded.Load() && !c.ended.Load() {
		r.unsettled = true
		c.gate().unsettled++
		c.release(result)
	}
}

// releaseAnsweredNeighbours tells the breaker of the answers in a batch that is sent message by
// message. The batch itself takes them in order, and so not before this message is answered.
func (c *Context) releaseAnsweredNeighbours() {
	if c.batch == nil || c.batch.whole || !c.gate().hasBreaker() {
		return
	}
	for _, item := range c.batch.items {
		switch {
		case item == c || !item.Gated():
		case IsAcked(item.Message):
			item.releaseEarly(Acked)
		case IsNacked(item.Message):
			item.releaseEarly(Attempt{Message: item.Message, Context: item}.UnlessCounted(Nacked))
		}
	}
}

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
	c.Passable.Store(c.batch != nil && (c.batch.whole || onRouter(c.Message)))
	return true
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
		Starting: c.Origin.claim.OthersAreStarting(len(g.claims)),
		Passable: g.config.Flow.MaxInFlight > 0 || c.batch != nil,
		Beside:   g.config.BatchPerPartition && c.batch.whole,
	}
	for other := range g.claims {
		o.Running += other.InFlight()
		e := &other.entrance
		o.Starting = o.Starting || e.passes.Load() > int64(other.InFlight())
		bisects := o.Beside && other != c.Origin.claim && other.InFlight() > 0 // Its records have run, but only together.
		if !other.IsDraining() && (bisects || e.partition.Waits() || other.MayHoldFrom(e.ranBelow.Load())) {
			o.Behind = append(o.Behind, e.partition)
		}
	}
	if c.batch == nil {
		return o
	}
	if c.batch.whole {
		o.Running = 0
	}
	own := 0
	for _, item := range c.batch.items {
		if item.Origin == c.Origin {
			own++
		}
	}
	o.Cramped = own >= g.config.Flow.PartitionWidth
	return o
}

// AwaitVerdict is Verdict, but waits while other runs are under way that will tell. It
// returns flow.Await only if stop is closed or ctx ends first.
func (c *Context) AwaitVerdict(ctx context.Context, stop <-chan struct{}) flow.Verdict {
	// Not all news is told: the answers in a batch are not, nor the end of the breaker's patience.
	polls := retry.NewPauses(time.Millisecond, 50*time.Millisecond)
	g := c.gate()
	for {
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
		case <-time.After(polls.Next()):
		case <-stop:
			return flow.Await
		case <-ctx.Done():
			return flow.Await
		}
	}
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
			c.spent.Store(int32(spent))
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
			held = held || owner.IsDraining() || g.flow.Pauses(owner.entrance.partition).Program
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
