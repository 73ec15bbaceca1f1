package millrace

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

const (
	// jobPoll is how often a job that has ended looks at the others.
	jobPoll = 50 * time.Millisecond
	// unreadAfter is how long a channel's first message may wait before the channel counts as unread.
	unreadAfter = time.Second
)

// subscription is a Subscribe call, a Snapshot or another call that waits for a broker, as its Subscriber sees it.
type subscription struct {
	ctx     context.Context // ends when it is to stop
	cancel  context.CancelCauseFunc
	stopped chan struct{}
	job     bool // it ends by itself, and has a channel
	reader  readerState
	topic   string                        // empty for a Snapshot, and for a call
	source  atomic.Pointer[source.Source] // nil until it is open
}

// readerState tells whether anyone reads a channel.
type readerState struct {
	reads       atomic.Bool
	firstMissed atomic.Pointer[time.Time]
}

func (r *readerState) took() {
	if !r.reads.Load() {
		r.reads.Store(true)
	}
}

func (r *readerState) missed() {
	if r.firstMissed.Load() == nil {
		r.firstMissed.Store(new(time.Now()))
	}
}

func (r *readerState) absent() bool {
	since := r.firstMissed.Load()
	return !r.reads.Load() && since != nil && time.Since(*since) > unreadAfter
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
// So it waits for the subscriptions that are draining; and a job waits for the
// other jobs, but for those that nobody reads yet: their reader may be waiting for this channel to close.
func (s *Subscriber) closeTogether(sub *subscription) {
	defer sub.cancel(nil)
	s.unregister(sub)
	for sub.job && retry.Sleep(jobPoll, sub.ctx.Done()) {
		if len(s.others(func(other *subscription) bool { return other.job && !other.reader.absent() })) == 0 {
			break
		}
	}
	for _, other := range s.others(func(other *subscription) bool { return other.ctx.Err() != nil }) {
		<-other.stopped
	}
}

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
