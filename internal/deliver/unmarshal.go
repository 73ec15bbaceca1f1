package deliver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
)

// Unmarshal returns the record's Context, which has a Message that can be acked unless there is an error.
func Unmarshal(values context.Context, unmarshaler kafka.Unmarshaler, record *sarama.ConsumerMessage) (*Context, error) {
	if _, plain := unmarshaler.(kafka.DefaultMarshaler); plain && len(record.Headers) <= smallMap && !slices.Contains(record.Headers, nil) {
		return unmarshalPlain(values, record), nil
	}
	c := &Context{values: values, Record: record}
	msg, err := unmarshalWith(unmarshaler, record)
	if err != nil {
		return c, err
	}
	if own := msg.Context(); own != context.Background() { // the values that the Unmarshaler has set stay visible
		c.values = layered{values, context.WithoutCancel(own)}
	}
	c.Message = msg
	msg.SetContext(c)
	return c, nil
}

// unmarshalWith calls an Unmarshaler of the user's, and turns a panic or a missing message into an error.
func unmarshalWith(unmarshaler kafka.Unmarshaler, record *sarama.ConsumerMessage) (msg *message.Message, err error) {
	defer RecoverAs(&err)
	msg, err = unmarshaler.Unmarshal(record)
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

// smallMap is how many entries a map takes before it must grow.
const smallMap = 8

// unmarshalPlain gives what DefaultMarshaler does, with fewer allocations: it fills the map that a message comes with.
func unmarshalPlain(values context.Context, record *sarama.ConsumerMessage) *Context {
	both := &struct {
		Context
		message message.Message
	}{message: *message.NewMessage("", record.Value)}
	msg := &both.message
	both.values, both.Record, both.Message = values, record, msg
	msg.SetContext(&both.Context)
	for _, h := range record.Headers {
		if string(h.Key) != kafka.UUIDHeaderKey {
			msg.Metadata[string(h.Key)] = string(h.Value)
			continue
		}
		msg.UUID = string(h.Value)
	}
	return &both.Context
}

// layered looks for a value in first, and then in its embedded Context, which must never be cancelled.
type layered struct {
	context.Context
	first context.Context
}

func (c layered) Value(key any) any {
	if value := c.first.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// RecoverAs must be deferred. It turns a panic into an error, so that one bad record cannot crash every restart.
func RecoverAs(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v", r)
	}
}
