package millrace

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
)

// MessageRecordFromCtx returns the record of a consumed message, as it was
// fetched. Do not change it: a redelivery is built from it.
func MessageRecordFromCtx(ctx context.Context) (*sarama.ConsumerMessage, bool) {
	record, ok := ctx.Value(recordKey{}).(*sarama.ConsumerMessage)
	return record, ok
}

// MessagePartitionFromCtx returns the partition of a consumed message.
func MessagePartitionFromCtx(ctx context.Context) (int32, bool) {
	return kafka.MessagePartitionFromCtx(ctx)
}

// MessagePartitionOffsetFromCtx returns the offset of a consumed message.
func MessagePartitionOffsetFromCtx(ctx context.Context) (int64, bool) {
	return kafka.MessagePartitionOffsetFromCtx(ctx)
}

// MessageTimestampFromCtx returns the record timestamp of a consumed message.
func MessageTimestampFromCtx(ctx context.Context) (time.Time, bool) {
	return kafka.MessageTimestampFromCtx(ctx)
}

// MessageKeyFromCtx returns the record key of a consumed message, which may be nil.
func MessageKeyFromCtx(ctx context.Context) ([]byte, bool) {
	return kafka.MessageKeyFromCtx(ctx)
}

type recordKey struct{}

// Messages answer to watermill-kafka's context keys, so handlers may keep its
// accessors. The keys are private, but each accessor shows its key to the
// context it is called with.
var (
	partitionKey = keyOf(kafka.MessagePartitionFromCtx)
	offsetKey    = keyOf(kafka.MessagePartitionOffsetFromCtx)
	timestampKey = keyOf(kafka.MessageTimestampFromCtx)
	recordKeyKey = keyOf(kafka.MessageKeyFromCtx)
)

func keyOf[T any](accessor func(context.Context) (T, bool)) any {
	spy := &keySpy{Context: context.Background()}
	accessor(spy)
	return spy.key
}

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

// messageContext is the context of one delivery. It costs one allocation, and
// makes a real cancellable context only for a handler that asks for Done.
type messageContext struct {
	values context.Context // never cancelled
	record *sarama.ConsumerMessage

	mu    sync.Mutex // orders cancel and the making of inner
	ended atomic.Bool
	inner atomic.Pointer[cancellable]
}

type cancellable struct {
	context.Context
	cancel context.CancelFunc
}

func (*messageContext) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *messageContext) Done() <-chan struct{} {
	if inner := c.inner.Load(); inner != nil {
		return inner.Done()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner.Load() == nil {
		ctx, cancel := context.WithCancel(c.values)
		if c.ended.Load() {
			cancel()
		}
		c.inner.Store(&cancellable{ctx, cancel})
	}
	return c.inner.Load().Done()
}

func (c *messageContext) Err() error {
	ended := c.ended.Load() // first: a context made after this is made cancelled
	if inner := c.inner.Load(); inner != nil {
		return inner.Err()
	}
	if ended {
		return context.Canceled
	}
	return nil
}

func (c *messageContext) Value(key any) any {
	switch key {
	case recordKey{}:
		return c.record
	case partitionKey:
		return c.record.Partition
	case offsetKey:
		return c.record.Offset
	case timestampKey:
		return c.record.Timestamp
	case recordKeyKey:
		return c.record.Key
	}
	// Through inner, so that a derived context finds it and needs no goroutine to follow it.
	if inner := c.inner.Load(); inner != nil {
		return inner.Value(key)
	}
	return c.values.Value(key)
}

func (c *messageContext) cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended.Store(true)
	if inner := c.inner.Load(); inner != nil {
		inner.cancel()
	}
}

// layered has the values of first, then those of its Context, which must never be cancelled.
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
