package millrace

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/source"
)

var errSubscriberClosed = errors.New("subscriber closed")

// Subscriber consumes Kafka topics as a Watermill subscriber. It is safe for concurrent use.
type Subscriber struct {
	config SubscriberConfig
	logger watermill.LoggerAdapter

	mu            sync.Mutex
	closed        bool
	subscriptions map[*subscription]struct{} // those that have not yet stopped
	running       sync.WaitGroup             // one per channel that is not yet closed
}

type subscription struct {
	ctx     context.Context // ends when the subscription is to stop
	cancel  context.CancelCauseFunc
	stopped chan struct{}
}

// NewSubscriber checks config and returns a Subscriber. It does not connect. A nil logger is silent.
func NewSubscriber(config SubscriberConfig, logger watermill.LoggerAdapter) (*Subscriber, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.setDefaults()
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	logger = logger.With(watermill.LogFields{"subscriber_uuid": watermill.NewShortUUID()})

	if longest := source.MaxDrain(config.OverwriteSaramaConfig); config.ConsumerGroup != "" && config.DrainTimeout > longest {
		logger.Info("DrainTimeout is capped to fit sarama's Consumer.Group.Rebalance.Timeout and Net.ReadTimeout",
			watermill.LogFields{"drain_timeout": config.DrainTimeout, "capped_to": longest})
		config.DrainTimeout = longest
	}
	return &Subscriber{config: config, logger: logger, subscriptions: map[*subscription]struct{}{}}, nil
}

// Subscribe delivers the topic's messages until ctx ends or the Subscriber is
// closed. Then it drains, commits and closes the channel. Each message must be
// acked or nacked.
//
// A message's context has the values of ctx but not its cancellation. It ends
// after the ack or nack, when the drain is over, or when the partition is lost.
//
// Subscribe fails if no broker can be reached. After that, faults are logged
// and retried, a missing topic among them.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if err := validateTopic(topic); err != nil {
		return nil, fmt.Errorf("cannot subscribe to topic %q: %w", topic, err)
	}
	sub, err := s.register(ctx)
	if err != nil {
		return nil, err
	}

	logger := s.logger.With(watermill.LogFields{"provider": "kafka", "topic": topic, "consumer_group": s.config.ConsumerGroup})
	logger.Info("Subscribing to Kafka topic", watermill.LogFields{"consumer_model": s.config.ConsumerModel.String()})
	src, err := source.Open(sub.ctx, source.Config{
		Brokers:          s.config.Brokers,
		Topic:            topic,
		Group:            s.config.ConsumerGroup,
		Sarama:           s.config.OverwriteSaramaConfig,
		Cooperative:      s.config.CooperativeRebalance,
		Tracer:           s.config.Tracer,
		MaxBufferedBytes: s.config.MaxBufferedBytes,
		DrainTimeout:     s.config.DrainTimeout,
		RetrySleep:       s.config.ReconnectRetrySleep,
		Logger:           logger,
	})
	if err != nil {
		s.unregister(sub)
		s.running.Done()
		return nil, fmt.Errorf("cannot subscribe to topic %q: %w", topic, err)
	}

	// Unbuffered, so that a message is in flight only once it is received.
	output := make(chan *message.Message)
	handler := newMessageHandler(s.config, newDelivery(ctx, s.config, output), logger)
	go func() {
		defer s.running.Done()
		src.Run(sub.ctx, handler.handle)
		// A Router closes a handler's publisher as soon as its channel closes,
		// and handlers that are still draining may share that publisher.
		for _, other := range s.unregister(sub) {
			<-other.stopped
		}
		close(output)
	}()
	return output, nil
}

func (s *Subscriber) register(ctx context.Context) (*subscription, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errSubscriberClosed
	}
	sub := &subscription{stopped: make(chan struct{})}
	sub.ctx, sub.cancel = context.WithCancelCause(ctx)
	s.subscriptions[sub] = struct{}{}
	s.running.Add(1)
	return sub, nil
}

// unregister marks sub as stopped and returns the subscriptions that are still draining.
func (s *Subscriber) unregister(sub *subscription) (draining []*subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub.cancel(nil)
	close(sub.stopped)
	delete(s.subscriptions, sub)
	for other := range s.subscriptions {
		if other.ctx.Err() != nil {
			draining = append(draining, other)
		}
	}
	return draining
}

// Close stops every subscription: it delivers nothing more, waits up to
// DrainTimeout for the messages in flight, commits, leaves the group and closes
// the channels. Every call returns once that is done.
//
// The result is always nil. A last commit that fails is logged, and its
// messages are delivered again.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.closed = true
	for sub := range s.subscriptions {
		sub.cancel(errSubscriberClosed)
	}
	s.mu.Unlock()

	s.running.Wait()
	return nil
}
