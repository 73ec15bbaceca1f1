package deliver

import "github.com/millrace/millrace/internal/flow"

// This file tells the gate of results that come before a delivery's end. Each Context whose method is called must be Gated.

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
	c.fail(blame, try, cause)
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
		c.fail(blame, false, cause)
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
	if r := c.ensureRun(); !r.released && !c.is(concluded) && !c.is(ended) {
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
