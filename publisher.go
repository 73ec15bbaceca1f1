package millrace

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/produce"
	"github.com/millrace/millrace/internal/repeats"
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

// Close waits up to 20 s for the sends in progress, fails those that are left, and
// disconnects. It returns within 25 s. Later sends fail.
func (p *Publisher) Close() error {
	if err := p.producer.Close(); err != nil {
		return fmt.Errorf("cannot close the publisher: %w", err)
	}
	return nil
}

// ErrMessageTooLarge marks a message that its topic does not take even alone. Test for it with errors.Is.
var ErrMessageTooLarge = produce.ErrTooLarge

// ErrOutcomeUnknown marks a message that was on its way when its call gave up: at PublishTimeout, at the end
// of its context, at Close, or when the retries ran out. It may be written, even after the call has returned.
// A message that fails with any other error is not written. Test for it with errors.Is.
var ErrOutcomeUnknown = produce.ErrUnknown

// Delivery is what became of one published message.
type Delivery struct {
	Message   *message.Message
	Partition int32 // -1 if Err is set
	Offset    int64 // -1 if Err is set; 0 with acks=0, where the broker does not answer
	Err       error // nil if the broker has confirmed it
}

// PublishError names the messages of a call that the broker did not confirm, in
// the call's order. All others are written. Those that were never sent, because
// an earlier one stopped the call, have sarama.ErrMessageNotSubmitted. Those that
// may be written all the same have ErrOutcomeUnknown.
type PublishError struct{ Failed []Delivery }

// Error names the first failure, and counts the others.
func (e *PublishError) Error() string {
	if len(e.Failed) == 0 {
		return "cannot publish"
	}
	first, what := e.Failed[0], "a message"
	if first.Message != nil {
		what = fmt.Sprintf("message %q", first.Message.UUID)
	}
	if len(e.Failed) > 1 {
		what += fmt.Sprintf(" and %d more", len(e.Failed)-1)
	}
	return fmt.Sprintf("cannot publish %s: %v", what, first.Err)
}

// Unwrap lets errors.Is and errors.As see the causes.
func (e *PublishError) Unwrap() []error {
	causes := make([]error, len(e.Failed))
	for i, d := range e.Failed {
		causes[i] = d.Err
	}
	return causes
}
