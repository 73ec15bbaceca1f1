package millrace

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
)

// ErrPartitionRevoked is from a Checkpoint for a partition that this member has
// released or lost. The next owner, which may be this member, delivers what was not committed.
var ErrPartitionRevoked = deliver.ErrRevoked

// Checkpoint commits now, and returns once the broker has confirmed. It needs a ConsumerGroup.
// It waits for at most a minute, or sarama's Metadata.Timeout, and no longer than its partitions are this member's.
// A checkpoint that fails while it waits may still be stored.
//
// It counts msgs as done, whatever their handler goes on to return, with all before them in their
// batch, in any partition. (Where a Router runs a batch's messages side by side, only msgs
// count.) Their partitions are committed up to them; with ManualCheckpoint, no further.
// In a batch under KeyConcurrent, a message behind a nacked one of its key never counts.
//
// With no msgs it commits all that is acked in the subscription that ctx is from: that of a
// message, a batch or an idle call. Either way it neither passes nor waits for an unfinished message.
// Under Transactions it takes no msgs, since a message commits only with its ack.
//
// It refuses a message that an inbox has given to its handler, since the inbox may yet roll that work back.
func Checkpoint(ctx context.Context, msgs ...*message.Message) error {
	for _, msg := range msgs {
		if msg != nil && deliver.InInbox(msg.Context()) {
			return errors.New("cannot checkpoint a message before its inbox has committed; call Checkpoint outside the inbox's middleware")
		}
	}
	if err := deliver.Checkpoint(ctx, msgs); err != nil {
		return fmt.Errorf("cannot checkpoint: %w", err)
	}
	return nil
}
