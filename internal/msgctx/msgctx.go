// Package msgctx is the context of a consumed message.
package msgctx

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
)

type selfKey struct{}

// From returns the Context that ctx derives from, or nil.
func From(ctx context.Context) *Context {
	c, _ := ctx.Value(selfKey{}).(*Context)
	return c
}

// Messages answer to watermill-kafka's context keys, so handlers may keep its
// accessors. The keys are private, but each accessor shows its key to the
// context it is called with.
var (
	partitionKey = keyOf(kafka.MessagePartitionFromCtx)
	offsetKey    = keyOf(kafka.MessagePartitionOffsetFromCtx)
	timestampKey = keyOf(kafka.MessageTimestampFromCtx)
	recordKey    = keyOf(kafka.MessageKeyFromCtx)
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

// Owner is who delivers a record.
type Owner struct {
	Group    string
	Serves   string          // the dead-letter topic whose replays it takes, if any
	Feed     replay.Feed     // of those; may be nil
	Draining <-chan struct{} // closed once it delivers nothing new
	// Lapsed reports whether its partitions may be another member's by now. It is nil if they cannot.
	Lapsed func() bool
	// Partition is NoPartition for a batch across partitions.
	Partition int32
	// Claim and Subscription are the root package's own, for Checkpoint. Either may be nil.
	Claim, Subscription any
}

// Stopping reports whether the Owner delivers nothing new. Unlike Draining, it is up to date in a process that was frozen.
func (o *Owner) Stopping() bool { return retry.Stopped(o.Draining) || o.Lapsed != nil && o.Lapsed() }

// NoPartition is an Owner's if it has several.
const NoPartition = -1

// Batch is the deliveries that are in flight together, in the order of their sending.
type Batch struct {
	Members []*Context
	Whole   bool // a batch handler gets it
}

// Context is the context of one delivery. It costs one allocation, and
// makes a real cancellable context only for a handler that asks for Done.
// But for the flags, its fields are constant once the message is handed over.
type Context struct {
	Values  context.Context         // never cancelled
	Record  *sarama.ConsumerMessage // nil for a whole batch, and for an idle call
	Owner   *Owner
	Replay  *replay.Replay   // nil for a live record
	Message *message.Message // nil if the record cannot be unmarshalled

	Span  trace.Span // of the delivery; nil if it has none
	Batch *Batch     // nil unless the model is Batch

	LogVersion int32 // of the log that a live Record was read from, as its claim counts them

	Parked  atomic.Bool // the broker has confirmed its dead letter
	Aside   atomic.Bool // it is unfinished, and left out of the batch handler's present call
	counted atomic.Bool

	mu    sync.Mutex // orders cancel and the making of inner
	ended atomic.Bool
	inner atomic.Pointer[cancellable]
}

type cancellable struct {
	context.Context
	cancel context.CancelFunc
}

// Deadline implements context.Context.
func (*Context) Deadline() (time.Time, bool) { return time.Time{}, false }

// Done implements context.Context.
func (c *Context) Done() <-chan struct{} {
	if inner := c.inner.Load(); inner != nil {
		return inner.Done()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner.Load() == nil {
		ctx, cancel := context.WithCancel(c.Values)
		if c.ended.Load() {
			cancel()
		}
		c.inner.Store(&cancellable{ctx, cancel})
	}
	return c.inner.Load().Done()
}

// Err implements context.Context.
func (c *Context) Err() error {
	ended := c.ended.Load() // first: a context made after this is made cancelled
	if inner := c.inner.Load(); inner != nil {
		return inner.Err()
	}
	if ended {
		return context.Canceled
	}
	return nil
}

// Value implements context.Context.
func (c *Context) Value(key any) any {
	switch key {
	case selfKey{}:
		return c
	case partitionKey, offsetKey, timestampKey, recordKey:
		return c.place(key)
	}
	// Through inner, so that a derived context finds it and needs no goroutine to follow it.
	if inner := c.inner.Load(); inner != nil {
		return inner.Value(key)
	}
	return c.Values.Value(key)
}

func (c *Context) place(key any) any {
	switch {
	case c.Record == nil && key == partitionKey && c.Owner.Partition != NoPartition:
		return c.Owner.Partition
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

// Acked reports whether the message is acked in a way that counts.
func (c *Context) Acked() bool {
	return c.Message != nil && (c.Batch == nil || !c.Batch.Whole) && retry.Stopped(c.Message.Acked())
}

// Count makes a delivery count as acked, whatever follows, unless it is already over or nacked. It reports whether it counts.
func (c *Context) Count() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended.Load() && c.Message != nil && !retry.Stopped(c.Message.Nacked()) {
		c.counted.Store(true)
	}
	return c.counted.Load()
}

// Counted reports whether a checkpoint has counted the delivery as acked.
func (c *Context) Counted() bool { return c.counted.Load() }

// Cancel ends the context.
func (c *Context) Cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended.Store(true)
	if inner := c.inner.Load(); inner != nil {
		inner.cancel()
	}
}

// Within has the context end with lifetime, or else when end is called.
func (c *Context) Within(lifetime context.Context) (end func()) {
	stop := context.AfterFunc(lifetime, c.Cancel)
	return func() {
		stop()
		c.Cancel()
	}
}
