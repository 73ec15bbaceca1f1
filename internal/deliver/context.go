package deliver

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/replay"
)

// Context is the context of one delivery. Middleware and Checkpoint learn of the delivery through it.
// It costs one allocation, and makes a real cancellable context only for a handler that asks for Done.
// Once the message is sent, only staged and the atomic fields change.
type Context struct {
	values  context.Context         // never cancelled
	Record  *sarama.ConsumerMessage // nil for a whole batch, and for an idle call
	Origin  *Origin
	Replay  *replay.Replay   // nil for a live record
	Message *message.Message // nil if there is no record, or it is not unmarshalled

	Span  trace.Span // nil if the delivery has no span
	batch *batchLink // nil unless the message is in a batch

	number uint64              // of the run, for the breaker, if it has needed no permit
	run    atomic.Pointer[run] // nil while the gate has no need to know the delivery; rare facts go there, to keep this small

	logVersion claim.LogVersion // of the log that a live Record was read from

	Parked atomic.Bool   // the record's dead letter is stored, or staged for its transaction
	Aside  atomic.Bool   // the message is unfinished, and left out of the batch handler's present call
	marks  atomic.Uint32 // holds the marks that the delivery has reached

	mu     sync.Mutex                  // guards staged, and orders Cancel against countAsAcked and the making of inner
	inner  atomic.Pointer[cancellable] // nil until Done is called
	staged *staged                     // nil until something is staged for a transaction
}

// mark is something that has happened to a delivery. The marks share one word, which keeps a Context within 128 bytes.
type mark uint32

const (
	counted   mark = 1 << iota // a checkpoint has counted the message as acked
	concluded                  // End has begun; only in a batch under a breaker
	ended                      // the context is cancelled
)

func (c *Context) is(m mark) bool { return mark(c.marks.Load())&m != 0 }

func (c *Context) become(m mark) { c.marks.Or(uint32(m)) }

type cancellable struct {
	context.Context
	cancel context.CancelFunc
}

// over reports whether the context has ended, or is about to since its claim has expired.
func (c *Context) over() bool {
	return c.is(ended) || c.followsClaim() && isClosed(c.Origin.expired)
}

func (c *Context) followsClaim() bool { return c.Origin != nil && c.Origin.expired != nil }

// newInner returns the real context. The caller holds the mutex.
func (c *Context) newInner() *cancellable {
	ctx, cancel := context.WithCancel(c.values)
	switch {
	case c.over():
		cancel()
	case c.followsClaim():
		stop := context.AfterFunc(c.Origin.claim.Lifetime(), cancel)
		return &cancellable{ctx, func() {
			stop()
			cancel()
		}}
	}
	return &cancellable{ctx, cancel}
}

type contextKey struct{}

// ContextOf returns the Context that ctx derives from, or nil.
func ContextOf(ctx context.Context) *Context {
	c, _ := ctx.Value(contextKey{}).(*Context)
	return c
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
		c.inner.Store(c.newInner())
	}
	return c.inner.Load().Done()
}

// Err implements context.Context.
func (c *Context) Err() error {
	over := c.over() // read before inner: if it is set, any later inner is made cancelled
	if inner := c.inner.Load(); inner != nil {
		return inner.Err()
	}
	if over {
		return context.Canceled
	}
	return nil
}

// Value implements context.Context.
func (c *Context) Value(key any) any {
	switch key {
	case contextKey{}:
		return c
	case partitionKey, offsetKey, timestampKey, recordKey:
		return c.kafkaValue(key)
	}
	// A derived context that finds inner this way needs no goroutine to follow the cancellation.
	if inner := c.inner.Load(); inner != nil {
		return inner.Value(key)
	}
	return c.values.Value(key)
}

// Cancel ends the context.
func (c *Context) Cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.become(ended)
	if inner := c.inner.Load(); inner != nil {
		inner.cancel()
	}
}

// Within makes the context end with lifetime, or else when end is called.
func (c *Context) Within(lifetime context.Context) (end func()) {
	stop := context.AfterFunc(lifetime, c.Cancel)
	return func() {
		stop()
		c.Cancel()
	}
}

// FailReplay notes why the delivery's replay has failed, unless the delivery is over: the replay may then be running again.
func (c *Context) FailReplay(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.over() {
		c.Replay.Fail(err)
	}
}

// Counted reports whether a checkpoint has counted the message as acked.
func (c *Context) Counted() bool { return c.is(counted) }

// countAsAcked makes the message count as acked whatever follows, unless its delivery
// is already over or nacked. It reports whether the message counts.
func (c *Context) countAsAcked() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.over() && c.Message != nil && !IsNacked(c.Message) {
		c.become(counted)
	}
	return c.is(counted)
}

// ackCounts reports whether the message has an ack that finishes its record.
// In a whole batch no ack does: only the batch handler's result counts there.
func (c *Context) ackCounts() bool {
	return c.Message != nil && (c.batch == nil || !c.batch.whole) && IsAcked(c.Message)
}

// place returns where a live record is in its partition.
func (c *Context) place() claim.Place {
	return claim.Place{Offset: c.Record.Offset, Version: c.logVersion}
}
