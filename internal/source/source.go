// Package source is the Kafka side of a subscription. It turns each partition that the subscription is
// granted into a [Claim]: it finds the start, fetches, drains, commits and releases. It also reads snapshots.
package source

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/steer"
	"github.com/millrace/millrace/internal/txn"
)

// Config describes one subscription. The embedded part is the same for all of a Subscriber's.
type Config struct {
	group.Config
	Topics    group.Selection
	Start     Position
	StopAtEnd bool
	// HoldEnd makes StopAtEnd also wait until this member has joined, and each claim's ReleaseEnd is called.
	HoldEnd bool
	// Manual commits only what Claim.Mark is given.
	Manual bool
	// Transactions, unless it is nil, makes every commit a transaction. It is the same for all of a Subscriber's subscriptions.
	Transactions *txn.Client
	// Steering, unless it is nil, has the operators' requests. It needs a group.
	Steering steer.Session
	// HasDeadLetters says that Consumer.Park can be used.
	HasDeadLetters   bool
	Tracer           kafka.SaramaTracer // Tracer may be nil.
	MaxBufferedBytes int
	DrainTimeout     time.Duration
	// Counters returns those of a topic. It may be called under a lock that Source.Ready takes.
	Counters func(topic string) *Counters
}

// Counters counts what has happened to a topic. Several Sources may share them.
type Counters struct {
	Rebalances, CommitFailures atomic.Uint64
}

func (c Config) topicLogger(topic string) watermill.LoggerAdapter {
	return c.Logger.With(watermill.LogFields{"topic": topic})
}

func (c Config) partitionLogger(topic string, partition int32) watermill.LoggerAdapter {
	return c.Logger.With(watermill.LogFields{"topic": topic, "kafka_partition": partition})
}

func (c Config) backoff() *retry.Backoff { return retry.NewBackoff(c.RetrySleep, group.LongestPause) }

// Source is one subscription.
type Source struct {
	config  Config
	hub     *hub
	place   *group.Subscription
	known   map[string]conn.TopicInfo // holds what the brokers said of the topics at Open
	pattern *pattern                  // is nil unless a group begins a pattern at "newest"
	budget  *claim.Budget
	filler  *filler

	stop     context.Context // ends when the subscription is to drain
	consumer Consumer
	handlers sync.WaitGroup // counts the calls of Consumer.Handle

	mu     sync.Mutex
	topics map[string]*topic
	claims map[*Claim]struct{}
}

// Open reaches the brokers, within conn.Patience, and fixes where "newest" is. The caller must call Run, which frees the Source.
func Open(ctx context.Context, pool *Pool, config Config) (*Source, error) {
	ctx, cancel := conn.Within(ctx, conn.Patience(config.Sarama))
	defer cancel()
	h, err := pool.acquire(ctx, config)
	if err != nil {
		return nil, conn.Explain(config.Brokers, config.Sarama, err)
	}
	s := &Source{
		config: config, hub: h, place: h.roster.Expect(), budget: claim.NewBudget(config.MaxBufferedBytes),
		topics: map[string]*topic{}, claims: map[*Claim]struct{}{},
	}
	s.filler = newFiller(s)

	err = h.do(ctx, func() error { return s.openTopics(ctx) })
	if err == nil && h.committer != nil {
		err = h.committer.CheckTransactions(ctx)
	}
	if err != nil {
		s.place.Leave()
		h.release(nil)
		return nil, conn.Explain(config.Brokers, config.Sarama, err)
	}
	h.watch()
	return s, nil
}

// openTopics takes the topics that there are now. A job keeps to those, also if it has a pattern.
func (s *Source) openTopics(ctx context.Context) (err error) {
	selection := s.config.Topics
	s.known, err = s.hub.control.Lookup(selection.Question(s.config.Sarama.Metadata.AllowAutoTopicCreation))
	if err != nil {
		return err
	}
	names := selection.Among(s.known)
	s.pattern = newPattern(s, names)
	if s.config.StopAtEnd {
		if len(names) == 0 {
			return fmt.Errorf("StopAtEnd needs a topic, and the pattern matches none: %w", sarama.ErrUnknownTopicOrPartition)
		}
		s.config.Topics = group.Selection{Names: names}
	}
	for _, name := range names {
		if err := s.openTopic(ctx, name); err != nil {
			if len(names) > 1 {
				err = fmt.Errorf("topic %q: %w", name, err)
			}
			return err
		}
	}
	return nil
}

// Consumer is what a subscription does with its claims.
type Consumer struct {
	// Handle is called once per claim, concurrently. It must return once its claim is draining and has nothing in flight, or has expired.
	Handle func(*Claim)
	// Park moves a record that an operator skips to the dead-letter queue. It is called before the claim's Handle.
	Park func(ctx context.Context, c *Claim, record *sarama.ConsumerMessage, cause error) error
}

// Run gives the consumer its claims until ctx ends or StopAtEnd is met; then it stops in
// order. No call of the consumer outlives Run. Run reports whether StopAtEnd was met.
func (s *Source) Run(ctx context.Context, consumer Consumer) (reachedEnd bool) {
	ctx, finish := context.WithCancel(ctx)
	defer finish()
	s.stop, s.consumer = ctx, consumer
	opened := s.allTopics()

	// A join can take seconds, and a member that subscribed meanwhile would start later. So the starts are committed first.
	// That may fail: the claims commit their starts too, and the hub's release reports what is left.
	_ = s.hub.do(ctx, func() error {
		for _, t := range opened {
			_ = t.commitUnclaimedStarts()
		}
		return nil
	})
	s.awaitOrders()
	s.place.Begin(group.SubscriptionConfig{
		Selection: s.config.Topics, Known: s.known, Stop: ctx, Serve: s.serve,
		OnRebalance: s.noteRebalance,
	})
	s.known = nil

	if s.config.StopAtEnd {
		reachedEnd = s.awaitEnds(opened)
		finish()
	}
	<-ctx.Done()          // Every claim is now draining.
	s.place.Leave()       // Every claim has made its last commit.
	s.hub.release(opened) // If this was the last subscription, the member has left, and the sockets are closed.
	s.handlers.Wait()
	return reachedEnd
}

// awaitOrders keeps a member out of its group until it knows what is paused. The other members keep the partitions meanwhile.
func (s *Source) awaitOrders() {
	if s.config.Steering != nil {
		select {
		case <-s.config.Steering.Started():
		case <-s.stop.Done():
		}
	}
}

func (s *Source) noteRebalance(topic string) {
	s.topic(topic).counters.Rebalances.Add(1)
	if s.config.Steering != nil {
		s.config.Steering.ReportSoon()
	}
}
