package millrace

import (
	"context"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/msgctx"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

// delivery takes a record to a message, and the message to its ack or nack.
// Every model uses it. The path of a healthy message builds no log fields.
type delivery struct {
	decoder
	output    chan<- *message.Message
	reader    *readerState
	nackSleep time.Duration
}

func newDelivery(ctx context.Context, config SubscriberConfig, output chan<- *message.Message, reader *readerState) *delivery {
	return &delivery{decoder: newDecoder(ctx, config), output: output, reader: reader, nackSleep: config.NackResendSleep}
}

type outcome int

const (
	abandoned outcome = iota // not sent, or not answered in time
	acked
	nacked
)

// attempt is one delivery of a record. Once msg is sent it belongs to the
// receiver, and only Acked and Nacked may be called on it.
type attempt struct {
	msg *message.Message // nil if the record is to be skipped
	ctx *msgctx.Context
}

func (a attempt) skipped() bool { return a.msg == nil }

// await waits for the answer, until expired is closed.
func (a attempt) await(expired <-chan struct{}) outcome {
	if a.skipped() || retry.Stopped(a.msg.Acked()) { // a select costs more
		return acked
	}
	select {
	case <-a.msg.Acked():
		return acked
	case <-a.msg.Nacked():
		return a.unless(nacked)
	case <-expired:
		if retry.Stopped(a.msg.Acked()) {
			return acked
		}
		return a.unless(abandoned)
	}
}

// unless returns result, unless a checkpoint has counted the message as acked.
func (a attempt) unless(result outcome) outcome {
	if !a.skipped() && a.ctx.Counted() {
		return acked
	}
	return result
}

// inOrder runs a claim's records through deliver, each until it is acked. Replays go first, also during a pause.
func (d *delivery) inOrder(c *claim, deliver func(*claim, attempt) outcome) {
	var pauses pauses
	var rest <-chan time.Time // nil unless the oldest record pauses
	for !retry.Stopped(c.Draining()) {
		r, wait := c.nextReplay()
		if r != nil {
			c.settleReplay(r, d.deliverReplay(c, r, deliver))
			continue
		}
		if wait || rest != nil {
			if c.Wait(rest) {
				rest = nil
			}
			continue
		}
		record := c.At(0)
		if record == nil {
			c.Wait(nil)
			continue
		}

		a, pause := d.prepare(c, record, c.VersionAt(0), &pauses)
		if pause > 0 {
			rest = time.After(pause)
			continue
		}
		result := acked
		if !a.skipped() {
			result = deliver(c, a)
		}
		if result == acked {
			c.Finish(1)
		}
		c.end(a, result)
		switch result {
		case acked:
			c.Sync()
		case nacked:
			rest = time.After(d.nackSleep)
		case abandoned:
			return
		}
	}
}

// deliver sends one message, unless the claim is draining or the replay is called off, and waits
// for the answer. claim.end must follow.
func (d *delivery) deliver(c *claim, a attempt) outcome { return d.deliverBy(c, a, d.sendFor) }

func (d *delivery) deliverBy(c *claim, a attempt, sendFor func(*claim, *message.Message) bool) outcome {
	if c.calledOff(a.ctx.Replay) || !c.Live() || !sendFor(c, a.msg) {
		return abandoned
	}
	defer c.tally.inFlight.Add(-1)
	return a.await(c.Expired())
}

// sendFor sends the message and counts it as in flight, unless the claim drains first.
func (d *delivery) sendFor(c *claim, msg *message.Message) bool {
	sent := d.send(msg, c.Draining())
	if sent {
		c.tally.inFlight.Add(1)
	}
	return sent
}

// send returns false if stop is closed before a receiver takes the message.
func (d *delivery) send(msg *message.Message, stop <-chan struct{}) bool {
	if d.offer(msg) {
		return true
	}
	select {
	case d.output <- msg:
		d.reader.took()
		return true
	case <-stop:
		return false
	}
}

// offer sends the message if a receiver is waiting, for less than a select costs.
func (d *delivery) offer(msg *message.Message) bool {
	select {
	case d.output <- msg:
		d.reader.took()
		return true
	default:
		d.reader.missed()
		return false
	}
}

// pauses are the growing rests of a record that cannot be delivered yet. The zero value starts afresh.
type pauses struct{ fault, hold *retry.Backoff }

func nextPause(b **retry.Backoff, first, longest time.Duration) time.Duration {
	if *b == nil {
		*b = retry.NewPauses(first, longest)
	}
	return (*b).Next()
}

// prepare makes a fresh message of the record, or none if it is skipped or parked. If
// it returns a rest, the record and those behind it must wait that long, and it has logged any fault.
func (d *delivery) prepare(c *claim, record *sarama.ConsumerMessage, version source.LogVersion, p *pauses) (a attempt, rest time.Duration) {
	admission, err := replay.Run, error(nil)
	if c.replays != nil {
		admission = c.replays.Admit(record)
	}
	switch admission {
	case replay.Run:
		a, err = d.decode(c.Lifetime(), &c.owner, record, nil)
	case replay.Hold:
		err = d.hold(c.Lifetime(), &c.owner, record)
	case replay.Wait:
		return a, nextPause(&p.hold, 5*time.Millisecond, 200*time.Millisecond)
	case replay.Pass:
	}
	if !a.skipped() {
		a.ctx.LogVersion = int32(version)
	}
	if err == nil && (a.skipped() || d.begin(c, a)) {
		*p = pauses{}
		return a, 0
	}

	if !retry.Stopped(c.Draining()) {
		text := "A record that cannot be unmarshalled holds up those behind it, until OnUnmarshalError skips it or DeadLetters takes it"
		if admission == replay.Hold {
			text = "A record whose key is held cannot be parked, and holds up those behind it"
		}
		c.Logger().Error(text, err, watermill.LogFields{"kafka_partition_offset": record.Offset})
	}
	return a, nextPause(&p.fault, 100*time.Millisecond, 5*time.Second)
}

// begin returns false if the claim drains while an idle call runs. Otherwise claim.end must follow.
func (d *delivery) begin(c *claim, a attempt) bool {
	ok := c.activity.begin(a.ctx, c.Draining())
	if ok && d.tracing == processes {
		startProcess(a.ctx)
	}
	return ok
}

// prepareReplay makes a message of a replay, or else notes why not.
func (d *delivery) prepareReplay(c *claim, r *replay.Replay) (attempt, bool) {
	a, err := d.decode(c.Lifetime(), &c.owner, r.Record, r)
	if err != nil {
		r.Fail(err)
	}
	return a, err == nil && (a.skipped() || d.begin(c, a))
}

func (d *delivery) deliverReplay(c *claim, r *replay.Replay, deliver func(*claim, attempt) outcome) outcome {
	if a, ok := d.prepareReplay(c, r); ok {
		result := acked
		if !a.skipped() {
			result = deliver(c, a)
		}
		c.end(a, result)
		return result
	}
	return nacked
}
