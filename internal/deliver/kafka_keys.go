package deliver

import (
	"context"

	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
)

// A Context answers to watermill-kafka's context keys, so that handlers may keep that library's
// accessors. The keys are private, but each accessor shows its key to the context that it is called with.
var (
	partitionKey = keyOf(kafka.MessagePartitionFromCtx)
	offsetKey    = keyOf(kafka.MessagePartitionOffsetFromCtx)
	timestampKey = keyOf(kafka.MessageTimestampFromCtx)
	recordKey    = keyOf(kafka.MessageKeyFromCtx)
)

// subscribeTopicKey lets middleware that is called directly learn its topic as it does on a Router.
var subscribeTopicKey = keyOf(func(ctx context.Context) (string, bool) { return message.SubscribeTopicFromCtx(ctx), true })

// keyOf returns the context key that an accessor asks for.
func keyOf[T any](accessor func(context.Context) (T, bool)) any {
	spy := &keySpy{Context: context.Background()}
	accessor(spy)
	return spy.key
}

// keySpy is a context that notes the last key that it was asked for.
type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

// kafkaValue returns the value for one of watermill-kafka's keys. A context without a record has at most a partition.
func (c *Context) kafkaValue(key any) any {
	switch {
	case c.Record == nil && key == partitionKey && c.Origin.claim != nil:
		return c.Origin.claim.Partition()
	case c.Record == nil:
		return nil
	case key == partitionKey:
		return c.Record.Partition
	case key == offsetKey:
		return c.Record.Offset
	case key == timestampKey:
		return c.Record.Timestamp
	}
	return c.Record.Key
}
