package millrace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/produce"
	"github.com/millrace/millrace/internal/spans"
)

// Publish is PublishContext with no deadline but PublishTimeout. It ignores the
// messages' contexts, since Watermill's Timeout middleware leaves them cancelled.
func (p *Publisher) Publish(topic string, msgs ...*message.Message) error {
	return p.PublishContext(context.Background(), topic, msgs...)
}

// PublishContext sends the messages together, in order per key, and returns once
// the broker has answered for them all. It is not atomic: a *PublishError names
// the messages that failed. One that cannot be marshalled, or can never fit,
// stops the call: those before it are sent, and those after it are not.
//
// It gives up when ctx ends, or after PublishTimeout. The messages that are on their
// way then fail with ErrOutcomeUnknown, and may still be written: do not change their
// payloads. A later message of the same key is not sent until they are settled.
//
// When a failure that cannot pass comes again, such as the same oversized message,
// the call logs it and pauses before it returns, for 250 ms at first and up to 30 s.
func (p *Publisher) PublishContext(ctx context.Context, topic string, msgs ...*message.Message) error {
	if len(msgs) == 0 {
		return p.producer.Err()
	}
	return p.send(ctx, topic, p.marshalAll(topic, msgs), nil)
}

// marshalAll marshals messages until one fails.
func (p *Publisher) marshalAll(topic string, msgs []*message.Message) outgoing {
	out := outgoing{msgs: msgs, records: make([]*sarama.ProducerMessage, 0, len(msgs))}
	for _, msg := range msgs {
		marshalled := out.add(marshal(p.marshaler, topic, msg))
		if !marshalled {
			break
		}
	}
	return out
}

const (
	// flushBytes is how much PublishAll gathers before it sends.
	flushBytes = 8 << 20
	// messageOverhead is what a message and its record take beside their bytes, roughly.
	messageOverhead = 1 << 10
)

// PublishAllOptions tunes PublishAll.
type PublishAllOptions struct {
	// FlushEvery sends, and waits for the broker, after this many messages.
	// Zero means only when about 8 MiB have gathered, and at the end.
	FlushEvery int

	// OnDelivery is called once for each message that was taken from the
	// sequence, in order, on PublishAll's goroutine. It may be nil.
	OnDelivery func(Delivery)
}

// PublishAll publishes a sequence of any length in bounded memory, in order per
// key. A message's payload must not change until its delivery is reported.
//
// It takes no more from the sequence once ctx has ended or a message has failed.
// The *PublishError then names those it took and could not publish.
// PublishTimeout bounds each flush, not the whole call.
func (p *Publisher) PublishAll(ctx context.Context, topic string, msgs iter.Seq[*message.Message], o PublishAllOptions) error {
	if msgs == nil {
		return errors.New("cannot publish: the sequence is nil")
	}
	if err := check.NotNegative("PublishAllOptions.FlushEvery", o.FlushEvery); err != nil {
		return err
	}
	if err := cmp.Or(p.producer.Err(), ctx.Err()); err != nil {
		return err
	}

	var out outgoing
	bytes := 0
	for msg := range msgs {
		out.msgs = append(out.msgs, msg)
		marshalled := out.add(marshal(p.marshaler, topic, msg))
		if marshalled {
			// A Marshaler that compresses leaves the payload as the larger part.
			bytes += max(len(msg.Payload), out.records[len(out.records)-1].ByteSize(2)) + messageOverhead
			if bytes < flushBytes && len(out.msgs) != o.FlushEvery && ctx.Err() == nil {
				continue
			}
		}
		if err := cmp.Or(p.send(ctx, topic, out, o.OnDelivery), ctx.Err()); err != nil {
			return err
		}
		out, bytes = outgoing{}, 0
	}
	if len(out.msgs) == 0 {
		return ctx.Err() // a sequence that watches ctx ends early
	}
	return p.send(ctx, topic, out, o.OnDelivery)
}

// outgoing is messages with their records, up to the first that has none.
type outgoing struct {
	msgs    []*message.Message
	records []*sarama.ProducerMessage
	stop    error // why msgs[len(records)] has no record
}

