package dlq

import (
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
)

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
// Each retry passes the flow control of a Millrace subscriber. While that holds a message back, Middleware returns an
// error which a Router does not log, and the message comes again with its attempts remembered. See millrace.BreakerConfig.
//
// A replay gets one attempt, and its failure updates its entry. For a handler from
// millrace.AddBatchHandler, it acts as BatchMiddleware.
func (q *Queue) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		if envelope := batch.EnvelopeOf(msg); envelope != nil {
			return nil, q.openEnvelope(envelope, msg, h)
		}
		own := deliver.ContextOf(msg.Context())
		forgetReturnedFailure(own, msg)
		if heldBack(own, msg) {
			return nil, deliveryOf(msg).givenBack()
		}
		original := keep(msg)
		defer original.release()
		produced, err := run(own, h, msg)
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
	attempts := 0
	for {
		known, excused := d.fail(err)
		attempts = max(attempts+1, known)
		isReplay, verdict := d.own != nil && d.own.Replay != nil, verdictOn(err)
		next := giveUp
		switch {
		case verdict == transient && !isReplay:
			return nil, err
		case excused && d.giveBack(0):
			next = givenBack
		case isReplay:
			return nil, q.failReplay(d, err)
		case verdict == undecided:
			next = q.nextStep(d, attempts)
		}
		if next == givenBack {
			return nil, d.givenBack()
		}
		if next == giveUp {
			break
		}
		var produced []*message.Message
		if produced, err = run(d.own, h, msg); err == nil {
			return produced, nil
		}
		original.restore(msg)
	}
	failure := q.park(d, err, attempts)
	q.slowLoop(d, failure)
	if failure != nil && !errors.Is(failure, err) {
		// The handler's error is not wrapped, since the Router does not log an error that is context.Canceled.
		failure = fmt.Errorf("%w; the handler's error: %s", failure, err.Error())
		d.own.NoteError(failure)
	}
	return nil, failure
}

// failReplay notes the failure of a replay for its entry. It returns nil if the message is to be acked.
func (q *Queue) failReplay(d delivery, err error) error {
	if d.own.Replay.Entry != "" && d.answered(deliver.IsAcked) { // The handler's ack has resolved the entry, so the failure needs a new one.
		return q.park(d, err, 1)
	}
	d.keepEntry(err) // It comes first: a note that is too late to count then makes stopping true.
	d.noteFailure("replay_failed", err)
	if d.stopping() {
		d.keepEntry(returnedFailure{err})
		return err
	}
	q.logger.Error("A replay failed; its entry stays", err, watermill.LogFields{"id": d.own.Replay.Entry})
	return nil
}

// givenBack returns the error for a message that is given back. If outer middleware swallows that, a replay's entry still stays.
func (d delivery) givenBack() error {
	if d.own.Replay != nil {
		d.keepEntry(returnedFailure{deliver.ErrGivenBack})
	}
	return deliver.ErrGivenBack
}

// keepEntry notes why a replay has failed, so that an ack does not resolve its entry.
func (d delivery) keepEntry(failure error) {
	if d.own.Replay.Entry == "" { // Process runs it, and waits for the handler even if the context ends.
		d.own.Replay.Fail(failure)
		return
	}
	d.own.FailReplay(failure)
}

// returnedFailure is a replay's failure that the middleware has returned as well as noted. The note
// keeps the entry if outer middleware swallows the error.
type returnedFailure struct{ error }

func (f returnedFailure) Unwrap() error { return f.error }

// forgetReturnedFailure takes such a note back when outer middleware runs the replay again, so that a success resolves its entry.
// own is the Context that the message's context derives from, or nil.
func forgetReturnedFailure(own *deliver.Context, msg *message.Message) {
	if own == nil || own.Replay == nil {
		return
	}
	if _, returned := errors.AsType[returnedFailure](own.Replay.Failure()); returned && deliveryOf(msg).own != nil {
		own.FailReplay(nil)
	}
}

// run is one attempt. own is the Context that the message's context derives from, or nil.
func run(own *deliver.Context, h message.HandlerFunc, msg *message.Message) (_ []*message.Message, err error) {
	defer batch.Recover(&err)
	return own.Run(h, msg)
}
