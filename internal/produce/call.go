package produce

import "context"

// call is an exported call in progress, which Close waits for.
type call struct {
	ctx      context.Context // ends with the caller's, at the deadline, or with the Producer's lifetime
	producer *Producer
	cohort   *cohort
	unlink   func() // frees ctx; nil if the caller's context can never end
}

// begin starts a call, which the caller must end. It starts no goroutine.
func (p *Producer) begin(ctx context.Context, deadline *Deadline) (call, error) {
	if ctx.Err() != nil {
		return call{}, whyEnded(ctx)
	}
	if !p.enter() {
		return call{}, ErrClosed
	}
	cohort := deadline.join()
	c := call{ctx: cohort.ctx, producer: p, cohort: cohort}
	if ctx.Done() != nil {
		linked, cancel := context.WithCancelCause(ctx)
		stop := context.AfterFunc(cohort.ctx, func() { cancel(context.Cause(cohort.ctx)) })
		c.ctx, c.unlink = linked, func() { stop(); cancel(nil) }
	}
	return c, nil
}

func (c call) end() {
	if c.unlink != nil {
		c.unlink()
	}
	c.cohort.running.Add(-1)
	c.producer.busy.Done()
}
