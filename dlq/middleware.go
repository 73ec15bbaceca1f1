package dlq

import (
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/retry"
)

const longestRetryInterval = time.Minute

// Middleware runs h up to MaxAttempts times, and then parks the message. It
// replaces Watermill's Retry, PoisonQueue and Recoverer, and works with any
// subscriber. Add it first, so that it sees the errors of the other middleware.
//
// Each attempt gets the context, metadata and payload as they came. A panic is a
// failure. The message is acked only once the broker has confirmed its dead
// letter. It is nacked instead if that write fails, the queue is full, the
// error is Transient, or its subscriber is stopping or losing the partition.
//
// A message that was read from the queue's own topics, also by way of other queues, is never
// parked, since it would be read again. It is nacked after a second, with an error that says so.
//
// A replay gets one attempt, and its failure updates its entry. For a handler from
// millrace.AddBatchHandler, it acts as BatchMiddleware.
func (q *Queue) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		if envelope := batch.EnvelopeOf(msg); envelope != nil {
			return nil, q.openEnvelope(envelope, msg, h)
		}
		original := keep(msg)
		defer original.release()
		produced, err := run(h, msg)
		if err == nil {
			return produced, nil
		}
		return q.recoverFrom(err, h, msg, original)
	}
}

// recoverFrom retries a message whose first attempt has failed, and parks the message if every attempt fails.
func (q *Queue) recoverFrom(err error, h message.HandlerFunc, msg *message.Message, original *original) ([]*message.Message, error) {
	original.restore(msg)
	d := deliveryOf(msg)
	if d.own != nil && d.own.Replay != nil {
		return nil, q.failReplay(d, err)
	}

	attempts, pauses := 1, retry.NewPauses(q.config.RetryInterval, longestRetryInterval)
	for ; attempts < q.config.MaxAttempts && verdictOn(err) == undecided && d.pause(pauses.Next()); attempts++ {
		var produced []*message.Message
		if produced, err = run(h, msg); err == nil {
			return produced, nil
		}
		original.restore(msg)
	}
	if verdictOn(err) == transient {
		return nil, err
	}
	failure := q.park(d, err, attempts)
	q.slowLoop(d, failure)
	if failure != nil && !errors.Is(failure, err) {
		// The handler's error is not wrapped, since the Router does not log an error that is context.Canceled.
		failure = fmt.Errorf("%w; the handler's error: %s", failure, err.Error())
	}
	return nil, failure
}

// failReplay notes the failure of a replay for its entry. It returns nil if the message is to be acked.
func (q *Queue) failReplay(d delivery, err error) error {
	if d.own.Replay.Entry != "" && d.answered(deliver.IsAcked) { // The handler's ack has resolved the entry, so the failure needs a new one.
		return q.park(d, err, 1)
	}
	d.own.Replay.Fail(err)
	d.noteFailure("replay_failed", err)
	if d.stopping() {
		return err
	}
	q.logger.Error("A replay failed; its entry stays", err, watermill.LogFields{"id": d.own.Replay.Entry})
	return nil
}

func run(h message.HandlerFunc, msg *message.Message) (_ []*message.Message, err error) {
	defer batch.Recover(&err)
	return h(msg)
}
