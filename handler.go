package millrace

import (
	"sync"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/source"
)

// messageHandler is a consumption model: it decides which records of one
// subscription may be in flight.
type messageHandler interface {
	// handle delivers a claim's records. It is called once per claim,
	// concurrently. It returns when the claim is draining and has nothing in
	// flight, or has expired.
	handle(c *claim)
}

// newMessageHandler returns one that delivers envelopes if whole is set, which needs the Batch model.
func newMessageHandler(config SubscriberConfig, d *delivery, whole bool, logger watermill.LoggerAdapter) messageHandler {
	switch config.ConsumerModel {
	case Batch:
		return newBatchedHandler(d, config, whole)
	case PartitionConcurrent:
		return partitionConcurrentHandler{d}
	case KeyConcurrent, Unordered:
		return newConcurrentHandler(d, config.MaxInFlight, config.ConsumerModel == KeyConcurrent)
	default:
		return newDefaultHandler(d, logger)
	}
}

// consumer is what one subscription does with each of its claims, under any model.
type consumer struct {
	config   SubscriberConfig
	source   source.Config
	delivery *delivery
	handler  messageHandler
	claims   claimSet
	tally    *topicTally
}

func newConsumer(config SubscriberConfig, src source.Config, d *delivery, whole bool, tally *topicTally) *consumer {
	if config.OTELEnabled && !whole {
		d.tracing = processes
	}
	if whole {
		config.OnIdle = nil // the batch handler is called instead
	}
	return &consumer{config: config, source: src, delivery: d, tally: tally, handler: newMessageHandler(config, d, whole, src.Logger)}
}

func (s *consumer) consume(owned *source.Claim) {
	c := openClaim(owned, s.source, s.delivery.deadLetters, &s.claims)
	defer c.close()
	if s.config.OnIdle != nil || s.config.ManualCheckpoint {
		c.activity = newActivity()
	}
	for _, set := range []*claimSet{&s.claims, &s.tally.claims} {
		set.add(c)
		defer set.remove(c)
	}
	c.Serving()

	if s.config.OnIdle != nil {
		var idling sync.WaitGroup
		defer idling.Wait()
		idling.Go(func() { c.activity.whenIdle(s.config.IdleInterval, c.Draining(), func() { s.callIdle(c) }) })
	}
	s.handler.handle(c)
}

func (s *consumer) callIdle(c *claim) {
	call := func() { s.delivery.callIdle(c, s.config.OnIdle, s.source.Topic) }
	if serial, ok := s.handler.(*defaultHandler); ok {
		serial.inTurn(c, call)
	} else {
		call()
	}
}
