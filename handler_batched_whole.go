package millrace

import (
	"cmp"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/envelope"
	"github.com/millrace/millrace/internal/msgctx"
)

// deliverWhole sends the batch in an envelope, and settles the members by its handler's results.
func (h *batchedHandler) deliverWhole(b *batch) {
	b.introduce(true)
	msgs := make([]*message.Message, 0, len(b.members))
	for i := range b.members {
		if !b.members[i].skipped() {
			msgs = append(msgs, b.members[i].msg)
		}
	}
	var results []error // nil unless it is sent
	if len(msgs) > 0 || b.idle {
		owner := b.lanes[0].claim.owner
		if !h.config.PerPartition {
			owner.Draining, owner.Partition, owner.Claim = b.halted, msgctx.NoPartition, nil
		}
		ctx := &msgctx.Context{Values: h.delivery.values, Owner: &owner}
		defer ctx.Cancel()
		results = h.send(ctx, b, msgs)
	}
	if results != nil && cmp.Or(results...) == nil && b.settleAcked() {
		return
	}

	for _, m := range b.members {
		result := acked
		switch {
		case m.skipped():
		case results == nil || results[0] != nil && b.draining():
			result = abandoned
		case results[0] != nil:
			if result = nacked; m.replay != nil && m.replay.Failure() == nil {
				m.replay.Fail(results[0])
			}
		}
		if !m.skipped() && results != nil {
			results = results[1:]
		}
		m.settle(result)
	}
}

// send returns each message's result, or nil if the batch is halted first.
func (h *batchedHandler) send(ctx *msgctx.Context, b *batch, msgs []*message.Message) []error {
	h.mu.Lock()
	last := h.sent[ctx.Owner.Partition]
	h.mu.Unlock()
	if last != nil && !last.Over(b.halted) || b.draining() {
		return nil
	}
	if h.delivery.tracing != untraced && len(msgs) > 0 {
		startBatchProcess(ctx, b.members)
	}
	e, carrier := envelope.New(ctx, msgs)
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if delete(h.sent, ctx.Owner.Partition); e.Running() {
			h.sent[ctx.Owner.Partition] = e
			b.lanes[0].claim.Logger().Info("A batch handler goes on though its context is cancelled; the next batch waits for it", nil)
		}
	}()
	if !h.delivery.send(carrier, b.halted) {
		endProcess(ctx, abandoned)
		return nil
	}
	for i := range b.members {
		b.members[i].noteSent()
	}
	results := e.Await(carrier, b.expired)
	if ctx.Span != nil && cmp.Or(results...) != nil {
		endProcess(ctx, nacked)
	} else {
		endProcess(ctx, acked)
	}
	return results
}
