package millrace

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/source"
	"github.com/millrace/millrace/internal/txn"
)

var errSubscriberClosed = errors.New("subscriber closed")

// Subscriber consumes Kafka topics as a Watermill subscriber. It is safe for concurrent use.
// It is one member of its group, on a few sockets, however many subscriptions it has.
type Subscriber struct {
	config    SubscriberConfig
	logger    watermill.LoggerAdapter
	pool      source.Pool
	tallies   tallies
	steering  steering
	operators operators

	transactions *txn.Client // nil without Transactions

	mu                 sync.Mutex
	closed             bool
	subscriptions      map[*subscription]struct{} // those that have not yet stopped
	jobs, finishedJobs int                        // Subscribe calls with StopAtEnd, except those that failed
	running            sync.WaitGroup             // one per channel that is not yet closed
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

	if longest := group.MaxDrain(config.OverwriteSaramaConfig); config.ConsumerGroup != "" && config.DrainTimeout > longest {
		logger.Info("DrainTimeout is capped to fit sarama's Consumer.Group.Rebalance.Timeout and Net.ReadTimeout",
			watermill.LogFields{"drain_timeout": config.DrainTimeout, "capped_to": longest})
		config.DrainTimeout = longest
	}
	return &Subscriber{config: config, logger: logger, transactions: config.newTransactions(), subscriptions: map[*subscription]struct{}{}}, nil
}

// Subscribe delivers the topic's messages until ctx ends or the Subscriber is
// closed. Then it drains, commits and closes the channel. Each message must be
// acked or nacked.
//
// topic may also be a list, such as "orders,refunds", or a regular expression that begins with ^. The model's
// limits then hold for all those topics together, and MessageRecordFromCtx tells which one a message is from.
// A topic that comes to match later is read from its beginning. A pattern never matches Kafka's internal topics or those of DeadLetters and Control.
//
// In a group, two subscriptions to one topic share its partitions, so each gets only a part of the messages.
//
// A message's context has the values of ctx but not its cancellation. It ends
// after the ack or nack, when the drain is over, or when the partition is lost.
//
// Subscribe fails if no broker answers within a minute, or sarama's Metadata.Timeout. After that,
// faults are logged and retried, a missing topic among them. With StopAtEnd the topic must exist,
// and with Transactions the cluster must allow them.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	return channelOf(s.subscribe(ctx, topic, receiver{}))
}

func channelOf(sub *subscription, err error) (<-chan *message.Message, error) {
	if err != nil {
		return nil, err
	}
	return sub.output.Messages(), nil
}

// subscribe opens a source for the topic, and runs it until the subscription stops. It then closes the subscription's channel.
func (s *Subscriber) subscribe(ctx context.Context, topic string, to receiver) (*subscription, error) {
	topics, err := group.ParseSelection(topic)
	if err != nil {
		return nil, fmt.Errorf("cannot subscribe to topic %q: %w", topic, err)
	}
	sub, err := s.register(ctx, topic, s.config.StopAtEnd)
	if err != nil {
		return nil, err
	}

	if s.config.DeadLetters != nil {
		topics.Except = s.config.DeadLetters.SubscriberLink().Topics()
	}
	if s.config.Control != nil {
		topics.Except = append(topics.Except, s.config.Control.SubscriberLink().Topic())
	}
	session, leave := s.joinOperators()
	config := s.sourceConfig(s.config.StopAtEnd)
	config.Topics, config.Steering, config.HasDeadLetters = topics, session, s.config.DeadLetters != nil
	logger := config.Logger.With(watermill.LogFields{"topic": topic})
	logger.Info("Subscribing to Kafka topic", watermill.LogFields{"consumer_model": s.config.ConsumerModel.String()})
	src, err := source.Open(sub.ctx, &s.pool, config)
	if err != nil {
		leave()
		sub.cancel(nil)
		s.forgetJob(sub)
		s.unregister(sub)
		s.running.Done()
		return nil, fmt.Errorf("cannot subscribe to topic %q: %w", topic, err)
	}

	deliverConfig := s.config.deliverConfig(topic, to)
	deliverConfig.Topics, deliverConfig.Logger, deliverConfig.Transactions = flowTopics(topics).Name, logger, s.transactions
	sub.deliveries = deliver.NewSubscription(ctx, deliverConfig, sub.output)
	s.steering.add(sub.deliveries)
	consumer := s.newConsumer(sub.deliveries, to, logger)
	sub.callers, consumer.session = consumer.callers, session
	sub.source.Store(src)
	go func() {
		defer s.running.Done()
		reachedEnd := src.Run(sub.ctx, source.Consumer{Handle: consumer.consume, Park: sub.deliveries.Park})
		leave()
		s.steering.remove(sub.deliveries)
		if reachedEnd {
			s.finishJob()
		}
		s.closeTogether(sub)
		sub.output.Close()
	}()
	return sub, nil
}

// sourceConfig returns the settings for reading. bounded says that the reading stops at the present end.
func (s *Subscriber) sourceConfig(bounded bool) source.Config {
	saramaConfig := *s.config.OverwriteSaramaConfig
	if bounded {
		saramaConfig.Metadata.AllowAutoTopicCreation = false // Otherwise a job on a misspelt topic would succeed.
	}
	return source.Config{
		Config: group.Config{
			Brokers:     s.config.Brokers,
			Group:       s.config.ConsumerGroup,
			Sarama:      &saramaConfig,
			Cooperative: s.config.CooperativeRebalance,
			RetrySleep:  s.config.ReconnectRetrySleep,
			Logger:      s.logger.With(watermill.LogFields{"provider": "kafka", "consumer_group": s.config.ConsumerGroup}),
		},
		Start:            s.config.StartAt.resolve(s.config.OverwriteSaramaConfig, bounded),
		StopAtEnd:        bounded,
		HoldEnd:          bounded && s.config.servesReplays(),
		Manual:           s.config.ManualCheckpoint,
		Transactions:     s.transactions,
		Tracer:           s.config.Tracer,
		MaxBufferedBytes: s.config.MaxBufferedBytes,
		DrainTimeout:     s.config.DrainTimeout,
		Counters:         func(topic string) *source.Counters { return &s.tallies.of(topic).Counters },
	}
}

// ReachedEnd reports whether there was a subscription with StopAtEnd, and each
// such has ended because all its messages were acked. A channel closes, and
// Router.Run returns nil, also when a job is stopped halfway.
func (s *Subscriber) ReachedEnd() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jobs > 0 && s.finishedJobs == s.jobs
}

// forgetJob keeps a Subscribe that has failed from counting for ReachedEnd. Its caller has the error, and may try again.
func (s *Subscriber) forgetJob(sub *subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub.job {
		s.jobs--
	}
}

func (s *Subscriber) finishJob() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishedJobs++
}

// Close stops every subscription: it delivers nothing more, waits up to
// DrainTimeout for the messages in flight, commits, leaves the group and closes
// the channels. It also ends the reading of open Snapshots, and the other calls that wait for a broker.
// Every call returns once that is done: on silent brokers, within 15 s more than the drain.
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
