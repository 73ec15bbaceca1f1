package deliver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/source"
)

// ErrRevoked is from a Checkpoint for a partition that this member has released or lost.
var ErrRevoked = errors.New("the partition was revoked")

var errNoGroup = errors.New("SubscriberConfig.ConsumerGroup is empty, so there is nowhere to commit")

// Checkpoint commits the partitions of msgs up to those messages. With no messages, it commits all
// that is acked in the subscription that ctx is from. millrace.Checkpoint gives the whole contract.
func Checkpoint(ctx context.Context, msgs []*message.Message) error {
	p := plan{marks: map[*Claim]*claim.Mark{}, covered: map[*batchLink]int{}, nacked: map[Line]bool{}}
	var err error
	if len(msgs) == 0 {
		err = p.addSubscription(ctx)
	}
	for _, msg := range msgs {
		err = errors.Join(err, p.addMessage(msg))
	}
	if err != nil {
		return err
	}
	return p.commit(ctx)
}

// plan is what one checkpoint is to commit.
type plan struct {
	marks   map[*Claim]*claim.Mark
	covered map[*batchLink]int // how many leading items of each batch are in marks
	nacked  map[Line]bool      // the keys that have a nacked message among those items
}

// followsNack reports whether an item of a batch by key is nacked, or behind a nacked one of its key. The
// handler may have skipped such an item. followsNack must be called for a batch's items in their order.
func (p plan) followsNack(item *Context) bool {
	if !item.InKeyOrder() {
		return false
	}
	if IsNacked(item.Message) {
		p.nacked[item.Line()] = true
	}
	return len(p.nacked) > 0 && p.nacked[item.Line()]
}

// addSubscription adds all that is finished in each claim of the subscription that ctx is from.
func (p plan) addSubscription(ctx context.Context) error {
	delivery := ContextOf(ctx)
	if delivery == nil || delivery.Origin.subscription == nil {
		return errors.New("give messages, or the context of a subscription's message, batch or idle call")
	}
	origin := delivery.Origin
	if origin.Group == "" {
		return errNoGroup
	}
	claims := origin.subscription.claims.List()
	if origin.claim != nil {
		claims = append(claims, origin.claim) // if the caller's own claim is released, the caller must hear of that
	}
	for _, c := range claims {
		p.marks[c] = &claim.Mark{All: true}
	}
	return nil
}

// addMessage adds a message as done, with those before it in its batch if they are handled in order.
func (p plan) addMessage(msg *message.Message) error {
	var delivery *Context
	if msg != nil {
		delivery = ContextOf(msg.Context())
	}
	switch {
	case delivery.Transactions() != nil:
		return errors.New("under Transactions a message commits with its ack and its outputs, and not before; give no messages, to commit what is acked")
	case delivery != nil && delivery.Replay != nil && delivery.batch == nil:
		return nil // a replay has no place to commit
	case delivery == nil || delivery.Record == nil || delivery.Origin.claim == nil:
		return errors.New("the message is not from a subscription's partition; for a Snapshot, call its Commit")
	case delivery.Origin.Group == "":
		return errNoGroup
	}

	if batch := delivery.batch; batch != nil && (batch.whole || !onRouter(msg)) {
		uncovered := batch.items[p.covered[batch]:]
		n := slices.Index(uncovered, delivery) + 1
		for _, item := range uncovered[:n] {
			p.add(item, !item.Aside.Load() && !p.followsNack(item))
		}
		p.covered[batch] += n
	}
	p.add(delivery, !p.followsNack(delivery))
	return nil
}

// onRouter reports whether a Router runs the message, or Consume does. A handler's name would not tell, since it may be empty.
func onRouter(msg *message.Message) bool { return message.SubscribeTopicFromCtx(msg.Context()) != "" }

// add lets the checkpoint reach as far as a delivery's record. The record itself is
// committed if the caller says that it is done, or if it is acked or parked.
func (p plan) add(delivery *Context, done bool) {
	if delivery.Replay != nil {
		return
	}
	c := delivery.Origin.claim
	if p.marks[c] == nil {
		p.marks[c] = &claim.Mark{}
	}
	mark := p.marks[c]
	mark.Through = append(mark.Through, delivery.place())
	counts := done && delivery.countAsAcked()
	if counts || delivery.ackCounts() || delivery.Parked.Load() {
		mark.Done = append(mark.Done, delivery.place())
	}
}

// commit marks every claim before it waits for any, so that one request can commit them all.
func (p plan) commit(ctx context.Context) (err error) {
	ctx, stop := outliveAck(ctx)
	defer stop()
	refusals := map[*Claim]error{}
	for c, mark := range p.marks {
		if c.Transacts() { // A mark could commit an acked message whose outputs are not yet kept.
			continue
		}
		mark.Done = append(mark.Done, c.activity.acked()...)
		refusals[c] = c.Mark(*mark)
	}
	for c := range p.marks {
		failure := refusals[c]
		if failure == nil {
			failure = c.Flush(ctx)
		}
		if errors.Is(failure, source.ErrReleased) {
			failure = ErrRevoked
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("topic %q, partition %d: %w", c.Topic(), c.Partition(), failure))
		}
		if errors.Is(failure, context.DeadlineExceeded) {
			break // the other claims are in the same request, and would wait as long in vain
		}
	}
	return err
}

// outliveAck returns ctx without its cancellation if ctx is that of an acked message. A caller
// may ack a message and then checkpoint with its context, which the ack ends.
func outliveAck(ctx context.Context) (context.Context, context.CancelFunc) {
	delivery := ContextOf(ctx)
	if delivery == nil || !delivery.ackCounts() {
		return ctx, func() {}
	}
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithCancel(context.WithoutCancel(ctx))
}
