package deliver

import (
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
)

// Rests are the growing waits of a record that cannot be delivered yet. The zero value starts with the shortest.
type Rests struct {
	fault *retry.Backoff // the record can be neither unmarshalled nor parked
	hold  *retry.Backoff // the dead-letter queue cannot yet say whether the record's key is held
}

func nextRest(b **retry.Backoff, first, longest time.Duration) time.Duration {
	if *b == nil {
		*b = retry.NewPauses(first, longest)
	}
	return (*b).Next()
}

// Prepare makes a fresh message of a live record, or none if the record is skipped or parked. End must follow.
//
// If it returns a rest instead, the record and those behind it must wait that long, and
// then be prepared again with the same Rests. Prepare has logged any fault.
func (c *Claim) Prepare(record *sarama.ConsumerMessage, version claim.LogVersion, pass Pass, rests *Rests) (a Attempt, rest time.Duration) {
	place := claim.Place{Offset: record.Offset, Version: version}
	c.early.drop(place)
	admission := replay.Run
	if c.replays != nil {
		admission = c.replays.Admit(record)
	}
	var err error
	switch admission {
	case replay.Run:
		a, err = c.subscription.decoder.Decode(c.Lifetime(), &c.origin, record, nil)
	case replay.Hold:
		a, err = c.subscription.decoder.hold(c.Lifetime(), &c.origin, record)
	case replay.Wait:
		c.Refund(pass)
		return a, nextRest(&rests.hold, 5*time.Millisecond, 200*time.Millisecond)
	case replay.Pass:
	}
	if !a.Skipped() {
		a.Context.logVersion = version
	} else if a.Context != nil && c.Transacts() {
		c.early.put(place, a.Context.seal()) // Its dead letter, if it has one, commits when the record is finished.
	}
	if err == nil && !a.Skipped() && c.begin(&a, pass) {
		*rests = Rests{}
		return a, 0
	}
	c.Refund(pass)
	if err == nil && a.Skipped() {
		*rests = Rests{}
		c.noteSkipped(place)
		return Attempt{}, 0
	}

	c.noteUnmade(record.Offset, err)
	if !c.IsDraining() {
		text := "A record that cannot be unmarshalled holds up those behind it, until OnUnmarshalError skips it or DeadLetters takes it"
		if admission == replay.Hold {
			text = "A record whose key is held cannot be parked, and holds up those behind it"
		}
		c.Logger().Error(text, err, watermill.LogFields{"kafka_partition_offset": record.Offset})
	}
	return Attempt{}, nextRest(&rests.fault, 100*time.Millisecond, 5*time.Second)
}

// PrepareBehind is Prepare for a record that follows an unfinished one of its key in the same batch. It returns false, and refunds
// the pass, unless the record just becomes a message: to be skipped or parked, the record must wait until it is its key's oldest.
func (c *Claim) PrepareBehind(record *sarama.ConsumerMessage, version claim.LogVersion, pass Pass) (Attempt, bool) {
	c.early.drop(claim.Place{Offset: record.Offset, Version: version})
	if c.replays == nil || c.replays.Admit(record) == replay.Run {
		d := &c.subscription.decoder
		ctx, err := Unmarshal(d.valuesOf(record, nil), d.config.Unmarshaler, record)
		ctx.Origin, ctx.logVersion = &c.origin, version
		a := Attempt{Message: ctx.Message, Context: ctx}
		if err == nil && c.begin(&a, pass) {
			return a, true
		}
	}
	c.Refund(pass)
	return Attempt{}, false
}

// noteSkipped drops what is known of a live record that needs no message.
func (c *Claim) noteSkipped(place claim.Place) {
	c.entrance.noteRan(place.Offset)
	if place.Offset < c.entrance.failedBelow.Load() {
		c.forget(historyKey{place: place})
	}
}

// begin waits for a running idle call, gives the attempt its pass, and starts its span. It returns false if the claim drains first.
func (c *Claim) begin(a *Attempt, pass Pass) bool {
	if !c.activity.begin(a.Context, c.origin.Draining) {
		return false
	}
	c.attach(a, pass)
	if c.subscription.config.MessageSpans {
		a.Context.startSpan()
	}
	return true
}

// Deliver sends an attempt's message, and waits for the answer until the claim expires.
// It sends nothing if the claim is draining, the attempt is withdrawn, or it is of a replay that was called off.
// With a Config.Handler, Deliver calls that instead, and returns when it does.
func (c *Claim) Deliver(a Attempt) Outcome {
	if c.callsDirectly() {
		return c.call(a)
	}
	if !c.maySend(a) || !c.send(a.Message, a.stop) {
		return c.Unsent(a)
	}
	return c.await(a)
}

// maySend is the last check before a send. Time may have passed since Next, in unmarshalling or in waiting for a turn.
func (c *Claim) maySend(a Attempt) bool {
	return !c.CalledOff(a.Context.Replay) && !a.Withdrawn() && c.Live()
}

// Unsent returns the outcome of an attempt whose message was not sent.
func (c *Claim) Unsent(a Attempt) Outcome {
	if a.Withdrawn() && c.Live() {
		return Withheld
	}
	return Abandoned
}

// send sends the message and counts it as in flight. It returns false if stop is closed first.
func (c *Claim) send(msg *message.Message, stop <-chan struct{}) bool {
	sent := c.subscription.output.Send(msg, stop)
	if sent {
		c.inFlight.Add(1)
	}
	return sent
}

// await waits for the answer to a message that is counted as in flight.
func (c *Claim) await(a Attempt) Outcome {
	c.countRunning(a, 1)
	defer c.inFlight.Add(-1)
	defer c.countRunning(a, -1)
	return a.Await(c.Expired())
}

// End counts an attempt's outcome, and cancels its context. The outcome must be fixed before
// this, since an ack that answers the cancellation does not mean that the work was done.
// An acked record must be finished before this too, so that a checkpoint finds it in one place or the other.
//
// End returns what the outcome counts as, which for a nack may be Withheld, and how long a record that is not acked must rest.
func (c *Claim) End(a Attempt, result Outcome) (_ Outcome, rest time.Duration) {
	if a.Skipped() {
		return result, 0
	}
	if c.Transacts() {
		c.endStaged(a.Context, result)
	}
	result, rest = a.Context.conclude(result)
	c.countPass(-1)
	switch result {
	case Acked:
		c.acked.Add(1)
	case Nacked:
		c.nacked.Add(1)
	case Abandoned, Withheld:
	}
	a.Context.EndSpan(result)
	a.Context.Cancel()
	c.activity.end(a.Context)
	return result, rest
}
