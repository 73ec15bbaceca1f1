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

// RecoverAs must be deferred. It turns a panic into an error, so that one bad record cannot crash every restart.
func RecoverAs(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v", r)
	}
}
