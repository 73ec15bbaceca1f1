package inbox

import (
	"context"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
)

// BatchMiddleware is Middleware for a batch handler, with one transaction for the call. h gets only the messages that are not
// noted, and is not called if that leaves none. An idle call gets a transaction too. On a Router, Middleware acts as this by itself.
//
// After a BatchError or a nack the whole transaction is rolled back, and h runs again without the messages that failed. The
// messages behind a failed one in its partition, or under KeyConcurrent its key, are left out too, and come again after it.
func (i *Inbox) BatchMiddleware(h millrace.BatchHandlerFunc) millrace.BatchHandlerFunc {
	return func(ctx context.Context, msgs []*message.Message) error {
		c := &batchCall{inbox: i, handler: h, idle: len(msgs) == 0, failed: millrace.BatchError{}}
		c.prepare(msgs)
		for done := false; !done; {
			c.leaveOutFailed()
			var err error
			if done, err = c.try(ctx); err != nil {
				return err // Only a last try commits, so nothing of the batch is stored.
			}
		}
		if len(c.failed) == 0 {
			return nil
		}
		return c.failed
	}
}

// batchCall is one call of BatchMiddleware's handler.
type batchCall struct {
	inbox   *Inbox
	handler millrace.BatchHandlerFunc
	idle    bool

	items   []item
	pending []int               // the indexes of the items that the next try has
	failed  millrace.BatchError // by the same indexes
}

func (c *batchCall) prepare(msgs []*message.Message) {
	c.items, c.pending = make([]item, len(msgs)), make([]int, len(msgs))
	for k, msg := range msgs {
		var err error
		c.pending[k] = k
		if c.items[k], err = c.inbox.prepare(msg); err != nil {
			c.failed[k] = err
		}
	}
	if c.idle {
		return
	}
	// Outer middleware may call with a part of a batch, and an earlier call may have left a message unfinished.
	overtaking := c.items[0].delivery.BehindUnfinished()
	for k, it := range c.items {
		if overtaking[it.delivery] {
			c.holdBack(k)
		}
	}
}

// leaveOutFailed takes the failed items out of pending, with those behind them. Once such a
// follower were noted, no redelivery could put its effect after that of the failed one.
func (c *batchCall) leaveOutFailed() {
	if len(c.failed) == 0 {
		return
	}
	blocked := map[deliver.Line]bool{}
	c.pending = c.pending[:0]
	for k, it := range c.items {
		d := it.delivery
		ordered := d != nil && (d.Replay == nil || d.InKeyOrder()) // Only held keys give replays an order.
		switch {
		case ordered && blocked[d.Line()]:
			c.holdBack(k)
		case c.failed[k] == nil:
			c.pending = append(c.pending, k)
		case ordered:
			blocked[d.Line()] = true
		}
	}
}

// holdBack makes an item come again without having spent an attempt.
func (c *batchCall) holdBack(k int) {
	c.failed[k] = batch.ErrBehind
	if d := c.items[k].delivery; d.Gated() && !d.InKeyOrder() { // A batch by key knows ErrBehind by itself.
		d.GiveBack(0)
	}
}

// try runs the pending items in one transaction. If it is not done, it has rolled back, and has added to failed.
func (c *batchCall) try(ctx context.Context) (done bool, err error) {
	if len(c.pending) == 0 && !c.idle {
		return true, nil
	}
	t, verdicts, err := c.inbox.begin(ctx, c.itemsAt(c.pending))
	if err != nil {
		return false, err
	}
	defer t.end()

	var fresh []int
	refused := false
	for at, k := range c.pending {
		switch v := verdicts[at]; {
		case v.refusal != nil:
			c.failed[k], refused = v.refusal, true
		case v.run:
			fresh = append(fresh, k)
		}
	}
	if refused || len(fresh) == 0 && !c.idle {
		return !refused, nil
	}
	return c.run(ctx, t, fresh)
}

// run calls the handler with the items that t has noted, and commits if all of them succeed.
func (c *batchCall) run(ctx context.Context, t *transaction, fresh []int) (done bool, err error) {
	lent := make([]*message.Message, len(fresh))
	for at, k := range fresh {
		lent[at] = t.lend(c.items[k].msg)
	}
	results, err := batch.Call[millrace.BatchError](t.within(ctx), lent, c.handler)
	if err == nil {
		return true, t.commit(ctx, c.itemsAt(fresh)...)
	}

	if results.All == nil && t.lost(ctx) {
		for _, k := range fresh {
			c.failed[k] = dlq.Permanent(c.inbox.named(errLost))
		}
		return true, nil
	}
	// In an aborted transaction every statement after the first failure fails too, whatever its message.
	onlyFirst := results.All == nil && t.aborted(ctx)
	for at, k := range fresh {
		failure := results.Of(at)
		if failure == nil {
			continue
		}
		if deliver.IsNacked(lent[at]) {
			c.items[k].msg.Nack()
		}
		if results.All == nil && failure != batch.ErrBehind { //nolint:errorlint // it is this very value
			c.failed[k] = markedAs(err, failure)
		}
		if onlyFirst {
			break
		}
	}
	if results.All == nil && !slices.ContainsFunc(fresh, func(k int) bool { return c.failed[k] != nil }) {
		return false, batch.ErrBehind // Another try would have the same items.
	}
	return false, results.All
}

func (c *batchCall) itemsAt(indexes []int) []item {
	if len(indexes) == len(c.items) {
		return c.items
	}
	items := make([]item, len(indexes))
	for at, k := range indexes {
		items[at] = c.items[k]
	}
	return items
}
