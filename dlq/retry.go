package dlq

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/flow"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/text"
)

const longestRetryInterval = time.Minute

// step is what becomes of a message whose attempt has failed.
type step int

const (
	runAgain  step = iota // the wait for its next attempt is over
	givenBack             // it leaves flight, and its subscriber delivers it again
	giveUp                // it has no more attempts, or its subscriber is stopping
)

// retryPause returns the pause after that many attempts.
func (q *Queue) retryPause(attempts int) (pause time.Duration) {
	const enoughDoublings = 64
	pauses := retry.NewPauses(q.config.RetryInterval, longestRetryInterval)
	for range min(attempts, enoughDoublings) {
		pause = pauses.Next()
	}
	return pause
}

// fail tells the subscriber's flow control of a failed attempt. It returns how many attempts flow control
// knows of, also from earlier deliveries, and whether this one is excused and so spends none.
func (d delivery) fail(err error) (attempts int, excused bool) {
	if !d.own.Gated() || d.stopping() {
		return 0, false
	}
	blame, verdict := flow.Unknown, verdictOn(err)
	switch r := d.own.Replay; {
	case verdict == permanent:
		blame = flow.Message
	case r != nil && r.Error == text.Cut(err.Error(), format.MaxError):
		blame = flow.Repeated
	}
	return d.own.Fail(blame, verdict != transient, err)
}

// giveBack reports whether the subscriber will deliver the message again after rest, with its attempts remembered.
func (d delivery) giveBack(rest time.Duration) bool {
	return d.own.Gated() && !d.stopping() && d.own.GiveBack(rest)
}

func (d delivery) hasBreaker() bool { return d.own.Gated() && d.own.HasBreaker() }

// mayPark reports whether the subscriber's breaker, if it has one, takes the message for a bad one.
func (d delivery) mayPark() bool { return !d.own.Gated() || d.own.Verdict() == flow.Bad }

// heldBack gives a message back before it has run, if the breaker has opened since it was sent, or if the
// verdict for which it has stepped aside is still out. It reports whether it has.
func heldBack(own *deliver.Context, msg *message.Message) bool {
	if !own.Gated() || !own.HasBreaker() {
		return false
	}
	if !own.AwaitsVerdict() {
		return own.Overtaken() && deliveryOf(msg).giveBack(0)
	}
	if deliveryOf(msg).own == nil {
		return false
	}
	verdict := own.AwaitVerdict(msg.Context(), own.RetryStop())
	if verdict == flow.Await || verdict == flow.StepAside {
		return own.StepAside()
	}
	return false
}

// nextStep decides about a message whose failure is neither Permanent nor Transient. It waits for the next attempt, if there is one.
func (q *Queue) nextStep(d delivery, attempts int) step {
	left, pause := q.config.MaxAttempts-attempts, time.Duration(0)
	if left > 0 {
		pause = q.retryPause(attempts)
	} else if d.mayPark() {
		return giveUp
	}
	if !d.own.Gated() {
		d.pause(pause, d.draining())
		return stepIf(d.ctx.Err() == nil && !d.stopping(), runAgain)
	}

	due, stop := time.Now().Add(pause), d.own.RetryStop()
	d.pause(pause, stop)
	verdict := flow.Bad
	if left <= 1 { // The last attempt waits for a sign that the dependency is up, since its failure parks the message.
		verdict = d.own.AwaitVerdict(d.ctx, stop)
	}
	switch {
	case d.stopping():
		return giveUp
	case d.ctx.Err() != nil: // Other middleware has set a deadline, which leaves no time for another attempt.
		return stepIf(!d.mayPark() && d.own.StepAside(), givenBack)
	case retry.Stopped(stop):
		return stepIf(d.giveBack(time.Until(due)), givenBack)
	case verdict == flow.StepAside || verdict == flow.Doubt && left <= 0:
		return stepIf(d.own.StepAside(), givenBack)
	case deliver.Rerun(d.ctx, d.own):
		return runAgain
	}
	return stepIf(d.giveBack(0), givenBack)
}

// stepIf returns next if it is possible, and otherwise giveUp.
func stepIf(possible bool, next step) step {
	if possible {
		return next
	}
	return giveUp
}
