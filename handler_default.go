package millrace

import (
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/source"
)

// defaultHandler has one message in flight per subscription.
type defaultHandler struct {
	delivery *delivery
	turn     chan struct{} // full while a message is in flight; waiting claims are served in order

	claims     atomic.Int32
	noteSerial func()
}

func newDefaultHandler(d *delivery, logger watermill.LoggerAdapter) *defaultHandler {
	return &defaultHandler{
		delivery: d,
		turn:     make(chan struct{}, 1),
		noteSerial: sync.OnceFunc(func() {
			logger.Info("The Default model handles one message at a time across all partitions; "+
				"set ConsumerModel to PartitionConcurrent for one per partition, as watermill-kafka does", nil)
		}),
	}
}

func (h *defaultHandler) handle(claim *source.Claim) {
	defer h.claims.Add(-1)
	if h.claims.Add(1) > 1 {
		h.noteSerial()
	}
	h.delivery.inOrder(claim, h.deliverInTurn)
}

// deliverInTurn holds the turn for one attempt only, so other partitions go on between a nack and its redelivery.
func (h *defaultHandler) deliverInTurn(claim *source.Claim, a attempt) outcome {
	select {
	case h.turn <- struct{}{}:
	case <-claim.Draining():
		a.end()
		return abandoned
	}
	defer func() { <-h.turn }()
	return h.delivery.deliver(claim, a)
}
