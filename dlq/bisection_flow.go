package dlq

import (
	"time"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/flow"
	"github.com/millrace/millrace/internal/retry"
)

// This file has the steps of a bisection that answer to the subscriber's flow control.
// Those that return false have nacked the members, or given them back.

// rest waits for the pause before the members' next attempt.
func (b *bisection) rest(members []*member, pause time.Duration) bool {
	first := members[0]
	if !first.own.Gated() {
		first.pause(pause, first.draining())
		return b.goOnUnless(false, members, 0)
	}
	for due := time.Now().Add(pause); ; {
		stop := first.own.RetryStop()
		first.pause(time.Until(due), stop)
		if held := retry.Stopped(stop); !held || !deliver.SitOutPause(b.ctx, gated(members)...) {
			return b.goOnUnless(held, members, time.Until(due))
		}
	}
}

// admit waits until the gate lets the members run again.
func (b *bisection) admit(members []*member) bool {
	contexts := gated(members)
	held := false
	for !held && len(contexts) > 0 && b.mayGoOn(members) && !deliver.Rerun(b.ctx, contexts...) {
		held = !deliver.SitOutPause(b.ctx, contexts...)
	}
	return b.goOnUnless(held, members, 0)
}

// goOnUnless nacks the members if their subscriber is stopping, and else gives them back for rest if they are held.
func (b *bisection) goOnUnless(held bool, members []*member, rest time.Duration) bool {
	switch {
	case !b.mayGoOn(members):
		b.halt = members[0].cause // The members may be of several partitions, whose later ones must not go first.
		b.nack(members, b.halt)
	case held:
		b.giveBack(members, rest)
	default:
		return true
	}
	return false
}

// scout runs the leading members alone until one succeeds, and returns the rest. That tells a breaker
// within a few calls whether the dependency is down, where halving would take a dozen for each batch.
func (b *bisection) scout(members []*member) []*member {
	for up := false; !up && len(members) > 1 && b.halt == nil; members = b.unsettled(members) {
		b.try(members[:1])
		up = members[0].cause == nil
	}
	if b.halt != nil && len(members) > 0 {
		b.holdBack(members)
		return nil
	}
	return members
}

// needsProof reports whether members is one message whose next failure would park it, and which a breaker does not yet take for bad.
func (b *bisection) needsProof(members []*member) bool {
	m := members[0]
	return len(members) == 1 && m.attempts+1 >= b.queue.config.MaxAttempts && m.hasBreaker() && m.own.Unproven()
}

// seekProof looks for a success before a member's last attempt: in the batch's other lines, and then
// beyond the batch. A later record of the member's own line, which is its partition or its key, would overtake it, and so is not tried.
func (b *bisection) seekProof(m *member) bool {
	m.sought = true
	for witness := b.witness(); witness != nil && b.halt == nil && m.own.Unproven(); witness = b.witness() {
		b.try([]*member{witness})
	}
	alone := []*member{m}
	if b.halt != nil {
		b.holdBack(alone)
		return false
	}
	if m.own.AwaitVerdict(b.ctx, m.own.RetryStop()) == flow.StepAside && b.mayGoOn(alone) && m.own.StepAside() {
		b.halt = deliver.ErrGivenBack
		b.nack(alone, deliver.ErrGivenBack)
		return false
	}
	return true
}

// witness returns a member that is the first unsettled one of its line, and is not itself seeking proof; or nil.
func (b *bisection) witness() *member {
	blocked := map[deliver.Line]bool{}
	for _, m := range b.members {
		switch {
		case m.settled || !m.own.Gated() || blocked[m.own.Line()]:
		case m.sought:
			blocked[m.own.Line()] = true
		default:
			return m
		}
	}
	return nil
}

// holdBack leaves out members after a halt, in the way of that halt.
func (b *bisection) holdBack(members []*member) {
	if b.halt == deliver.ErrGivenBack { //nolint:errorlint // it is this very value
		b.giveBack(members, 0)
		return
	}
	b.nack(members, members[0].cause)
}

// giveBack ends the search, since flow control holds the members back. They come again after rest.
func (b *bisection) giveBack(members []*member, rest time.Duration) {
	for _, m := range members {
		failure := deliver.ErrGivenBack
		if !m.giveBack(rest) { // A checkpoint has covered it, so only the queue can keep it; or else it comes again anyway.
			failure = b.park(m)
		}
		m.settled = true
		if failure != nil {
			b.nacked[m.index] = failure
		}
	}
	if b.halt == nil {
		b.halt = deliver.ErrGivenBack
	}
}
