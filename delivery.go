package millrace

import (
	"context"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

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
	ctx *messageContext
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
		return nacked
	case <-expired:
		if retry.Stopped(a.msg.Acked()) {
			return acked
		}
		return abandoned
	}
}

// end cancels the message's context. The outcome must be known by then: an ack
// that answers the cancellation does not mean that the work was done.
func (a attempt) end() {
	if !a.skipped() {
		a.ctx.cancel()
	}
}

// inOrder runs a claim's records through deliver, each until it is acked.
func (d *delivery) inOrder(claim *source.Claim, deliver func(*source.Claim, attempt) outcome) {
	undecodable := newDecodeBackoff()
	for record := claim.Oldest(); record != nil; record = claim.Oldest() {
		a, ok := d.prepare(claim, record)
		if !ok {
			undecodable.Wait(claim.Draining())
			continue
		}
		undecodable.Reset()

		result := acked
		if !a.skipped() {
			result = deliver(claim, a)
		}
		switch result {
		case acked:
			claim.Finish()
			claim.Sync()
		case nacked:
			retry.Sleep(d.nackSleep, claim.Draining())
		case abandoned:
			return
		}
	}
}

// deliver sends one message, unless the claim is draining, and waits for the answer.
func (d *delivery) deliver(claim *source.Claim, a attempt) outcome {
	defer a.end()
	if retry.Stopped(claim.Draining()) {
		return abandoned
	}
	if d.offer(a) {
		return a.await(claim.Expired())
	}
	select {
	case d.output <- a.msg:
		d.reader.took()
		return a.await(claim.Expired())
	case <-claim.Draining():
		return abandoned
	}
}

// offer sends the message if a receiver is waiting, for less than a select costs.
func (d *delivery) offer(a attempt) bool {
	select {
	case d.output <- a.msg:
		d.reader.took()
		return true
	default:
		d.reader.missed()
		return false
	}
}

func newDecodeBackoff() *retry.Backoff { return retry.NewBackoff(100*time.Millisecond, 5*time.Second) }

// prepare makes a fresh message of the record. If it can neither decode nor
// skip the record it logs why and returns false; the partition must then wait.
func (d *delivery) prepare(claim *source.Claim, record *sarama.ConsumerMessage) (attempt, bool) {
	a, err := d.decode(claim.Lifetime(), record)
	if err != nil && claim.Lifetime().Err() == nil {
		claim.Logger().Error("The partition waits at a record that cannot be unmarshalled, until OnUnmarshalError skips it", err,
			watermill.LogFields{"kafka_partition_offset": record.Offset})
	}
	return a, err == nil
}
