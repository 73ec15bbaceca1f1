package millrace

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/msgctx"
	"github.com/millrace/millrace/internal/replay"
)

// decoder makes messages of records.
type decoder struct {
	values           context.Context // the caller's, without its cancellation
	unmarshaler      Unmarshaler
	onUnmarshalError func(context.Context, *sarama.ConsumerMessage, error) error
	deadLetters      replay.Link // may be nil
	tracing          tracing
}

func newDecoder(ctx context.Context, config SubscriberConfig) decoder {
	d := decoder{values: context.WithoutCancel(ctx), unmarshaler: config.Unmarshaler, onUnmarshalError: config.OnUnmarshalError}
	if config.OTELEnabled {
		d.tracing = contexts
	}
	if config.DeadLetters != nil {
		d.deadLetters = config.DeadLetters.SubscriberLink()
	}
	return d
}

// decode returns a fresh message, or none if the record is skipped or parked.
// The context of that work ends with lifetime. r is nil for a live record.
func (d *decoder) decode(lifetime context.Context, owner *msgctx.Owner, record *sarama.ConsumerMessage, r *replay.Replay) (attempt, error) {
	ctx, err := msgctx.Unmarshal(d.valuesOf(record, r), d.unmarshaler, record)
	if ctx.Owner, ctx.Replay = owner, r; err != nil {
		defer ctx.Within(lifetime)()
		return attempt{}, d.reject(ctx, err)
	}
	return attempt{ctx.Message, ctx}, nil
}

func (d *decoder) valuesOf(record *sarama.ConsumerMessage, r *replay.Replay) context.Context {
	if d.tracing == untraced {
		return d.values
	}
	return traceOf(d.values, record, r)
}

// hold parks a record behind an earlier one of its key.
func (d *decoder) hold(lifetime context.Context, owner *msgctx.Owner, record *sarama.ConsumerMessage) error {
	ctx := &msgctx.Context{Values: d.valuesOf(record, nil), Record: record, Owner: owner}
	defer ctx.Within(lifetime)()
	return d.deadLetters.Hold(ctx)
}

// reject returns nil if OnUnmarshalError lets the record go, or DeadLetters has stored it.
func (d *decoder) reject(ctx *msgctx.Context, cause error) error {
	record := ctx.Record
	located := fmt.Errorf("cannot unmarshal topic %s, partition %d, offset %d: %w", record.Topic, record.Partition, record.Offset, cause)
	// A dead letter's error leaves the place out, so that a summary can count equal ones.
	stored := fmt.Errorf("cannot unmarshal: %w", cause)

	if ctx.Owner.Lapsed != nil && ctx.Owner.Lapsed() {
		return located // it is the next owner's to decide
	}
	if ctx.Replay != nil && !ctx.Replay.First {
		return stored // a skip would resolve an entry that no handler has seen
	}
	if d.onUnmarshalError != nil {
		switch err := d.ask(ctx, located); {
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
	case d.deadLetters == nil:
		return located
	}
	switch err := d.deadLetters.Park(ctx, stored); {
	case err == nil:
		return nil
	case errors.Is(err, stored): // it is not to be parked
		return located
	default:
		return fmt.Errorf("%w; %w", located, err)
	}
}

func (d *decoder) ask(ctx *msgctx.Context, cause error) (err error) {
	defer msgctx.RecoverAs(&err)
	if err := d.onUnmarshalError(ctx, ctx.Record, cause); err != nil {
		return err
	}
	return ctx.Err() // as with an ack, an answer after the cancellation is ignored
}
