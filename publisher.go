package millrace

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/produce"
	"github.com/millrace/millrace/internal/repeats"
	"github.com/millrace/millrace/internal/spans"
)

// Publisher writes messages to Kafka as a Watermill publisher. It is safe for concurrent use.
type Publisher struct {
	brokers   []string
	marshaler Marshaler
	producer  *produce.Producer
	traced    bool
	timeout   time.Duration
	deadline  *produce.Deadline // ends a call after timeout
	repeats   *repeats.Tracker
}

// NewPublisher checks config and connects. It gives up after sarama's
// Metadata.Timeout, or else a minute. A nil logger is silent.
func NewPublisher(config PublisherConfig, logger watermill.LoggerAdapter) (*Publisher, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.setDefaults()
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	producer, err := produce.New(context.Background(), config.Brokers, config.OverwriteSaramaConfig, config.Tracer, logger)
	if err != nil {
		return nil, fmt.Errorf("cannot create the publisher: %w", conn.Explain(config.Brokers, config.OverwriteSaramaConfig, err))
	}
	return &Publisher{
		brokers: config.Brokers, marshaler: config.Marshaler, producer: producer, traced: config.OTELEnabled,
		timeout: config.PublishTimeout, deadline: producer.NewDeadline("PublishTimeout", config.PublishTimeout), repeats: repeats.NewTracker(logger),
	}, nil
}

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
	out := outgoing{msgs: msgs, records: make([]*sarama.ProducerMessage, 0, len(msgs))}
	for _, msg := range msgs {
		if !out.add(p.marshal(topic, msg)) {
			break
		}
	}
	return p.send(ctx, topic, out, nil)
}

// Close waits up to 20 s for the sends in progress, fails those that are left, and
// disconnects. It returns within 25 s. Later sends fail.
func (p *Publisher) Close() error {
	if err := p.producer.Close(); err != nil {
		return fmt.Errorf("cannot close the publisher: %w", err)
	}
	return nil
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
		sends = startSends(ctx, out)
	}
	began := time.Now()
	errs := p.producer.SendWithin(ctx, p.deadline, out.records)
	endSends(sends, out.records, errs)
	if errs == nil && out.stop == nil && onDelivery == nil {
		return nil
	}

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

func (p *Publisher) marshal(topic string, msg *message.Message) (*sarama.ProducerMessage, error) {
	if msg == nil {
		return nil, errors.New("the message is nil")
	}
	msg, key, err := takeKey(msg)
	var record *sarama.ProducerMessage
	if err == nil {
		record, err = p.marshaler.Marshal(topic, msg)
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
func startSends(ctx context.Context, out outgoing) []trace.Span {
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
