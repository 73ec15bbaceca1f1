package millrace

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
)

// decoder makes messages of records.
type decoder struct {
	values           context.Context // the caller's, without its cancellation
	unmarshaler      Unmarshaler
	onUnmarshalError func(context.Context, *sarama.ConsumerMessage, error) error
}

func newDecoder(ctx context.Context, config SubscriberConfig) decoder {
	return decoder{context.WithoutCancel(ctx), config.Unmarshaler, config.OnUnmarshalError}
}

// decode returns a fresh message, or none if OnUnmarshalError skips the record.
// That hook's context ends with lifetime.
func (d *decoder) decode(lifetime context.Context, record *sarama.ConsumerMessage) (attempt, error) {
	msg, err := d.unmarshal(record)
	if err != nil {
		err = fmt.Errorf("cannot unmarshal topic %s, partition %d, offset %d: %w", record.Topic, record.Partition, record.Offset, err)
		return attempt{}, d.skip(lifetime, record, err)
	}

	ctx := &messageContext{values: d.values, record: record}
	if own := msg.Context(); own != context.Background() {
		ctx.values = layered{d.values, context.WithoutCancel(own)}
	}
	msg.SetContext(ctx)
	return attempt{msg, ctx}, nil
}

func (d *decoder) unmarshal(record *sarama.ConsumerMessage) (msg *message.Message, err error) {
	defer recoverAs(&err)
	msg, err = d.unmarshaler.Unmarshal(record)
	switch {
	case err != nil:
		return nil, err
	case msg == nil:
		return nil, errors.New("the Unmarshaler returned no message and no error")
	case msg.Acked() == nil: // a struct literal, whose ack could not be awaited
		return msg.CopyWithContext(), nil
	}
	return msg, nil
}

// skip returns nil if OnUnmarshalError lets the record go.
func (d *decoder) skip(lifetime context.Context, record *sarama.ConsumerMessage, cause error) error {
	if d.onUnmarshalError == nil {
		return cause
	}
	ctx := &messageContext{values: d.values, record: record}
	defer ctx.cancel()
	defer context.AfterFunc(lifetime, ctx.cancel)()

	err := func() (err error) {
		defer recoverAs(&err)
		return d.onUnmarshalError(ctx, record, cause)
	}()
	if err == nil {
		err = ctx.Err() // as with an ack, an answer after the cancellation is ignored
	}
	if err == nil || errors.Is(err, cause) {
		return err
	}
	return fmt.Errorf("%w; OnUnmarshalError: %w", cause, err)
}

// recoverAs turns a panic into an error, so that one bad record cannot crash every restart.
func recoverAs(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v", r)
	}
}
