package millrace

import "github.com/millrace/millrace/internal/source"

// partitionConcurrentHandler has one message in flight per partition.
type partitionConcurrentHandler struct{ delivery *delivery }

func (h partitionConcurrentHandler) handle(claim *source.Claim) {
	h.delivery.inOrder(claim, h.delivery.deliver)
}
