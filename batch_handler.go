package millrace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
)

// BatchHandlerFunc handles a batch, in which each partition's messages are in order.
// Nil acks them all; a BatchError nacks those that have an error in it; any other error, or a
// panic, nacks all. After a nack, the messages behind it come again too: under Batch those
// of its partition, under KeyConcurrent those of its key, and under Unordered none.
//
// msgs is empty only with IdleInterval. ctx lives as a message's context does;
// with PerPartition, KeyConcurrent or Unordered, MessagePartitionFromCtx works on it.
type BatchHandlerFunc func(ctx context.Context, msgs []*message.Message) error

// BatchError says that only some messages of a batch failed, by their index. It may be
// wrapped, but joined with another error it nacks all. One that is empty, or has only nil errors, acks all; a bad index nacks all.
// Do not reorder msgs: an index would fail both the message that was there and the one that is.
type BatchError map[int]error

// Error lists the first few failures.
func (e BatchError) Error() string {
	const most = 3
	var failures []string
	failed := e.failed()
	for _, i := range failed[:min(most, len(failed))] {
		failures = append(failures, fmt.Sprintf("; message %d: %v", i, e[i]))
	}
	return fmt.Sprintf("%d of the batch failed%s", len(failed), strings.Join(failures, ""))
}

// Unwrap lets errors.Is and errors.As see the failures.
func (e BatchError) Unwrap() (errs []error) {
	for _, i := range e.failed() {
		errs = append(errs, e[i])
	}
	return errs
}

func (e BatchError) failed() []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e)), func(i int) bool { return e[i] == nil })
}

// ConsumeBatches runs h on the topic's batches. h's errors are logged, and its messages come again.
//
// Under the Batch model one call runs at a time or, with PerPartition, one per partition. Under KeyConcurrent and Unordered
// up to MaxInFlight calls run side by side, and under KeyConcurrent no key is in two of them. Other models form no batches.
//
// It returns nil once the subscription has ended as Subscribe's does (ctx has ended, the
// Subscriber is closed, or StopAtEnd is met) and h has returned. It fails only as Subscribe does.
func (s *Subscriber) ConsumeBatches(ctx context.Context, topic string, h BatchHandlerFunc) error {
	envelopes, err := batchSubscriber{s, h}.Subscribe(ctx, topic)
	if err != nil {
		return err
	}
	var handlers sync.WaitGroup
	for msg := range envelopes {
		handlers.Go(func() {
			defer msg.Nack() // ends the wait for the batch, also if h ends its goroutine; only h's results settle the messages
			if err := h.open(msg); err != nil && !errors.Is(err, deliver.ErrGivenBack) {
				fields := watermill.LogFields{"topic": topic}
				if partition, ok := MessagePartitionFromCtx(msg.Context()); ok {
					fields["kafka_partition"] = partition
				}
				s.logger.Error("The batch handler failed", err, fields)
			}
		})
	}
	handlers.Wait()
	return nil
}

// AddBatchHandler adds a handler that gets whole batches from s, which needs a model
// that ConsumeBatches takes; otherwise the Router fails to run. Middleware sees a batch as one envelope
// message, and cannot commit any of the batch: what h has not finished comes again. If
// middleware retries the envelope, h gets only the messages that have not succeeded.
func AddBatchHandler(r *message.Router, name, topic string, s *Subscriber, h BatchHandlerFunc) *message.Handler {
	return r.AddConsumerHandler(name, topic, batchSubscriber{s, h}, h.open)
}

// open runs h on the messages of the envelope that msg carries.
func (h BatchHandlerFunc) open(msg *message.Message) error {
	e := batch.EnvelopeIn(msg.Context())
	if e == nil {
		return errors.New("middleware has replaced the batch's context with one that does not derive from it")
	}
	return batch.Run[BatchError](msg.Context(), e, h)
}

// batchSubscriber is a Subscriber whose Subscribe delivers each batch as one message, in an envelope.
type batchSubscriber struct {
	*Subscriber
	handler BatchHandlerFunc
}

func (s batchSubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	switch {
	case !s.config.ConsumerModel.formsBatches():
		return nil, fmt.Errorf("invalid ConsumerModel: a batch handler needs Batch, KeyConcurrent or Unordered, not %s", s.config.ConsumerModel)
	case s.handler == nil:
		return nil, errors.New("the batch handler is nil")
	}
	return channelOf(s.subscribe(ctx, topic, receiver{whole: true}))
}
