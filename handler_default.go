package millrace

import (
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/deliver"
)

// defaultHandler has one message in flight per subscription.
type defaultHandler struct {
	// turn is full while a message is in flight or an idle call runs. Waiting claims are served in order.
	// It is not a semaphore.Weighted, which allocates for each wait: with several busy partitions, for each message.
	turn chan struct{}

	claims     atomic.Int32
	noteSerial func() // logs, once, that the partitions take turns
}

// newDefaultHandler returns a defaultHandler that stands in for the configured model, or is it.
func newDefaultHandler(configured ConsumerModel, logger watermill.LoggerAdapter) *defaultHandler {
	return &defaultHandler{
		turn: make(chan struct{}, 1),
		noteSerial: sync.OnceFunc(func() {
			subject := "The Default model"
			if configured == Batch {
				subject = "Under the Batch model, Consume"
			}
			logger.Info(subject+" handles one message at a time across all partitions; "+
				"set ConsumerModel to PartitionConcurrent for one per partition, as watermill-kafka does", nil)
		}),
	}
}

// handle holds the turn for one attempt only, so other partitions go on between a nack and its redelivery.
func (h *defaultHandler) handle(c *deliver.Claim) {
	claims := h.claims.Add(1)
	defer h.claims.Add(-1)
	if claims > 1 {
		h.noteSerial()
	}
	c.RunInOrder(func(a deliver.Attempt) deliver.Outcome {
		result := deliver.Abandoned
		h.inTurn(c, func() {
			c.BeginRun(a)
			result = c.Deliver(a)
		})
		return result
	})
}

// idle waits for the turn, so that an idle call runs beside no message of any partition.
func (h *defaultHandler) idle(c *deliver.Claim) { h.inTurn(c, c.CallOnIdle) }

// inTurn runs work while nothing else of the subscription runs. It does not run work if the claim drains first.
func (h *defaultHandler) inTurn(c *deliver.Claim, work func()) {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
		work()
	case <-c.Draining():
	}
}
