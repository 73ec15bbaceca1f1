package millrace

import (
	"sync"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/source"
)

// messageHandler is a consumption model: it decides which records of one subscription may be in
// flight together. Before it starts a record or a replay, it asks deliver.Claim.Next and Admit.
type messageHandler interface {
	// handle delivers a claim's records. It is called once per claim,
	// concurrently. It returns when the claim is draining and has nothing in
	// flight, or has expired.
	handle(c *deliver.Claim)

	// idle makes the idle call for a claim that has nothing in flight, as soon as the model allows it.
	idle(c *deliver.Claim)
}

// newMessageHandler returns the model that config names. If whole is set, which needs
// the Batch model, each batch is delivered as one message.
func newMessageHandler(config SubscriberConfig, output *deliver.Output, whole bool, logger watermill.LoggerAdapter) messageHandler {
	switch config.ConsumerModel {
	case Batch:
		return newBatchedHandler(config, output, whole)
	case PartitionConcurrent:
		return partitionConcurrentHandler{}
	case KeyConcurrent, Unordered:
		return newConcurrentHandler(config.ConsumerModel == KeyConcurrent)
	default:
		return newDefaultHandler(logger)
	}
}

// consumer is what one subscription does with each of its claims, under any model.
type consumer struct {
	deliveries *deliver.Subscription
	handler    messageHandler
	tallies    *tallies
}

func (s *Subscriber) newConsumer(deliveries *deliver.Subscription, whole bool, logger watermill.LoggerAdapter) *consumer {
	return &consumer{deliveries: deliveries, handler: newMessageHandler(s.config, deliveries.Output(), whole, logger), tallies: &s.tallies}
}

// consume hands a claim to the model, and returns when the model and the claim's idle calls are done with it.
func (s *consumer) consume(owned *source.Claim) {
	c := s.deliveries.Open(owned)
	defer c.Close()
	tally := s.tallies.of(c.Topic())
	tally.claims.Add(c)
	defer tally.claims.Remove(c)
	c.NoteDelivering()

	if s.deliveries.HasOnIdle() {
		var idling sync.WaitGroup
		defer idling.Wait()
		idling.Go(func() { c.WhenIdle(s.handler.idle) })
	}
	s.handler.handle(c)
}
