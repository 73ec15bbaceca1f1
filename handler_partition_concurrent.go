package millrace

// partitionConcurrentHandler has one message in flight per partition.
type partitionConcurrentHandler struct{ delivery *delivery }

func (h partitionConcurrentHandler) handle(c *claim) {
	h.delivery.inOrder(c, h.delivery.deliver)
}
