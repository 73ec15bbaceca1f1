package dlq

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/flow"
)

// member is a message of a batch that has failed.
type member struct {
	delivery
	index    int
	msg      *message.Message
	original *original
	cause    error // the error of the member's last failure; nil once it has succeeded
	attempts int   // those that count towards its parking

	settled bool // it has succeeded, is parked or is nacked
	sought  bool // seekProof has run for it, or is running
}

// setAside tells a Checkpoint of a later message whether this one is unfinished and left out of the call.
func (m *member) setAside(aside bool) {
	if m.own != nil {
		m.own.Aside.Store(aside)
	}
}

// gated returns the contexts of the members that have passed a subscription's gate.
func gated(members []*member) (contexts []*deliver.Context) {
	for _, m := range members {
		if m.own.Gated() {
			contexts = append(contexts, m.own)
		}
	}
	return contexts
}

// bisection finds the messages that fail a batch, by retrying the batch and then its halves, and parks them.
type bisection struct {
	queue   *Queue
	ctx     context.Context
	handler millrace.BatchHandlerFunc
	nacked  millrace.BatchError
	halt    error     // the failure after which nothing more is tried, or nil
	members []*member // the whole batch
	// searching says that a failure has counted. A handler's pause is then sat out, since a batch that is given back is searched from the start.
	searching bool
	// cut has, for each key of a batch by key, the index of the member behind which no more of that key may run in this batch.
	cut map[deliver.Line]int
}

// settle takes the result of a first call on members, and goes on until each has succeeded, is parked or is nacked.
// whole says that the call was of the whole batch, and not of a half.
func (b *bisection) settle(members []*member, results batch.Results, err error, whole bool) {
	for attempts := 1; ; attempts++ {
		var excused bool
		members, excused = b.failed(members, results, err, attempts)
		if excused {
			attempts--
		}
		b.searching = b.searching || !excused
		switch {
		case len(members) == 0:
			return
		case results.All == nil || len(members) == 1:
			members = b.judge(members, excused, whole)
		case verdictOn(err) == transient || !b.mayGoOn(members):
			b.halt = err
			b.nack(members, err)
			return
		case excused && !b.searching:
			b.giveBack(members, 0)
			return
		case excused:
		case whole && attempts == 1 && verdictOn(err) != permanent && members[0].hasBreaker():
			members = b.scout(members)
		case attempts >= b.queue.config.MaxAttempts || !whole || verdictOn(err) == permanent:
			b.halve(members)
			return
		}
		if members = b.unsettled(members); len(members) == 0 {
			return
		}
		pause := time.Duration(0)
		if next := max(attempts, members[0].attempts); next < b.queue.config.MaxAttempts && !excused {
			pause = b.queue.retryPause(next)
		}
		if !b.rest(members, pause) || b.needsProof(members) && !b.seekProof(members[0]) || !b.admit(members) {
			return
		}
		results, err = b.call(members)
	}
}

// failed returns the members that failed, each with its cause, and sets them aside. It tells
// flow control of every result, and reports whether that excuses a failure.
func (b *bisection) failed(members []*member, results batch.Results, err error, attempts int) (failed []*member, excused bool) {
	singly := results.All == nil
	for i, m := range members {
		m.cause = results.Of(i)
		if m.cause == batch.ErrBehind { //nolint:errorlint // it is this very value
			b.passOver(m)
			continue
		}
		if m.cause == nil && m.own.Gated() {
			m.own.Succeed()
		}
		// A member that a checkpoint has covered is done, unless the error names that member.
		if m.cause == nil || results.All != nil && m.own != nil && m.own.Counted() {
			m.settled = true
			continue
		}
		if verdictOn(m.cause) == undecided {
			m.cause = mark(m.cause, verdictAround(err))
		}
		m.setAside(true)
		failed = append(failed, m)
		if singly {
			excused = m.count(attempts) || excused
		}
	}

	switch contexts := gated(failed); {
	case singly:
	case len(failed) == 1:
		excused = failed[0].count(attempts)
	case len(contexts) > 0 && verdictOn(err) == transient:
		deliver.FailCall(contexts, flow.Unknown, err)
	case len(contexts) > 0 && verdictOn(err) == permanent:
		deliver.FailCall(contexts, flow.Message, err)
	case len(contexts) > 0:
		excused = deliver.FailCall(contexts, flow.Unsettled, err)
	}
	return failed, excused
}