// add takes what marshal has returned for the next message, and reports whether that was a record.
func (o *outgoing) add(record *sarama.ProducerMessage, err error) bool {
	o.stop = err
	if err == nil {
		o.records = append(o.records, record)
	}
	return err == nil
}

// send writes the records, and reports on each message to onDelivery, which may be nil.
func (p *Publisher) send(ctx context.Context, topic string, out outgoing, onDelivery func(Delivery)) error {
	var sends []trace.Span
	if p.traced {
		sends = startSends(ctx, &out)
	}
	began := time.Now()
	errs := p.producer.SendWithin(ctx, p.deadline, out.records)
	endSends(sends, out.records, errs)
	if errs == nil && out.stop == nil && onDelivery == nil {
		return nil
	}
	return p.report(ctx, topic, &out, errs, began, onDelivery)
}

// report tells onDelivery, which may be nil, of each message of a call, and returns the call's error.
// errs has each record's error, or is nil if none has one.
func (p *Publisher) report(ctx context.Context, topic string, out *outgoing, errs []error, began time.Time, onDelivery func(Delivery)) error {
	var failed []Delivery
	var hopeless *Delivery // the first failure that another try would repeat
	for i, msg := range out.msgs {
		d := Delivery{Message: msg, Partition: -1, Offset: -1}
		switch {
		case i > len(out.records):
			d.Err = produce.ErrStopped
		case i == len(out.records):
			d.Err = out.stop
		case errs != nil && errs[i] != nil:
			d.Err = fmt.Errorf("topic %q on %w", topic, conn.NameBrokers(p.brokers, errs[i]))
		default:
			d.Partition, d.Offset = out.records[i].Partition, out.records[i].Offset
		}
		if d.Err != nil {
			failed = append(failed, d)
			if hopeless == nil && (i == len(out.records) || produce.Refused(d.Err)) {
				hopeless = new(d)
			}
		}
		if onDelivery != nil {
			onDelivery(d)
		}
	}
	if failed == nil {
		return nil
	}
	if hopeless != nil {
		pause, paused := p.repeats.Note(ctx, topic, hopeless.Message, hopeless.Err)
		defer paused()
		p.pause(ctx, min(pause, p.timeout-time.Since(began)))
	}
	return &PublishError{Failed: failed}
}

// pause waits for d, or until ctx ends or Close begins.
func (p *Publisher) pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	case <-p.producer.Closing():
	}
}

// marshal returns the message's record, with the key from SetKey if there is one.
func marshal(marshaler Marshaler, topic string, msg *message.Message) (*sarama.ProducerMessage, error) {
	if msg == nil {
		return nil, errors.New("the message is nil")
	}
	msg, key, err := takeKey(msg)
	var record *sarama.ProducerMessage
	if err == nil {
		record, err = marshaler.Marshal(topic, msg)
	}
	if err == nil && record == nil {
		err = errors.New("the Marshaler returned no record and no error")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot marshal for topic %q: %w", topic, err)
	}
	if key != nil {
		record.Key = key
	}
	return record, nil
}

// startSends gives each record a span, which its headers then name.
func startSends(ctx context.Context, out *outgoing) []trace.Span {
	sends := make([]trace.Span, len(out.records))
	for i, record := range out.records {
		var sending context.Context
		sending, sends[i] = spans.Send(spans.Parent(record, ctx, out.msgs[i].Context(), ctx), record.Topic, out.msgs[i].UUID)
		spans.Inject(sending, record)
	}
	return sends
}

// endSends ends the spans of startSends. errs has each record's error, or is nil if none has one.
func endSends(sends []trace.Span, records []*sarama.ProducerMessage, errs []error) {
	for i, span := range sends {
		if errs != nil && errs[i] != nil {
			spans.Fail(span, "publish", errs[i].Error())
		} else {
			span.SetAttributes(spans.Place(records[i].Partition, records[i].Offset)...)
		}
		span.End()
	}
}
