package batch

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/retry"
)

// ErrBehind is the result of a message that comes again because an earlier one of its key has failed. It spends no attempt.
var ErrBehind = fmt.Errorf("an earlier message of its key has failed: %w", deliver.ErrGivenBack)

// withoutFollowers takes each ErrBehind out of an E that has other errors too. An error that wraps ErrBehind is not logged.
func withoutFollowers[E IndexedError](err error) error {
	named, ok := err.(E) //nolint:errorlint // the dead-letter middleware does not wrap it
	if !ok {
		return err
	}
	own := maps.Clone(named)
	maps.DeleteFunc(own, func(_ int, failure error) bool { return failure == ErrBehind }) //nolint:errorlint // it is this very value
	if len(own) == 0 {
		return err
	}
	return own
}

// KeySender sends the batches of KeyConcurrent and Unordered, each of one claim and as one message. It is safe for concurrent use.
type KeySender struct {
	output  *deliver.Output
	order   deliver.Order
	overdue overdue
}

// NewKeySender returns a KeySender for batches that keep the given order.
func NewKeySender(output *deliver.Output, order deliver.Order) *KeySender {
	return &KeySender{output: output, order: order}
}

// AwaitOverdue waits for the calls that have outlasted the partition's last claim, since they may hold any key. It also returns when c drains.
func (s *KeySender) AwaitOverdue(c *deliver.Claim) {
	s.overdue.await(c.DrainContext(), topicPartition{c.Topic(), c.Partition()})
}

// Send has the batch handler called with the messages of contexts, which is empty for an idle call. It returns
// each message's result, or false if stop is closed or the claim drains before a receiver takes the batch.
func (s *KeySender) Send(c *deliver.Claim, contexts []*deliver.Context, stop <-chan struct{}) (results []error, sent bool) {
	if retry.Stopped(stop) || !c.Live() {
		return nil, false
	}
	deliver.LinkBatch(contexts, true, s.order)
	msgs := make([]*message.Message, len(contexts))
	for i, item := range contexts {
		msgs[i] = item.Message
	}
	ctx := c.NewContext()
	defer ctx.Cancel()
	ctx.StartBatchSpan(contexts)
	ctx.StandFor(contexts)

	e, carrier := NewEnvelope(ctx, msgs)
	if !s.output.Send(carrier, stop) {
		ctx.EndSpan(deliver.Abandoned)
		return nil, false
	}
	c.AddInFlight(len(msgs))
	defer c.AddInFlight(-len(msgs))
	results = e.await(c.Lifetime(), carrier)
	e.report(ctx, contexts, func() bool { return !c.Live() })
	if s.order == deliver.KeyOrder {
		s.overdue.note(topicPartition{c.Topic(), c.Partition()}, e, c)
	}
	return results, true
}

// keyedDeliveries has the delivery of each message of a batch by key. An element is nil for a message that is not of such a batch.
type keyedDeliveries []*deliver.Context

// inKeyOrder returns the deliveries of msgs, or nil if they are not of a batch that keeps key order.
// ctx is that of their call, which still knows a message whose own context has been replaced.
func inKeyOrder(ctx context.Context, msgs []*message.Message) keyedDeliveries {
	call := deliver.ContextOf(ctx)
	if len(msgs) < 2 || !call.InKeyOrder() && !deliver.ContextOf(msgs[0].Context()).InKeyOrder() {
		return nil
	}
	keyed := make(keyedDeliveries, len(msgs))
	for i, msg := range msgs {
		delivery := deliver.ContextOf(msg.Context())
		if delivery == nil || delivery.Message != msg {
			delivery = cmp.Or(call.ItemWith(msg), delivery) // Middleware may pass on a copy of the message.
		}
		if delivery.InKeyOrder() && delivery.Record != nil {
			keyed[i] = delivery
		}
	}
	return keyed
}

// behind returns the indexes of the messages that follow a failed one of their key.
func (k keyedDeliveries) behind(failed func(i int) bool) map[int]bool {
	followers, failedKeys := map[int]bool{}, map[string]bool{}
	for i, delivery := range k {
		switch {
		case delivery == nil:
		case failedKeys[string(delivery.Record.Key)]:
			followers[i] = true
		case failed(i):
			failedKeys[string(delivery.Record.Key)] = true
		}
	}
	return followers
}
