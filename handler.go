package millrace

import (
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/source"
	"github.com/millrace/millrace/internal/steer"
)

// messageHandler is a consumption model: it decides which records of one subscription may be in
// flight together. Before it starts a record or a replay, it asks deliver.Claim.Next and Admit.
type messageHandler interface {
	// handle delivers a claim's records. It is called once per claim,
	// concurrently. It returns when the claim is draining and has nothing in
	// flight, or has expired and no call of Claim.Deliver is left.
	handle(c *deliver.Claim)

	// idle makes the idle call for a claim that has nothing in flight, as soon as the model allows it.
	idle(c *deliver.Claim)
}

// receiver is who gets a subscription's messages. The zero value is a reader of the channel, who gets them one by one.
type receiver struct {
	whole   bool                         // a batch handler reads the channel, and gets each batch as one message
	handler message.NoPublishHandlerFunc // is called directly, unless it is nil
}

// modelFor returns the model that serves a receiver. A batch is of no use to a handler that is called
// directly: its messages would run one after another, just as they do under the serial models.
func (c *SubscriberConfig) modelFor(to receiver) ConsumerModel {
	switch {
	case to.handler == nil || c.ConsumerModel != Batch:
		return c.ConsumerModel
	case c.batchShape().PerPartition:
		return PartitionConcurrent
	}
	return Default
}

// newMessageHandler returns the model for a receiver.
func newMessageHandler(config SubscriberConfig, output *deliver.Output, to receiver, logger watermill.LoggerAdapter) messageHandler {
	switch config.modelFor(to) {
	case Batch:
		return newBatchedHandler(config, output, to.whole)
	case PartitionConcurrent:
		return partitionConcurrentHandler{}
	case KeyConcurrent, Unordered:
		return newConcurrentHandler(config, output, to.whole)
	default:
		return newDefaultHandler(config.ConsumerModel, logger)
	}
}

// consumer is what one subscription does with each of its claims, under any model.
type consumer struct {
	deliveries *deliver.Subscription
	handler    messageHandler
	callers    *deliver.Callers // nil unless the handler is called directly
	tallies    *tallies
	session    steer.Session // nil without Control
}

func (s *Subscriber) newConsumer(deliveries *deliver.Subscription, to receiver, logger watermill.LoggerAdapter) *consumer {
	c := &consumer{deliveries: deliveries, handler: newMessageHandler(s.config, deliveries.Output(), to, logger), tallies: &s.tallies}
	if to.handler != nil {
		c.callers = &deliver.Callers{AnyOrder: s.config.ConsumerModel == Unordered}
	}
	return c
}

// consume hands a claim to the model, and returns when the model and the claim's idle calls are done with it.
func (s *consumer) consume(owned *source.Claim) {
	c := s.deliveries.Open(owned)
	defer c.Close()
	tally := s.tallies.of(c.Topic())
	tally.claims.Add(c)
	defer tally.claims.Remove(c)
	c.NoteDelivering()
	if s.session != nil {
		s.session.ReportSoon()
	}

	if s.callers != nil && !s.callers.AwaitEarlier(c) { // Idle calls wait for this too.
		return
	}
	if s.deliveries.HasOnIdle() {
		var idling sync.WaitGroup
		defer idling.Wait()
		idling.Go(func() { c.WhenIdle(s.handler.idle) })
	}
	if s.callers != nil {
		s.callers.Run(c, s.handler.handle)
		return
	}
	s.handler.handle(c)
}
