package millrace

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

// jobPoll is how often a job that has ended looks at the other jobs.
const jobPoll = 50 * time.Millisecond

// subscription is a Subscribe or Consume call, a Snapshot or another call that waits for a broker, as its Subscriber sees it.
type subscription struct {
	ctx     context.Context // ends when the subscription is to stop
	cancel  context.CancelCauseFunc
	stopped chan struct{} // closed when it has stopped

	// Only a Subscribe or Consume call has these.
	topic      string
	job        bool // it has StopAtEnd, and so ends by itself
	output     *deliver.Output
	source     atomic.Pointer[source.Source] // nil until the source is open
	deliveries *deliver.Subscription         // may be read once source is set
	callers    *deliver.Callers              // nil unless the call is Consume
}

// register adds a subscription. unregister and running.Done must follow.
func (s *Subscriber) register(ctx context.Context, topic string, job bool) (*subscription, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errSubscriberClosed
	}
	sub := &subscription{stopped: make(chan struct{}), topic: topic, job: job}
	sub.ctx, sub.cancel = context.WithCancelCause(ctx)
	if topic != "" {
		sub.output = deliver.NewOutput()
	}
	s.subscriptions[sub] = struct{}{}
	s.running.Add(1)
	if job {
		s.jobs++
	}
	return sub, nil
}

// during returns a context for a call, which Close ends and waits for. A call that begins after Close still runs. done must follow.
func (s *Subscriber) during(ctx context.Context) (_ context.Context, done func()) {
	call, err := s.register(ctx, "", false)
	if err != nil {
		return ctx, func() {}
	}
	return call.ctx, func() {
		call.cancel(nil)
		s.unregister(call)
		s.running.Done()
	}
}

// unregister marks a subscription as stopped, and forgets it.
func (s *Subscriber) unregister(sub *subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(sub.stopped)
	delete(s.subscriptions, sub)
}

// closeTogether unregisters sub, and returns when its channel may close. A Router
// closes a handler's publisher as soon as that handler's channel closes, and
// handlers that still run may share the publisher.
//
// So closeTogether waits for the subscriptions that are draining, and a job also waits for the other
// jobs. It does not wait for a job that nobody reads yet, whose reader may be waiting for this channel to close.
func (s *Subscriber) closeTogether(sub *subscription) {
	defer sub.cancel(nil)
	s.unregister(sub)
	for sub.job && retry.Sleep(jobPoll, sub.ctx.Done()) {
		if len(s.others(func(other *subscription) bool { return other.job && !other.output.Unread() })) == 0 {
			break
		}
	}
	for _, other := range s.others(func(other *subscription) bool { return other.ctx.Err() != nil }) {
		<-other.stopped
	}
}

// others returns the subscriptions that match, among those that are still registered.
func (s *Subscriber) others(match func(*subscription) bool) (matches []*subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for other := range s.subscriptions {
		if match(other) {
			matches = append(matches, other)
		}
	}
	return matches
}
