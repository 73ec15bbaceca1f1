package millrace

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/msgctx"
	"github.com/millrace/millrace/internal/source"
)

// ErrPartitionRevoked is from a Checkpoint for a partition that this member has
// released or lost. The next owner, which may be this member, delivers what was not committed.
var ErrPartitionRevoked = errors.New("the partition was revoked")

// Checkpoint commits now, and returns once the broker has confirmed. It needs a ConsumerGroup.
// It waits for at most a minute, or sarama's Metadata.Timeout, and no longer than its partitions are this member's.
// One that fails while it waits may still be stored.
//
// It counts msgs as done, whatever their handler goes on to return, with all before them in their
// batch, in any partition. (Where a Router runs a batch's messages side by side, only msgs
// count.) Their partitions are committed up to them; with ManualCheckpoint, no further.
//
// With no msgs it commits all that is acked in the subscription that ctx is from: that of a
// message, a batch or an idle call. Either way it neither passes nor waits for an unfinished message.
func Checkpoint(ctx context.Context, msgs ...*message.Message) error {
	plan, covered := checkpointPlan{}, map[*msgctx.Batch]int{}
	err := plan.addSubscription(ctx, len(msgs) == 0)
	for _, msg := range msgs {
		err = errors.Join(err, plan.addMessage(msg, covered))
	}
	if err == nil {
		err = plan.commit(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot checkpoint: %w", err)
	}
	return nil
}

// checkpointPlan is what to commit, by partition.
type checkpointPlan map[*claim]*source.Mark

func claimOf(delivery *msgctx.Context) *claim {
	c, _ := delivery.Owner.Claim.(*claim)
	return c
}

func placeOf(delivery *msgctx.Context) source.Place {
	return source.Place{Offset: delivery.Record.Offset, Version: source.LogVersion(delivery.LogVersion)}
}

// onRouter reports whether a Router runs the message. A handler's name would not tell, since it may be empty.
func onRouter(msg *message.Message) bool { return message.SubscribeTopicFromCtx(msg.Context()) != "" }

func (p checkpointPlan) addSubscription(ctx context.Context, wanted bool) error {
	if !wanted {
		return nil
	}
	delivery := msgctx.From(ctx)
	if delivery == nil || delivery.Owner.Subscription == nil {
		return errors.New("give messages, or the context of a subscription's message, batch or idle call")
	}
	if delivery.Owner.Group == "" {
		return errNoGroup
	}
	claims := delivery.Owner.Subscription.(*claimSet).list()
	if own := claimOf(delivery); own != nil {
		claims = append(claims, own) // if it is released, the caller must hear of that
	}
	for _, c := range claims {
		p[c] = &source.Mark{All: true}
	}
	return nil
}

var errNoGroup = errors.New("SubscriberConfig.ConsumerGroup is empty, so there is nowhere to commit")

// addMessage keeps in covered how many leading members of each batch are added.
func (p checkpointPlan) addMessage(msg *message.Message, covered map[*msgctx.Batch]int) error {
	var delivery *msgctx.Context
	if msg != nil {
		delivery = msgctx.From(msg.Context())
	}
	switch {
	case delivery != nil && delivery.Replay != nil && delivery.Batch == nil:
		return nil // it has no place to commit
	case delivery == nil || delivery.Record == nil || claimOf(delivery) == nil:
		return errors.New("the message is not from a subscription's partition; for a Snapshot, call its Commit")
	case delivery.Owner.Group == "":
		return errNoGroup
	}

	if batch := delivery.Batch; batch != nil && (batch.Whole || !onRouter(msg)) {
		rest := batch.Members[covered[batch]:]
		n := slices.Index(rest, delivery) + 1
		for _, member := range rest[:n] {
			p.add(member, !member.Aside.Load())
		}
		covered[batch] += n
	}
	p.add(delivery, true)
	return nil
}

func (p checkpointPlan) add(delivery *msgctx.Context, done bool) {
	if delivery.Replay != nil {
		return
	}
	c := claimOf(delivery)
	if p[c] == nil {
		p[c] = &source.Mark{}
	}
	mark := p[c]
	mark.Through = append(mark.Through, placeOf(delivery))
	if done && delivery.Count() || delivery.Acked() || delivery.Parked.Load() {
		mark.Done = append(mark.Done, placeOf(delivery))
	}
}

func (p checkpointPlan) commit(ctx context.Context) (err error) {
	ctx, stop := outliveAck(ctx)
	defer stop()
	refusals := map[*claim]error{}
	for c, mark := range p {
		mark.Done = append(mark.Done, c.activity.acked()...)
		refusals[c] = c.Mark(*mark)
	}
	for c := range p {
		failure := refusals[c]
		if failure == nil {
			failure = c.Flush(ctx)
		}
		if errors.Is(failure, source.ErrReleased) {
			failure = ErrPartitionRevoked
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("partition %d: %w", c.Partition(), failure))
		}
		if errors.Is(failure, context.DeadlineExceeded) {
			break // one request commits them all, so the others would wait as long in vain
		}
	}
	return err
}

// outliveAck is for a caller that acks a message and then checkpoints with its context, which the ack ends.
func outliveAck(ctx context.Context) (context.Context, context.CancelFunc) {
	delivery := msgctx.From(ctx)
	if delivery == nil || !delivery.Acked() {
		return ctx, func() {}
	}
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithCancel(context.WithoutCancel(ctx))
}
