package millrace

import "github.com/ThreeDotsLabs/watermill"

// messageHandler is a consumption model: it decides which records of one
// subscription may be in flight.
type messageHandler interface {
	// handle delivers a claim's records. It is called once per claim,
	// concurrently. It returns when the claim is draining and has nothing in
	// flight, or has expired.
	handle(c *claim)
}

func newMessageHandler(config SubscriberConfig, d *delivery, logger watermill.LoggerAdapter) messageHandler {
	switch config.ConsumerModel {
	case Batch:
		return &batchedHandler{delivery: d, config: *config.BatchConsumerConfig}
	case PartitionConcurrent:
		return partitionConcurrentHandler{d}
	case KeyConcurrent, Unordered:
		return newConcurrentHandler(d, config.MaxInFlight, config.ConsumerModel == KeyConcurrent)
	default:
		return newDefaultHandler(d, logger)
	}
}
