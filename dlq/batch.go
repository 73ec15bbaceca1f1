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

		s := &salvage{queue: q, ctx: ctx, handler: h, nacked: millrace.BatchError{}}
		members := make([]*member, len(msgs))
		for i, msg := range msgs {
			if results.Of(i) != nil {
				originals[i].restore(msg)
			}
			members[i] = &member{index: i, msg: msg, original: originals[i], delivery: memberOf(ctx, msg)}
		}
		first := members[0].delivery
		if s.settle(members, results, err, true); len(s.nacked) > 0 {
			q.slowLoop(first, s.halt)
			return s.nacked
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
			return mark(failure, cmp.Or(verdictAround(err), verdictAround(last))) // middleware may mark errors too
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
	cause    error // of its last failure
}

// setAside tells a Checkpoint of a later message whether this one is unfinished and left out of the call.
func (m *member) setAside(aside bool) {
	if m.own != nil {
		m.own.Aside.Store(aside)
	}
}

// salvage finds and parks the culprits of one batch.
type salvage struct {
	queue   *Queue
	ctx     context.Context
	handler millrace.BatchHandlerFunc
	nacked  millrace.BatchError
	halt    error // why nothing more is tried
}

// settle follows a first call on members, until each has succeeded, is parked or is nacked.
func (s *salvage) settle(members []*member, results batch.Results, err error, whole bool) {
	config := s.queue.config
	pauses := retry.NewPauses(config.RetryInterval, longestRetryInterval)
	for attempts := 1; err != nil; attempts++ {
		members = s.failed(members, results, err)
		last := attempts >= config.MaxAttempts
		switch {
		case len(members) == 0:
			return
		case results.All == nil || len(members) == 1:
			if members = s.judge(members, attempts, last, whole); len(members) == 0 {
				return
			}
		case verdictOn(err) == transient || !s.mayGoOn(members):
			s.halt = err
			s.nack(members, err)
			return
		case last || !whole || verdictOn(err) == permanent:
			s.halve(members)
			return
		}
		if members[0].pause(pauses.Next()); !s.mayGoOn(members) {
			s.nack(members, err)
			return
		}
		results, err = s.call(members)
	}
}

// failed returns the members that failed, each with its cause, and sets them aside.
func (s *salvage) failed(members []*member, results batch.Results, err error) (failed []*member) {
	for i, m := range members {
		// A checkpoint has said that it is done, and an error of the whole call does not say otherwise.
		if m.cause = results.Of(i); m.cause == nil || results.All != nil && m.own != nil && m.own.Counted() {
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
func (s *salvage) judge(members []*member, attempts int, last, whole bool) []*member {
	// With a deadline that has passed, a half fails whatever it holds.
	overdue := s.ctx.Err() != nil
	return slices.DeleteFunc(members, func(m *member) bool {
		failure := m.cause
		switch verdict := verdictOn(m.cause); {
		case overdue && !whole:
		case m.own != nil && m.own.Replay != nil:
			failure = s.queue.failReplay(m.delivery, m.cause)
		case verdict == transient || deliver.IsNacked(m.msg):
		case verdict == permanent || last || overdue:
			failure = s.queue.park(m.delivery, m.cause, attempts)
			m.setAside(failure != nil)
		default:
			return false
		}
		if failure != nil {
			// What is behind it will come again, so it is better not run now.
			s.nacked[m.index], s.halt = failure, failure
		}
		return true
	})
}

func (s *salvage) halve(members []*member) {
	for _, half := range [][]*member{members[:len(members)/2], members[len(members)/2:]} {
		if s.halt != nil || !s.mayGoOn(half) {
			s.nack(half, half[0].cause)
			continue
		}
		results, err := s.call(half)
		s.settle(half, results, err, false)
	}
}

func (s *salvage) call(members []*member) (batch.Results, error) {
	msgs := make([]*message.Message, len(members))
	for i, m := range members {
		msgs[i] = m.msg
		m.setAside(false)
	}
	results, err := batch.Call[millrace.BatchError](s.ctx, msgs, s.handler)
	for i, m := range members {
		if results.Of(i) != nil {
			m.original.restore(m.msg)
		}
	}
	return results, err
}

func (s *salvage) mayGoOn(members []*member) bool {
	return s.ctx.Err() == nil && !slices.ContainsFunc(members, func(m *member) bool { return m.stopping() })
}

func (s *salvage) nack(members []*member, cause error) {
	for _, m := range members {
		s.nacked[m.index] = cause
	}
}
