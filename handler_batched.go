package millrace

import (
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/retry"
)

// batchedHandler has one batch in flight: across all claims, or per claim.
type batchedHandler struct {
	delivery *delivery
	config   BatchConsumerConfig

	mu     sync.Mutex
	shared *batcher // runs while there are claims, unless PerPartition
	claims int
}

func (h *batchedHandler) handle(c *claim) {
	if h.config.PerPartition {
		b := startBatcher(h.config, h.delivery, h.deliver)
		defer b.stop()
		b.serve(c)
		return
	}
	b := h.joinShared()
	defer h.leaveShared(b)
	b.serve(c)
}

func (h *batchedHandler) joinShared() *batcher {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.claims == 0 {
		h.shared = startBatcher(h.config, h.delivery, h.deliver)
	}
	h.claims++
	return h.shared
}

func (h *batchedHandler) leaveShared(b *batcher) {
	h.mu.Lock()
	h.claims--
	last := h.claims == 0
	h.mu.Unlock()
	if last {
		b.stop()
	}
}

// deliver sends the members one by one, and settles them in order as their
// answers come: also while it is still sending, since a receiver may wait for
// an acked message's context to end before it takes the next.
func (h *batchedHandler) deliver(b *batch) {
	members := b.members
	sent, settled := 0, 0
	for sent < len(members) && !retry.Stopped(b.halted) {
		if members[sent].skipped() || h.delivery.offer(members[sent].attempt) {
			sent++
			continue
		}
		oldest := &unanswered
		if settled < sent {
			oldest = members[settled].msg
		}
		if oldest == nil || retry.Stopped(oldest.Acked()) {
			members[settled].settle(acked)
			settled++
			continue
		}
		select {
		case h.delivery.output <- members[sent].msg:
			h.delivery.reader.took()
			sent++
		case <-oldest.Acked():
		case <-oldest.Nacked():
			members[settled].settle(nacked)
			settled++
		case <-b.halted:
		}
	}

	for ; settled < sent && !retry.Stopped(b.expired); settled++ {
		result := members[settled].await(b.expired)
		if result == abandoned {
			break
		}
		members[settled].settle(result)
	}

	// Past the deadline, take every answer there is before any context ends.
	results := make([]outcome, len(members)-settled)
	for i := range sent - settled {
		results[i] = members[settled+i].await(b.expired)
	}
	for i, result := range results {
		members[settled+i].settle(result)
	}
}

// unanswered is never acked or nacked: its channels are nil.
var unanswered message.Message
