package batch

import (
	"cmp"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/flow"
)

// WholeSender sends each of a subscription's batches as one message, for a batch handler. It is safe for concurrent use.
type WholeSender struct {
	output       *deliver.Output
	perPartition bool

	mu sync.Mutex
	// overdue has the envelopes whose handlers have outlasted their claims. The partition's next batch waits
	// for the handler. Batches across partitions all use the zero key.
	overdue map[topicPartition]*Envelope
}

type topicPartition struct {
	topic     string
	partition int32
}

// NewWholeSender returns a WholeSender. perPartition promises that each batch is of one claim.
func NewWholeSender(output *deliver.Output, perPartition bool) *WholeSender {
	return &WholeSender{output: output, perPartition: perPartition, overdue: map[topicPartition]*Envelope{}}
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
		if s.awaitOverdue(key, b) && !b.IsHalted() && !b.anyDraining() && !b.anyWithdrawn() {
			ctx.StartBatchSpan(contexts)
			ctx.StandFor(contexts)
			results = s.send(ctx, key, b, msgs, contexts)
		}
	}
	if results != nil && cmp.Or(results...) == nil && b.settleAllAcked() {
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

// awaitOverdue waits until the handler of the batch before b has returned. It returns false if b is halted first.
func (s *WholeSender) awaitOverdue(key topicPartition, b *Batch) bool {
	s.mu.Lock()
	last := s.overdue[key]
	s.mu.Unlock()
	return last == nil || last.awaitReturn(b.halted)
}

// noteOverdue keeps a closed envelope if its handler is still running.
func (s *WholeSender) noteOverdue(key topicPartition, b *Batch, e *Envelope) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.overdue, key)
	if e.handlerRuns() {
		s.overdue[key] = e
		b.partitions[0].claim.Logger().Info("A batch handler goes on though its context is cancelled; the next batch waits for it", nil)
	}
}

// send returns each message's result, or nil if the batch is halted before a receiver takes it.
func (s *WholeSender) send(ctx *deliver.Context, key topicPartition, b *Batch, msgs []*message.Message, contexts []*deliver.Context) []error {
	e, carrier := NewEnvelope(ctx, msgs)
	defer s.noteOverdue(key, b, e)
	if !s.output.Send(carrier, b.Halted()) {
		ctx.EndSpan(deliver.Abandoned)
		return nil
	}
	for i := range b.Items {
		b.Items[i].NoteSent()
	}
	results := e.await(b.expired, carrier)
	if len(msgs) > 0 && e.failedAsOne() && !b.anyDraining() {
		deliver.FailCall(contexts, flow.Unknown, results[0])
	}
	if ctx.Span != nil && cmp.Or(results...) != nil {
		ctx.EndSpan(deliver.Nacked)
	} else {
		ctx.EndSpan(deliver.Acked)
	}
	return results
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
