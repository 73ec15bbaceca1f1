package millrace

import (
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/envelope"
	"github.com/millrace/millrace/internal/retry"
)

// batchedHandler has one batch in flight: across all claims, or per claim.
type batchedHandler struct {
	delivery     *delivery
	config       BatchConsumerConfig
	whole        bool          // a batch goes out as one envelope
	idleInterval time.Duration // for those

	mu     sync.Mutex
	shared *batcher // runs while there are claims, unless PerPartition
	claims int
	// The last envelope of each partition, or of NoPartition. Its handler may outlast its claim.
	sent map[int32]*envelope.Envelope
}

func newBatchedHandler(d *delivery, config SubscriberConfig, whole bool) *batchedHandler {
	return &batchedHandler{
		delivery: d, config: *config.BatchConsumerConfig,
		whole: whole, idleInterval: config.IdleInterval, sent: map[int32]*envelope.Envelope{},
	}
}

func (h *batchedHandler) handle(c *claim) {
	if h.config.PerPartition {
		b := h.start()
		defer b.stop()
		b.serve(c)
		return
	}
	b := h.joinShared()
	defer h.leaveShared(b)
	b.serve(c)
}

func (h *batchedHandler) start() *batcher {
	if h.whole {
		return startBatcher(h.config, h.delivery, h.idleInterval, h.deliverWhole)
	}
	return startBatcher(h.config, h.delivery, 0, h.deliver)
}

func (h *batchedHandler) joinShared() *batcher {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.claims == 0 {
		h.shared = h.start()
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
	b.introduce(false)
	members := b.members
	sent, settled := 0, 0
	for sent < len(members) && !retry.Stopped(b.halted) && members[sent].lane.claim.Live() {
		if members[sent].skipped() || h.delivery.offer(members[sent].msg) {
			members[sent].noteSent()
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
			members[sent].noteSent()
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
