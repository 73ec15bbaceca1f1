package deliver

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/millrace/millrace/internal/replay"
)

// DecoderConfig says how records become messages, and what becomes of a record that cannot.
type DecoderConfig struct {
	Unmarshaler kafka.Unmarshaler
	// OnUnmarshalError skips a record by returning nil. It may be nil.
	OnUnmarshalError func(context.Context, *sarama.ConsumerMessage, error) error
	// DeadLetters parks the records that are not skipped. It may be nil.
	DeadLetters replay.Link
	// Traced makes a message's context continue the trace that its record names.
	Traced bool
}

// Decoder makes messages of records, for a subscription or a snapshot. It is safe for concurrent use.
type Decoder struct {
	config DecoderConfig
	values context.Context // never cancelled
}

// NewDecoder returns a Decoder whose messages have the values of ctx, but not its cancellation.
func NewDecoder(ctx context.Context, config DecoderConfig) Decoder {
	return Decoder{config: config, values: context.WithoutCancel(ctx)}
}

// Decode returns a fresh message, or only a Context if the record is skipped or parked. r is nil for a live record.
// OnUnmarshalError and the parking get a context that ends with lifetime.
func (d *Decoder) Decode(lifetime context.Context, origin *Origin, record *sarama.ConsumerMessage, r *replay.Replay) (Attempt, error) {
	ctx, err := Unmarshal(d.valuesOf(record, r), d.config.Unmarshaler, record)
	ctx.Origin, ctx.Replay = origin, r
	if err != nil {
		if origin.claim != nil {
			origin.claim.rejecting.RLock()
			defer origin.claim.rejecting.RUnlock()
		}
		end := ctx.Within(lifetime)
		defer end()
		return Attempt{Context: ctx}, d.reject(ctx, err)
	}
	return Attempt{Message: ctx.Message, Context: ctx}, nil
}

// valuesOf returns the values for the context of a record's message.
func (d *Decoder) valuesOf(record *sarama.ConsumerMessage, r *replay.Replay) context.Context {
	if !d.config.Traced {
		return d.values
	}
	return withTraceOf(d.values, record, r)
}

// hold parks a record behind an earlier dead letter of its key.
func (d *Decoder) hold(lifetime context.Context, origin *Origin, record *sarama.ConsumerMessage) (Attempt, error) {
	ctx := &Context{values: d.valuesOf(record, nil), Record: record, Origin: origin}
	end := ctx.Within(lifetime)
	defer end()
	return Attempt{Context: ctx}, d.config.DeadLetters.Hold(ctx)
}

// reject deals with a record that cannot be unmarshalled. It returns nil if
// OnUnmarshalError lets the record go, or DeadLetters has stored it.
func (d *Decoder) reject(ctx *Context, cause error) error {
	record := ctx.Record
	located := fmt.Errorf("cannot unmarshal topic %s, partition %d, offset %d: %w", record.Topic, record.Partition, record.Offset, cause)
	// A dead letter's error leaves the place out, so that a summary can count equal errors.
	stored := fmt.Errorf("cannot unmarshal: %w", cause)

	if ctx.Origin.hasLapsed() {
		return located // the partition's next owner decides about the record
	}
	if ctx.Replay != nil && !ctx.Replay.First {
		return stored // a skip would resolve an entry that no handler has seen
	}
	if d.config.OnUnmarshalError != nil {
		err := d.callOnUnmarshalError(ctx, located)
		switch {
		case err == nil:
			return nil
		case err == located: //nolint:errorlint // only the very same error adds nothing
		case errors.Is(err, located):
			located, stored = err, err
		default:
			located, stored = fmt.Errorf("%w; OnUnmarshalError: %w", located, err), fmt.Errorf("%w; OnUnmarshalError: %w", stored, err)
		}
	}
	switch {
	case ctx.Replay != nil:
		return stored
	case d.config.DeadLetters == nil:
		return located
	}
	err := d.config.DeadLetters.Park(ctx, stored)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, stored): // the queue does not park a record for this error
		return located
	default:
		return fmt.Errorf("%w; %w", located, err)
	}
}

func (d *Decoder) callOnUnmarshalError(ctx *Context, cause error) (err error) {
	defer RecoverAs(&err)
	if err := d.config.OnUnmarshalError(ctx, ctx.Record, cause); err != nil {
		return err
	}
	return ctx.Err() // as with an ack, an answer after the cancellation is ignored
}
