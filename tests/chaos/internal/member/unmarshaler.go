package member

import (
	"strconv"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

const madeKey = "chaos-made"

// timedUnmarshaler notes when each message is made. Millrace makes a fresh one for
// every delivery, so the message cannot have been handed out before that time.
type timedUnmarshaler struct{}

func (timedUnmarshaler) Unmarshal(record *sarama.ConsumerMessage) (*message.Message, error) {
	msg, err := millrace.DefaultMarshaler{}.Unmarshal(record)
	if err == nil {
		msg.Metadata.Set(madeKey, strconv.FormatInt(int64(history.Now()), 10))
	}
	return msg, err
}

func madeAt(msg *message.Message) (history.Time, error) {
	made, err := strconv.ParseInt(msg.Metadata.Get(madeKey), 10, 64)
	return history.Time(made), err
}
