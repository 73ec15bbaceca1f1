package msgctx

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
)

// Unmarshal returns a message that can be acked, or else an error.
func Unmarshal(unmarshaler kafka.Unmarshaler, record *sarama.ConsumerMessage) (msg *message.Message, err error) {
	defer RecoverAs(&err)
	if _, plain := unmarshaler.(kafka.DefaultMarshaler); plain && len(record.Headers) <= smallMap {
		return unmarshalPlain(record), nil
	}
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

// unmarshalPlain gives what DefaultMarshaler does, but fills the map that a message comes with instead of making another.
func unmarshalPlain(record *sarama.ConsumerMessage) *message.Message {
	msg := message.NewMessage("", record.Value)
	for _, h := range record.Headers {
		if string(h.Key) != kafka.UUIDHeaderKey {
			msg.Metadata[string(h.Key)] = string(h.Value)
			continue
		}
		msg.UUID = string(h.Value)
	}
	return msg
}

// RecoverAs must be deferred. It turns a panic into an error, so that one bad record cannot crash every restart.
func RecoverAs(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v", r)
	}
}
