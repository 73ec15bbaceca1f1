package dlq

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/retry"
)

// BatchMiddleware is Middleware for a batch handler. On a Router, Middleware acts as this by itself.
//
// It retries only the messages that a BatchError names, and parks each with its own
// error. After any other error it retries the whole batch, and then halves it
// until the culprits stand alone; so h must store nothing of a call that fails that
// way. A Transient error ends the search, and what is unfinished is nacked.
func (q *Queue) BatchMiddleware(h millrace.BatchHandlerFunc) millrace.BatchHandlerFunc {
	return func(ctx context.Context, msgs []*message.Message) error {
		if len(msgs) == 0 {
			return h(ctx, msgs)
		}
		originals := make([]*original, len(msgs))
		for i, msg := range msgs {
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
		first := members[0].delivery
		b.settle(members, results, err, true)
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
		_, err := run(h, carrier)
		switch ran, failure, last := batch.Outcome[millrace.BatchError](inner); {
		case ran:
			return mark(failure, cmp.Or(verdictAround(err), verdictAround(last))) // Middleware may mark errors too.
		case err == nil && len(msgs) > 0:
			return Transient(errors.New("middleware acked the batch without running its handler"))
		}
		return err
	}))
}

// member is a message of a batch that has failed.
type member struct {
	delivery
	index    int
	msg      *message.Message
	original *original
	cause    error // the error of the member's last failure
}

// setAside tells a Checkpoint of a later message whether this one is unfinished and left out of the call.
func (m *member) setAside(aside bool) {
	if m.own != nil {
		m.own.Aside.Store(aside)
	}
}

// bisection finds the messages that fail a batch, by retrying the batch and then its halves, and parks them.
type bisection struct {
	queue   *Queue
	ctx     context.Context
	handler millrace.BatchHandlerFunc
	nacked  millrace.BatchError
	halt    error // the failure after which nothing more is tried, or nil
}

// settle takes the result of a first call on members, and goes on until each has succeeded, is parked or is nacked.
// whole says that the call was of the whole batch, and not of a half.
func (b *bisection) settle(members []*member, results batch.Results, err error, whole bool) {
	config := b.queue.config
	pauses := retry.NewPauses(config.RetryInterval, longestRetryInterval)
	for attempts := 1; err != nil; attempts++ {
		members = b.failed(members, results, err)
		last := attempts >= config.MaxAttempts
		switch {
		case len(members) == 0:
			return
		case results.All == nil || len(members) == 1:
			members = b.judge(members, attempts, last, whole)
			if len(members) == 0 {
				return
			}
		case verdictOn(err) == transient || !b.mayGoOn(members):
			b.halt = err
			b.nack(members, err)
			return
		case last || !whole || verdictOn(err) == permanent:
			b.halve(members)
			return
		}
		members[0].pause(pauses.Next())
		if !b.mayGoOn(members) {
			b.nack(members, err)
			return
		}
		results, err = b.call(members)
	}
}

// failed returns the members that failed, each with its cause, and sets them aside.
func (b *bisection) failed(members []*member, results batch.Results, err error) (failed []*member) {
	for i, m := range members {
		m.cause = results.Of(i)
		// A member that a checkpoint has covered is done, unless the error names that member.
		if m.cause == nil || results.All != nil && m.own != nil && m.own.Counted() {
			continue
		}
		if verdictOn(m.cause) == undecided {
			m.cause = mark(m.cause, verdictAround(err))
		}
		m.setAside(true)
		failed = append(failed, m)
	}
	return failed
}

// judge parks or nacks the members whose own failures are final, and returns the others.
func (b *bisection) judge(members []*member, attempts int, last, whole bool) []*member {
	// With a deadline that has passed, a half fails whatever it holds.
	overdue := b.ctx.Err() != nil
	return slices.DeleteFunc(members, func(m *member) bool {
		failure := m.cause
		switch verdict := verdictOn(m.cause); {
		case overdue && !whole:
		case m.own != nil && m.own.Replay != nil:
			failure = b.queue.failReplay(m.delivery, m.cause)
		case verdict == transient || deliver.IsNacked(m.msg):
		case verdict == permanent || last || overdue:
			failure = b.queue.park(m.delivery, m.cause, attempts)
			m.setAside(failure != nil)
		default:
			return false
		}
		if failure != nil {
			// The messages behind a nacked one will come again, so they are not run now.
			b.nacked[m.index], b.halt = failure, failure
		}
		return true
	})
}

func (b *bisection) halve(members []*member) {
	for _, half := range [][]*member{members[:len(members)/2], members[len(members)/2:]} {
		if b.halt != nil || !b.mayGoOn(half) {
			b.nack(half, half[0].cause)
			continue
		}
		results, err := b.call(half)
		b.settle(half, results, err, false)
	}
}

func (b *bisection) call(members []*member) (batch.Results, error) {
	msgs := make([]*message.Message, len(members))
	for i, m := range members {
		msgs[i] = m.msg
		m.setAside(false)
	}
	results, err := batch.Call[millrace.BatchError](b.ctx, msgs, b.handler)
	for i, m := range members {
		if results.Of(i) != nil {
			m.original.restore(m.msg)
		}
	}
	return results, err
}

func (b *bisection) mayGoOn(members []*member) bool {
	return b.ctx.Err() == nil && !slices.ContainsFunc(members, func(m *member) bool { return m.stopping() })
}

func (b *bisection) nack(members []*member, cause error) {
	for _, m := range members {
		b.nacked[m.index] = cause
	}
}
