package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
)

var errSharedOutputs = errors.New("the handler has published with the batch's context, so the whole call counts as failed")

// callTransactional is Call under transactions: it drops what the failed messages have staged. delivery is the Context of ctx.
//
// Nothing says which message an output with the batch's context is for. So such a call succeeds or fails as a whole.
func callTransactional[E IndexedError](
	ctx context.Context, delivery *deliver.Context, msgs []*message.Message, handle func(context.Context, []*message.Message) error,
) (Results, error) {
	items := make([]*deliver.Context, len(msgs))
	for i, msg := range msgs {
		items[i] = deliver.ContextOf(msg.Context())
		if items[i] == nil || items[i].Message != msg {
			items[i] = cmp.Or(delivery.ItemWith(msg), items[i]) // Middleware may pass on a copy of the message, or replace its context.
		}
	}

	if len(msgs) > 0 {
		defer delivery.OpenCall()()
	}
	results, err := call[E](ctx, msgs, handle)
	if delivery.Record == nil && delivery.HasOutputs() {
		switch {
		case err == nil && slices.ContainsFunc(items, func(item *deliver.Context) bool { return item == nil || item.Record == nil }):
			err = errors.New("middleware has replaced the batch's messages, so the outputs with the batch's context belong to none")
		case err == nil:
			err = delivery.Share(items)
		case results.All == nil:
			err = fmt.Errorf("%w (%w)", err, errSharedOutputs)
		}
		results = Results{All: err}
		delivery.DropOutputs()
	}
	for i, item := range items {
		if results.Of(i) != nil {
			item.DropOutputs()
		}
	}
	return results, err
}