// count notes a failure that is the member's own, in the given attempt of its call. It reports whether the failure is excused.
func (m *member) count(attempts int) (excused bool) {
	known, excused := m.fail(m.cause)
	if excused {
		attempts--
	}
	m.attempts = max(attempts, known)
	return excused
}

// judge parks or nacks the members whose own failures are final, and returns the others.
func (b *bisection) judge(members []*member, excused, whole bool) []*member {
	// With a deadline that has passed, a half fails whatever it holds.
	overdue, lone := b.ctx.Err() != nil, len(members) == 1
	leaving := map[deliver.Line]bool{} // the lines that have had a member given back
	return slices.DeleteFunc(members, func(m *member) bool {
		failure := m.cause
		isReplay := m.own != nil && m.own.Replay != nil
		switch verdict := verdictOn(m.cause); {
		case overdue && !whole:
		case !isReplay && (verdict == transient || deliver.IsNacked(m.msg)):
		case excused && verdict != permanent && b.searching:
			return false
		case excused && verdict != permanent && m.giveBack(0):
			failure = deliver.ErrGivenBack
		case isReplay:
			failure = b.queue.failReplay(m.delivery, m.cause)
			if deliver.IsNacked(m.msg) { // The nack stands, so the later replays of its key will come again.
				b.cutBehind(m)
			}
		case verdict != permanent && m.attempts < b.queue.config.MaxAttempts && !overdue:
			// A retry would overtake an earlier member that is given back.
			if !m.own.Gated() || !leaving[m.own.Line()] || !m.giveBack(0) {
				return false
			}
			failure = deliver.ErrGivenBack
		case verdict != permanent && !overdue && !m.sought && lone && b.needsProof(members):
			return false
		case verdict != permanent && !m.stopping() && !m.mayPark() && m.own.StepAside():
			failure = deliver.ErrGivenBack
		default:
			failure = b.park(m)
		}
		m.settled = true
		if m.own.Gated() && errors.Is(failure, deliver.ErrGivenBack) {
			leaving[m.own.Line()] = true
		}
		if failure != nil {
			// The messages behind a nacked one will come again, so they are not run now.
			b.nacked[m.index], b.halt = failure, failure
		}
		return true
	})
}

func (b *bisection) park(m *member) error {
	failure := b.queue.park(m.delivery, m.cause, max(1, m.attempts))
	m.setAside(failure != nil)
	if b.queue.config.HoldKeys { // Only the subscriber can hold the key's later messages.
		b.cutBehind(m)
	}
	return failure
}

func (b *bisection) halve(members []*member) {
	b.try(members[:len(members)/2])
	b.try(members[len(members)/2:])
}

// try runs a part of the batch, and settles it.
func (b *bisection) try(part []*member) {
	part = b.unsettled(part)
	switch {
	case len(part) == 0:
	case b.halt != nil:
		b.holdBack(part)
	case b.admit(part):
		results, err := b.call(part)
		b.settle(part, results, err, false)
	}
}

// unsettled leaves out the members that have run out of turn, for seekProof. It passes over those that are behind a cut.
// In a batch by key it also leaves out those that the handler has nacked: they come again whatever a retry does.
func (b *bisection) unsettled(members []*member) []*member {
	return slices.DeleteFunc(slices.Clone(members), func(m *member) bool {
		if !m.settled && b.isBehindCut(m) {
			b.passOver(m)
		}
		if !m.settled && m.own.InKeyOrder() && deliver.IsNacked(m.msg) {
			b.nack([]*member{m}, m.cause)
			b.cutBehind(m)
		}
		return m.settled
	})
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
		b.nacked[m.index], m.settled = cause, true
	}
}
