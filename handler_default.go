package millrace

import (
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"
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

func (h *defaultHandler) handle(c *claim) {
	defer h.claims.Add(-1)
	if h.claims.Add(1) > 1 {
		h.noteSerial()
	}
	h.delivery.inOrder(c, h.deliverInTurn)
}

// deliverInTurn holds the turn for one attempt only, so other partitions go on between a nack and its redelivery.
func (h *defaultHandler) deliverInTurn(c *claim, a attempt) outcome {
	result := abandoned
	h.inTurn(c, func() { result = h.delivery.deliver(c, a) })
	return result
}

// inTurn runs work while nothing else of the subscription does, unless the claim drains first.
func (h *defaultHandler) inTurn(c *claim, work func()) {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
		work()
	case <-c.Draining():
	}
}
