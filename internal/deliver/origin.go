package deliver

import (
	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
)

// Origin is where a delivery comes from: a claim, a batch across claims, a snapshot, or a dead-letter
// queue that runs a handler itself. It links a message's Context to the claim and the subscription.
type Origin struct {
	Group       string          // the consumer group, if there is one
	ReplayTopic string          // the dead-letter topic whose replays are delivered, if there is one
	Feed        replay.Feed     // gives those replays; may be nil
	Draining    <-chan struct{} // closed once nothing new is delivered

	subscription *Subscription // nil unless the delivery is a subscription's
	claim        *Claim        // nil unless the delivery is of just one claim
	lapsed       func() bool   // reports whether the partitions may be another member's by now; nil if they cannot be

	// expired is the claim's Expired if the handler is called directly, and otherwise nil. No goroutine
	// waits for such a handler's answer, so its context must follow the claim by itself.
	expired <-chan struct{}
}

// Stopping reports whether nothing new is delivered. Unlike Draining, it is up to date in a process that was frozen.
func (o *Origin) Stopping() bool { return retry.Stopped(o.Draining) || o.hasLapsed() }

func (o *Origin) hasLapsed() bool { return o.lapsed != nil && o.lapsed() }

// NewContext returns a context that has no record, for an idle call or a whole batch of this claim alone. Its Cancel must follow.
func (c *Claim) NewContext() *Context {
	return &Context{values: c.subscription.decoder.values, Origin: &c.origin}
}

// NewSharedContext is NewContext for a whole batch that may also hold the records of other claims.
// draining must be closed as soon as one of those claims drains.
func (c *Claim) NewSharedContext(draining <-chan struct{}) *Context {
	origin := c.origin
	origin.Draining, origin.claim = draining, nil
	return &Context{values: c.subscription.decoder.values, Origin: &origin}
}

// NewSkippedContext returns a context that stands in a batch for a record that is skipped or parked.
// A checkpoint counts that record as done. r is nil for a live record.
func (c *Claim) NewSkippedContext(record *sarama.ConsumerMessage, version claim.LogVersion, r *replay.Replay) *Context {
	ctx := &Context{Record: record, Origin: &c.origin, Replay: r, logVersion: version}
	ctx.Parked.Store(true)
	return ctx
}

// batchLink lets each delivery of a batch find the others.
type batchLink struct {
	items []*Context // in the order of their sending
	whole bool       // a batch handler gets them in one call
	order Order
}

// Order says which messages of a batch keep their order.
type Order int

// The orders.
const (
	PartitionOrder Order = iota
	KeyOrder
	NoOrder
)

// Line names the messages of a batch that keep their order among each other. It is comparable.
type Line struct {
	origin *Origin
	key    string
	alone  *Context
}

// Line returns the line of a delivery that has a record.
func (c *Context) Line() Line {
	switch {
	case c.InKeyOrder():
		return Line{origin: c.Origin, key: string(c.Record.Key)}
	case c.inBatchByKey():
		return Line{alone: c}
	}
	return Line{origin: c.Origin}
}

// InKeyOrder reports whether the delivery is in a batch where a failure takes the later messages of its key with it. c may be nil.
func (c *Context) InKeyOrder() bool { return c != nil && c.batch != nil && c.batch.order == KeyOrder }

// inBatchByKey reports whether the delivery is in a batch that runs beside others of its partition.
func (c *Context) inBatchByKey() bool { return c.batch != nil && c.batch.order != PartitionOrder }

// LinkBatch tells the contexts of a batch of each other, so that a checkpoint of one message can cover those
// before it. whole says that a batch handler gets the batch. Call LinkBatch before any of the messages is sent.
func LinkBatch(items []*Context, whole bool, order Order) {
	link := &batchLink{items: items, whole: whole, order: order}
	for _, item := range items {
		item.batch = link
	}
}

// ItemWith returns the delivery in c's batch that has this very message, or nil. c may be nil.
func (c *Context) ItemWith(msg *message.Message) *Context {
	if c == nil || c.batch == nil {
		return nil
	}
	for _, item := range c.batch.items {
		if item.Message == msg {
			return item
		}
	}
	return nil
}

// inWholeBatch reports whether a batch handler gets the delivery.
func (c *Context) inWholeBatch() bool { return c.batch != nil && c.batch.whole }

// StandFor makes c, the context of a batch handler's call, stand for the linked items in a PauseFor.
func (c *Context) StandFor(items []*Context) {
	if len(items) > 0 {
		c.batch = items[0].batch
	}
}
