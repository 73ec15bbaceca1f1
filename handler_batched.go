package millrace

import (
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
)

// batchedHandler has one batch in flight: across all claims or, with PerPartition, per claim.
type batchedHandler struct {
	output       *deliver.Output
	limits       batch.Limits
	perPartition bool
	breaker      bool
	deliver      func(*batch.Batch) // sends a batch message by message, or as one message

	mu     sync.Mutex
	shared *batch.Batcher // runs while there are claims, unless perPartition is set
	claims int            // how many claims use shared
}

func newBatchedHandler(config SubscriberConfig, output *deliver.Output, whole bool) *batchedHandler {
	shape := config.batchShape()
	h := &batchedHandler{
		output:       output,
		limits:       config.batchLimits(whole),
		perPartition: shape.PerPartition,
		breaker:      config.Breaker != nil,
	}
	h.deliver = h.deliverEach
	if whole {
		h.deliver = batch.NewWholeSender(output, shape.PerPartition).Deliver
	}
	return h
}

func (h *batchedHandler) handle(c *deliver.Claim) {
	if h.perPartition {
		b := batch.Start(h.limits, h.deliver)
		defer b.Stop()
		b.Serve(c)
		return
	}
	b := h.joinShared()
	defer h.leaveShared(b)
	b.Serve(c)
}

func (h *batchedHandler) idle(c *deliver.Claim) { c.CallOnIdle() }

// joinShared returns the Batcher that all claims share, which the first of them starts.
func (h *batchedHandler) joinShared() *batch.Batcher {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.claims == 0 {
		h.shared = batch.Start(h.limits, h.deliver)
	}
	h.claims++
	return h.shared
}

// leaveShared stops the shared Batcher when its last claim leaves.
func (h *batchedHandler) leaveShared(b *batch.Batcher) {
	h.mu.Lock()
	h.claims--
	last := h.claims == 0
	h.mu.Unlock()
	if last {
		b.Stop()
	}
}

// deliverEach sends a batch's messages without waiting for their answers, and settles them in order as the answers come.
func (h *batchedHandler) deliverEach(b *batch.Batch) {
	b.Link(false)
	items := b.Items
	sent, settled := h.sendEach(b)

	for ; settled < sent && !b.IsExpired(); settled++ {
		result := items[settled].Await(b.Expired())
		if result == deliver.Abandoned {
			break
		}
		items[settled].Settle(result)
	}

	// The items that are left were not sent, or are past the deadline. Every answer is
	// taken before any context ends, since an ack that answers the cancellation must not count.
	results := make([]deliver.Outcome, len(items)-settled)
	for i := range sent - settled {
		results[i] = items[settled+i].Await(b.Expired())
	}
	for i, result := range results {
		items[settled+i].Settle(result)
	}
}

// sendEach sends the messages in order until the batch is halted, and returns how many items it has sent and settled.
// It settles while it waits to send, since a receiver may wait for an acked message's context to end before it takes the next.
func (h *batchedHandler) sendEach(b *batch.Batch) (sent, settled int) {
	items := b.Items
	for sent < len(items) && !b.IsHalted() && !items[sent].Withdrawn() && items[sent].Claim().Live() {
		if h.breaker {
			settled += settleAnswered(items[settled:sent])
			if items[sent].Withdrawn() { // One of those answers has opened the breaker.
				break
			}
		}
		next := &items[sent]
		if next.Skipped() || h.output.Offer(next.Message) {
			next.NoteSent()
			sent++
			continue
		}
		var oldest *message.Message // the first that is sent and not settled, if there is one
		if settled < sent {
			oldest = items[settled].Message
			if items[settled].Skipped() || deliver.IsAcked(oldest) {
				items[settled].Settle(deliver.Acked)
				settled++
				continue
			}
		}
		taken := h.output.SendUnlessAnswered(next.Message, oldest, b.Halted())
		switch {
		case taken:
			next.NoteSent()
			sent++
		case oldest != nil && deliver.IsNacked(oldest):
			items[settled].Settle(deliver.Nacked)
			settled++
		}
	}
	return sent, settled
}

// settleAnswered settles the leading items that are answered, and returns how many. A breaker
// that hears of their nacks before the next send can spare a dependency the rest of the batch.
func settleAnswered(sent []batch.Item) (n int) {
	for ; n < len(sent) && sent[n].Answered(); n++ {
		sent[n].Settle(sent[n].Await(nil))
	}
	return n
}
