// Package deliver turns a record into a message, sends the message, and waits for its answer.
// Every consumer model is built from it.
//
// A model gets a [Claim] for each partition, and repeats these steps:
//
//  1. [Claim.Next] says what may start: nothing, a replay or a live record.
//  2. [Claim.Admit] asks the subscription's gate whether it may start now.
//  3. [Claim.Prepare] makes a message of the record.
//  4. [Claim.Deliver] sends the message through the [Output] and waits for its ack or nack, or else calls the handler.
//  5. The model finishes an acked record in its claim, so that the commit may pass it.
//  6. [Claim.End] tells the gate of the answer, and cancels the message's [Context].
//
// [Claim.RunInOrder] is the shortest example. The path of a healthy message builds no log fields.
package deliver

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/flow"
	"github.com/millrace/millrace/internal/txn"
)

// Config is the settings that the deliveries of one subscription share.
type Config struct {
	DecoderConfig

	// Name is what was given to Subscribe as the topic. It names the span of a batch that mixes topics.
	Name string
	// Group is the consumer group. Without one there are no replays and no checkpoints.
	Group string
	// Handler, unless it is nil, is called with each message, and the Output stays unused. The model must then run through Callers.
	Handler func(*message.Message) error
	// NackRest is how long a nacked record rests before it is delivered again.
	NackRest time.Duration
	// MaxNackRest makes that rest double with each attempt, up to this. Zero keeps it fixed.
	MaxNackRest time.Duration
	// MessageSpans gives each delivery of a message a span. It needs Traced.
	MessageSpans bool
	// HoldEnd says that the subscription is a job whose claims end only after they have served their replays.
	HoldEnd bool
	// ManualCheckpoint says that only Checkpoint commits.
	ManualCheckpoint bool
	// Transactions is nil unless what a delivery stages commits with its ack.
	Transactions *txn.Client

	// OnIdle is called for a claim that has had nothing in flight for IdleInterval. It may be nil.
	OnIdle       func(ctx context.Context, topic string, partition int32)
	IdleInterval time.Duration

	// Flow describes the gate. Its clock is not used.
	Flow flow.Config
	// SideBySide says that each partition has a message or a batch of its own in flight, whatever the others do.
	SideBySide bool
	// MaxRate is the rate for as long as flow.Settings give no other. Topics is the subscription's name in those.
	MaxRate float64
	Topics  string
	// StuckAfter is how long a record may be its claim's oldest before that is logged. Zero means for ever.
	StuckAfter time.Duration
	// Steered says that operators see the subscription, and may skip its records.
	Steered bool
	// Logger takes the changes of flow control.
	Logger watermill.LoggerAdapter
}

// Subscription is what the claims of one Subscribe call share. The claims may be of several topics.
type Subscription struct {
	config  Config
	decoder Decoder
	output  *Output
	claims  ClaimSet
	gate    gate
}

// NewSubscription returns a Subscription whose messages have the values of ctx, but not its cancellation.
func NewSubscription(ctx context.Context, config Config, output *Output) *Subscription {
	if config.Handler != nil {
		ctx = context.WithValue(ctx, subscribeTopicKey, config.Name)
	}
	s := &Subscription{config: config, decoder: NewDecoder(ctx, config.DecoderConfig), output: output}
	s.gate.init(&s.config)
	return s
}

// Output returns the way out for the subscription's messages.
func (s *Subscription) Output() *Output { return s.output }

// HasOnIdle reports whether the subscription's claims get idle calls.
func (s *Subscription) HasOnIdle() bool { return s.config.OnIdle != nil }

// Blocked returns the fault of the dead-letter queue that keeps a claim's records waiting, or nil.
func (s *Subscription) Blocked() error {
	for _, c := range s.claims.List() {
		if c.replays == nil {
			continue
		}
		if err := c.replays.Blocked(); err != nil {
			return err
		}
	}
	return nil
}
