package batch

import (
	"cmp"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/flow"
)

// WholeSender sends each of a subscription's batches as one message, for a batch handler. It is safe for concurrent use.
type WholeSender struct {
	output       *deliver.Output
	perPartition bool
	overdue      overdue // Batches across partitions all use the zero key.
}

// NewWholeSender returns a WholeSender. perPartition promises that each batch is of one claim.
func NewWholeSender(output *deliver.Output, perPartition bool) *WholeSender {
	return &WholeSender{output: output, perPartition: perPartition}
}

// Deliver sends the batch in an Envelope, and settles the items by the batch handler's results.
func (s *WholeSender) Deliver(b *Batch) {
	contexts := b.Link(true)
	msgs := make([]*message.Message, 0, len(b.Items))
	for i := range b.Items {
		if !b.Items[i].Skipped() {
			msgs = append(msgs, b.Items[i].Message)
		}
	}
	var results []error // one for each of msgs; nil unless the batch is sent
	if len(msgs) > 0 || b.idle {
		ctx, key := s.contextFor(b)
		defer ctx.Cancel()
		if s.overdue.await(b.halted, key) && !b.IsHalted() && !b.anyDraining() && !b.anyWithdrawn() {
			ctx.StartBatchSpan(contexts)
			ctx.StandFor(contexts)
			results = s.send(ctx, key, b, msgs, contexts)
		}
	}
	if len(b.Items) > 0 && b.Items[0].Claim().Transacts() {
		defer b.Items[0].Claim().Together()()
	} else if results != nil && cmp.Or(results...) == nil && b.settleAllAcked() {
		return
	}
	settleEach(b, results)
}

// contextFor returns the context of a batch's handler, and the batch's key in overdue.
func (s *WholeSender) contextFor(b *Batch) (*deliver.Context, topicPartition) {
	c := b.partitions[0].claim
	if s.perPartition {
		return c.NewContext(), topicPartition{c.Topic(), c.Partition()}
	}
	return c.NewSharedContext(b.Halted()), topicPartition{}
}

// send returns each message's result, or nil if the batch is halted before a receiver takes it.
func (s *WholeSender) send(ctx *deliver.Context, key topicPartition, b *Batch, msgs []*message.Message, contexts []*deliver.Context) []error {
	e, carrier := NewEnvelope(ctx, msgs)
	defer s.overdue.note(key, e, b.partitions[0].claim)
	if !s.output.Send(carrier, b.Halted()) {
		ctx.EndSpan(deliver.Abandoned)
		return nil
	}
	for i := range b.Items {
		b.Items[i].NoteSent()
	}
	results := e.await(b.expired, carrier)
	e.report(ctx, contexts, b.anyDraining)
	return results
}

// report tells the gate and the span of ctx how a closed Envelope has fared. A failure during a drain does not count for the gate.
func (e *Envelope) report(ctx *deliver.Context, contexts []*deliver.Context, draining func() bool) {
	if len(e.msgs) > 0 && e.failedAsOne() && !draining() {
		deliver.FailCall(contexts, flow.Unknown, e.results[0])
	}
	if cmp.Or(e.results...) == nil {
		ctx.EndSpan(deliver.Acked)
		return
	}
	ctx.EndSpan(deliver.Nacked)
	results := e.results
	for _, item := range contexts {
		if item.Gated() { // A record that is skipped has no result.
			item.NoteError(results[0])
			results = results[1:]
		}
	}
}

// settleEach settles the items one by one. results has an element for each item that is not
// skipped, or is nil if the batch was not sent. A failure during a drain does not count as a nack.
func settleEach(b *Batch, results []error) {
	for i := range b.Items {
		item := &b.Items[i]
		outcome := deliver.Acked
		switch {
		case item.Skipped():
		case results == nil || results[0] != nil && b.anyDraining():
			outcome = deliver.Abandoned
		case results[0] != nil:
			outcome = deliver.Nacked
			if item.replay != nil && item.replay.Failure() == nil {
				item.replay.Fail(results[0])
			}
		}
		if !item.Skipped() && results != nil {
			results = results[1:]
		}
		item.Settle(outcome)
	}
}
