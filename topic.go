package millrace

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/retry"
)

// SubscribeInitialize is SubscribeInitializeWithContext with no deadline of the caller's.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	return s.SubscribeInitializeWithContext(context.Background(), topic)
}

// SubscribeInitializeWithContext creates the topic as InitializeTopicDetails
// says, unless it exists, and waits until every partition has a leader. It takes at most WaitForTopicCreationTimeout
// and a minute, or sarama's Metadata.Timeout in place of the minute. Close ends it.
// For a list of topics it does all that for each in turn, and for a pattern nothing.
func (s *Subscriber) SubscribeInitializeWithContext(ctx context.Context, topic string) error {
	topics, err := group.ParseSelection(topic)
	if err != nil {
		return fmt.Errorf("cannot create topic %q: %w", topic, err)
	}
	for _, name := range topics.Names {
		if err := s.createTopic(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (s *Subscriber) createTopic(ctx context.Context, topic string) error {
	if s.config.InitializeTopicDetails == nil {
		return fmt.Errorf("cannot create topic %q: SubscriberConfig.InitializeTopicDetails is not set", topic)
	}
	err := s.withClient(ctx, s.config.WaitForTopicCreationTimeout, func(ctx context.Context, client *conn.Client) error {
		admin, err := sarama.NewClusterAdminFromClient(client)
		if err != nil {
			return err
		}
		err = admin.CreateTopic(topic, s.config.InitializeTopicDetails, false)
		switch {
		case err == nil:
			s.logger.Info("Created Kafka topic", watermill.LogFields{"topic": topic})
		case !errors.Is(err, sarama.ErrTopicAlreadyExists):
			return err
		}
		if s.config.DoNotWaitForTopicCreation {
			return nil
		}
		return awaitLeaders(ctx, client, topic, s.config.WaitForTopicCreationTimeout)
	})
	if err != nil {
		return fmt.Errorf("cannot create topic %q: %w", topic, err)
	}
	return nil
}

// awaitLeaders returns once each of the topic's partitions answers a request for its end.
func awaitLeaders(ctx context.Context, client *conn.Client, topic string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	err := client.Do(ctx, func() error {
		for backoff := retry.NewBackoff(0, time.Second); ; {
			_, err := endOffsets(client, topic)
			if err == nil {
				return nil
			}
			if last == nil || ctx.Err() == nil {
				last = err
			}
			if !backoff.Wait(ctx.Done()) {
				return err
			}
		}
	})
	if err != nil {
		return fmt.Errorf("not ready within WaitForTopicCreationTimeout (%v): %w", timeout, errors.Join(ctx.Err(), last))
	}
	return nil
}

// PartitionOffset returns the end of each of the topic's partitions: the offset its next record will get.
// It waits for at most a minute, or sarama's Metadata.Timeout. Close ends it.
func (s *Subscriber) PartitionOffset(topic string) (ends PartitionOffset, err error) {
	if err := check.Topic(topic); err != nil {
		return nil, fmt.Errorf("cannot get the offsets of topic %q: %w", topic, err)
	}
	err = s.withClient(context.Background(), 0, func(_ context.Context, client *conn.Client) (err error) {
		ends, err = endOffsets(client, topic)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot get the offsets of topic %q: %w", topic, err)
	}
	return ends, nil
}

func endOffsets(client sarama.Client, topic string) (PartitionOffset, error) {
	partitions, err := client.Partitions(topic)
	if err != nil {
		return nil, err
	}
	ends := make(PartitionOffset, len(partitions))
	for _, partition := range partitions {
		ends[partition], err = client.GetOffset(topic, partition, sarama.OffsetNewest)
		if err != nil {
			return nil, fmt.Errorf("partition %d: %w", partition, err)
		}
	}
	return ends, nil
}

// withClient runs requests on a client of their own, which creates no topic unasked. They have
// conn.Patience, and extra time for a wait that has its own limit.
func (s *Subscriber) withClient(ctx context.Context, extra time.Duration, requests func(context.Context, *conn.Client) error) error {
	config := conn.AtLeast(sarama.V1_0_0_0, s.config.OverwriteSaramaConfig) // Kafka 4 has dropped older requests
	config.Metadata.AllowAutoTopicCreation = false
	ctx, done := s.during(ctx)
	defer done()
	ctx, cancel := conn.Within(ctx, conn.Patience(config)+extra)
	defer cancel()
	client, err := conn.New(s.config.Brokers, config)
	if err == nil {
		defer client.Release()
		err = client.Do(ctx, func() error { return requests(ctx, client) })
	}
	if err != nil {
		return conn.NameBrokers(s.config.Brokers, err)
	}
	return nil
}
