package dlq

import (
	"cmp"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
)

// BatchMiddleware is Middleware for a batch handler. On a Router, Middleware acts as this by itself.
//
// It retries only the messages that a BatchError names, and parks each with its own
// error. After any other error it retries the whole batch, and then halves it
// until the culprits stand alone; so h must store nothing of a call that fails that
// way. A Transient error ends the search, and what is unfinished is nacked.
//
// Under KeyConcurrent, the messages behind a failed one of their key spend no attempt. They come again
// in a later call once that one has succeeded or is parked, or are held with HoldKeys.
func (q *Queue) BatchMiddleware(h millrace.BatchHandlerFunc) millrace.BatchHandlerFunc {
	return func(ctx context.Context, msgs []*message.Message) error {
		if len(msgs) == 0 {
			return h(ctx, msgs)
		}
		originals := make([]*original, len(msgs))
		for i, msg := range msgs {
			forgetReturnedFailure(deliver.ContextOf(msg.Context()), msg)
			originals[i] = keep(msg)
		}
		defer func() {
			for _, o := range originals {
				o.release()
			}
		}()
		results, err := batch.Call[millrace.BatchError](ctx, msgs, h)
		if err == nil {
			return nil
		}

		b := &bisection{queue: q, ctx: ctx, handler: h, nacked: millrace.BatchError{}}
		members := make([]*member, len(msgs))
		for i, msg := range msgs {
			if results.Of(i) != nil {
				originals[i].restore(msg)
			}
			members[i] = &member{index: i, msg: msg, original: originals[i], delivery: memberOf(ctx, msg)}
		}
		b.members = members
		first := members[0].delivery
		b.settle(members, results, err, true)
		for i, failure := range b.nacked {
			if m := members[i]; m.own != nil && m.own.Replay != nil && m.own.Replay.Failure() == nil {
				m.keepEntry(returnedFailure{failure})
			}
		}
		if len(b.nacked) > 0 {
			q.slowLoop(first, b.halt)
			return b.nacked
		}
		return nil
	}
}

// openEnvelope is Middleware for a batch on a Router. Each call goes through the inner middleware in an envelope of its own.
func (q *Queue) openEnvelope(outer *batch.Envelope, msg *message.Message, h message.HandlerFunc) error {
	return batch.Run[millrace.BatchError](msg.Context(), outer, q.BatchMiddleware(func(ctx context.Context, msgs []*message.Message) error {
		inner, carrier := batch.NewEnvelope(ctx, msgs)
		for key, value := range msg.Metadata {
			carrier.Metadata.Set(key, value)
		}
		_, err := run(nil, h, carrier)
		switch ran, failure, last := batch.Outcome[millrace.BatchError](inner); {
		case ran:
			return mark(failure, cmp.Or(verdictAround(err), verdictAround(last))) // Middleware may mark errors too.
		case err == nil && len(msgs) > 0:
			return Transient(errors.New("middleware acked the batch without running its handler"))
		}
		return err
	}))
}
