package produce

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
)

// warnEvery is how long a call waits before the log says so, and how often the log says it at most.
const warnEvery = 10 * time.Second

// Deadline bounds calls. It is made once, so that a call does not pay for its error.
type Deadline struct {
	after time.Duration
	cause error
}

// NewDeadline takes the name of the setting that its error tells the user about.
func NewDeadline(setting string, after time.Duration) Deadline {
	return Deadline{after, fmt.Errorf("no answer within %v (%s): %w", after, setting, context.DeadlineExceeded)}
}

// call is an exported call in progress, which Close waits for.
type call struct {
	ctx      context.Context // ends with the caller's, at the deadline, or with the Producer's life
	producer *Producer
	cancel   context.CancelFunc
	unlink   func() // may be nil
	warning  *time.Timer
}

// begin starts a call, which the caller must end. It starts no goroutine.
func (p *Producer) begin(ctx context.Context, deadline Deadline) (call, error) {
	if ctx.Err() != nil {
		return call{}, whyEnded(ctx)
	}
	if !p.enter() {
		return call{}, ErrClosed
	}
	c, life := call{producer: p}, p.life.Context()
	if ctx.Done() == nil {
		ctx = life
	} else {
		linked, cancel := context.WithCancelCause(ctx)
		stop := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
		ctx, c.unlink = linked, func() { stop(); cancel(nil) }
	}
	c.ctx, c.cancel = context.WithTimeoutCause(ctx, deadline.after, deadline.cause)
	c.warning = p.silence.watch(deadline.after)
	return c, nil
}

func (c call) end() {
	c.warning.Stop()
	c.cancel()
	if c.unlink != nil {
		c.unlink()
	}
	c.producer.busy.Done()
}

// silenceLog logs that calls are waiting for the brokers.
type silenceLog struct {
	logger  watermill.LoggerAdapter
	brokers []string
	last    atomic.Pointer[time.Time]
}

// watch returns a timer that logs well before timeout, unless it is stopped.
func (s *silenceLog) watch(timeout time.Duration) *time.Timer {
	after := min(warnEvery, timeout/2)
	return time.AfterFunc(after, func() {
		last := s.last.Load()
		if (last == nil || time.Since(*last) >= warnEvery) && s.last.CompareAndSwap(last, new(time.Now())) {
			s.logger.Error("The publisher is still waiting for the brokers", fmt.Errorf("a call has taken %v", after),
				watermill.LogFields{"brokers": s.brokers, "gives_up_after": timeout})
		}
	})
}
