// Package dlq is a dead-letter queue for Watermill that is kept in Kafka alone.
//
// [Queue.Middleware] retries a handler, and then parks the message with its key,
// headers and place. An operator can Preview what is parked, Ignore it, or
// Process it: by default, only the consumer that failed gets it again.
//
// [Queue.Causes] finds the few faults behind many errors, and [Queue.History] tells what operators have done.
// A Queue also reads the dead letters of other systems, which [ProcessOptions.ToSource] sends back; see [Entry].
package dlq

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/dlq/internal/follow"
	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/tasks"
)

var errClosed = errors.New("the dead-letter queue is closed")

// Queue is a dead-letter topic and its state. It is safe for concurrent use, and
// any number of handlers, groups and processes may share its topic.
//
// No call waits more than a minute for an answer from the brokers, or sarama's Metadata.Timeout
// if that is set; its error is then a context.DeadlineExceeded. A call that gets answers goes on
// for as long as its work takes. Parking a message takes at most 20 s, or that bound if it is shorter.
//
// A call fails if one of the topics is deleted or truncated under it. After the state topic was deleted,
// earlier entries are unresolved again and run only by Process; the Queue logs an error that says so.
type Queue struct {
	config   Config
	store    store.Config
	logger   watermill.LoggerAdapter
	tasks    *tasks.Group
	writer   *store.Writer
	follower *follow.Follower
	capacity *capacity
	close    func()

	parked, parkFailures atomic.Uint64
}

// New checks config and returns a Queue. It does not connect. A nil logger is silent.
func New(config Config, logger watermill.LoggerAdapter) (*Queue, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.setDefaults()
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	q := &Queue{config: config, logger: logger.With(watermill.LogFields{"dlq_topic": config.Topic}), tasks: tasks.NewGroup(errClosed)}
	q.store = store.Config{
		Config: statelog.Config{Brokers: config.Brokers, Sarama: config.OverwriteSaramaConfig, Logger: q.logger},
		Topic:  config.Topic, CreateTopics: !config.DoNotCreateTopics,
	}
	q.writer = store.NewWriter(q.tasks, q.store)
	q.follower = follow.New(q.tasks, q.store, q.writer, follow.Options{
		HoldKeys: config.HoldKeys, Scheduled: len(config.RetrySchedule) > 0,
		Final: func(err error) bool { return verdictOn(err) == permanent },
	})
	q.capacity = newCapacity(config.MaxPending, q.follower.Pending)
	q.close = sync.OnceFunc(func() {
		q.tasks.End()
		q.tasks.Wait()
		q.writer.Close()
		q.follower.Close()
	})
	return q, nil
}

// Close disconnects, and fails the calls in progress. It waits for no broker. Close the Router
// and the Subscribers first: from now on a failure is nacked, and the outcome of a
// replay is not stored, so it runs again. The result is always nil.
func (q *Queue) Close() error {
	q.close()
	return nil
}

// SubscriberLink makes a Queue a millrace.DeadLetters. It is not for programs to call, and may change.
func (q *Queue) SubscriberLink() replay.Link {
	if q == nil || q.tasks == nil {
		return nil
	}
	return link{q}
}

type link struct{ queue *Queue }

func (l link) Topic() string                       { return l.queue.config.Topic }
func (l link) HoldsKeys() bool                     { return l.queue.config.HoldKeys }
func (l link) Open(claim replay.Claim) replay.Feed { return l.queue.follower.Open(claim) }

func (l link) Topics() []string {
	return []string{l.Topic(), l.Topic() + store.StateSuffix}
}

func (l link) Hold(ctx context.Context) error {
	d := delivery{ctx: ctx, own: deliver.ContextOf(ctx)}
	return l.queue.park(d, errHeld, 0)
}

func (l link) Park(ctx context.Context, cause error) error {
	d := delivery{ctx: ctx, own: deliver.ContextOf(ctx)}
	if verdictOn(cause) == transient {
		return cause
	}
	return l.queue.park(d, cause, 1)
}

func (l link) ParkUnscheduled(ctx context.Context, cause error) error {
	return l.Park(ctx, Permanent(cause))
}
