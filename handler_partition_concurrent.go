package millrace

import "github.com/millrace/millrace/internal/deliver"

// partitionConcurrentHandler has one message in flight per partition.
type partitionConcurrentHandler struct{}

func (partitionConcurrentHandler) handle(c *deliver.Claim) { c.RunInOrder(c.Deliver) }

func (partitionConcurrentHandler) idle(c *deliver.Claim) { c.CallOnIdle() }
