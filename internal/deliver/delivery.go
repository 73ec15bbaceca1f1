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
func (c *Claim) Prepare(record *sarama.ConsumerMessage, version claim.LogVersion, rests *Rests) (a Attempt, rest time.Duration) {
	admission := replay.Run
	if c.replays != nil {
		admission = c.replays.Admit(record)
	}
	var err error
	switch admission {
	case replay.Run:
		a, err = c.subscription.decoder.Decode(c.Lifetime(), &c.origin, record, nil)
	case replay.Hold:
		err = c.subscription.decoder.hold(c.Lifetime(), &c.origin, record)
	case replay.Wait:
		return a, nextRest(&rests.hold, 5*time.Millisecond, 200*time.Millisecond)
	case replay.Pass:
	}
	if !a.Skipped() {
		a.Context.logVersion = version
	}
	if err == nil && (a.Skipped() || c.begin(a)) {
		*rests = Rests{}
		return a, 0
	}

	if !c.IsDraining() {
		text := "A record that cannot be unmarshalled holds up those behind it, until OnUnmarshalError skips it or DeadLetters takes it"
		if admission == replay.Hold {
			text = "A record whose key is held cannot be parked, and holds up those behind it"
		}
		c.Logger().Error(text, err, watermill.LogFields{"kafka_partition_offset": record.Offset})
	}
	return a, nextRest(&rests.fault, 100*time.Millisecond, 5*time.Second)
}

// begin waits for a running idle call, and starts the attempt's span. It returns false if the claim drains first.
func (c *Claim) begin(a Attempt) bool {
	ok := c.activity.begin(a.Context, c.origin.Draining)
	if ok && c.subscription.config.MessageSpans {
		a.Context.startSpan()
	}
	return ok
}

// Deliver sends an attempt's message, and waits for the answer until the claim expires.
// It sends nothing if the claim is draining, or the attempt is of a replay that was called off.
func (c *Claim) Deliver(a Attempt) Outcome {
	if !c.maySend(a) || !c.send(a.Message) {
		return Abandoned
	}
	return c.await(a)
}

// maySend is the last check before a send. Time may have passed since Next, in unmarshalling or in waiting for a turn.
func (c *Claim) maySend(a Attempt) bool { return !c.CalledOff(a.Context.Replay) && c.Live() }

// send sends the message and counts it as in flight. It returns false if the claim drains first.
func (c *Claim) send(msg *message.Message) bool {
	sent := c.subscription.output.Send(msg, c.origin.Draining)
	if sent {
		c.inFlight.Add(1)
	}
	return sent
}

// await waits for the answer to a message that is counted as in flight.
func (c *Claim) await(a Attempt) Outcome {
	defer c.inFlight.Add(-1)
	return a.Await(c.Expired())
}

// End counts an attempt's outcome, and cancels its context. The outcome must be fixed before
// this, since an ack that answers the cancellation does not mean that the work was done.
// An acked record must be finished before this too, so that a checkpoint finds it in one place or the other.
func (c *Claim) End(a Attempt, result Outcome) {
	if a.Skipped() {
		return
	}
	switch result {
	case Acked:
		c.acked.Add(1)
	case Nacked:
		c.nacked.Add(1)
	case Abandoned:
	}
	a.Context.EndSpan(result)
	a.Context.Cancel()
	c.activity.end(a.Context)
}
