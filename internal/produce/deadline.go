package produce

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"golang.org/x/time/rate"
)

const (
	// warnEvery is how long a call waits before the log says so, and how often the log says it at most.
	warnEvery = 10 * time.Second
	// longestCohort bounds how late a call may end. It is never later than a hundredth of its deadline either.
	longestCohort = time.Second
)

// Deadline bounds the calls of one Producer, and logs those that wait long.
type Deadline struct {
	lifetime context.Context
	silence  *silenceLog
	after    time.Duration
	cause    error
	latest   atomic.Pointer[cohort]
}

// cohort is the calls that begin at nearly the same time. They share a
// context and its timers, so that a single Publish need not pay for its own.
type cohort struct {
	ctx     context.Context // ends at the deadline, or with the Producer's lifetime
	admits  time.Time       // the last moment at which a call may join
	running atomic.Int64
}

// NewDeadline returns a Deadline that ends a call after a duration. Its error names setting, so that the user knows what to change.
func (p *Producer) NewDeadline(setting string, after time.Duration) *Deadline {
	cause := fmt.Errorf("no answer within %v (%s): %w", after, setting, context.DeadlineExceeded)
	return &Deadline{lifetime: p.lifetime.Context(), silence: p.silence, after: after, cause: cause}
}

// join counts a call as running in the cohort that it returns.
func (d *Deadline) join() *cohort {
	c, now := d.latest.Load(), time.Now()
	if c == nil || now.After(c.admits) {
		c = d.newCohort(now.Add(min(longestCohort, d.after/100)))
		d.latest.Store(c)
	}
	c.running.Add(1)
	return c
}

func (d *Deadline) newCohort(admits time.Time) *cohort {
	ctx, cancel := context.WithCancelCause(d.lifetime)
	c := &cohort{ctx: ctx, admits: admits}
	warning := time.AfterFunc(time.Until(admits.Add(warnAfter(d.after))), func() {
		if c.running.Load() > 0 {
			d.silence.warn(d.after)
		}
	})
	end := time.AfterFunc(time.Until(admits.Add(d.after)), func() { cancel(d.cause) })
	context.AfterFunc(ctx, func() { warning.Stop(); end.Stop() })
	return c
}

func warnAfter(timeout time.Duration) time.Duration { return min(warnEvery, timeout/2) }

// silenceLog logs that calls are waiting for the brokers.
type silenceLog struct {
	logger  watermill.LoggerAdapter
	brokers []string
	spacing rate.Sometimes
}

func newSilenceLog(logger watermill.LoggerAdapter, brokers []string) *silenceLog {
	return &silenceLog{logger: logger, brokers: brokers, spacing: rate.Sometimes{Interval: warnEvery}}
}

// warn logs that a call has waited for warnAfter(timeout), unless the log has said so within warnEvery.
func (s *silenceLog) warn(timeout time.Duration) {
	s.spacing.Do(func() {
		s.logger.Error("The publisher is still waiting for the brokers", fmt.Errorf("a call has taken %v", warnAfter(timeout)),
			watermill.LogFields{"brokers": s.brokers, "gives_up_after": timeout})
	})
}
