package millrace

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

// SubscribeInitialize is SubscribeInitializeWithContext with no deadline of the caller's.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	return s.SubscribeInitializeWithContext(context.Background(), topic)
}

// SubscribeInitializeWithContext creates the topic as InitializeTopicDetails
// says, unless it exists, and waits until every partition has a leader.
func (s *Subscriber) SubscribeInitializeWithContext(ctx context.Context, topic string) error {
	if s.config.InitializeTopicDetails == nil {
		return fmt.Errorf("cannot create topic %q: SubscriberConfig.InitializeTopicDetails is not set", topic)
	}
	err := s.withClient(ctx, func(client *conn.Client) error {
		admin, err := sarama.NewClusterAdminFromClient(client)
		if err != nil {
			return err
		}
		switch err := admin.CreateTopic(topic, s.config.InitializeTopicDetails, false); {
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

func awaitLeaders(ctx context.Context, client *conn.Client, topic string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	if client.Do(ctx, func() error {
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
	}) != nil {
		return fmt.Errorf("not ready within WaitForTopicCreationTimeout (%v): %w", timeout, errors.Join(ctx.Err(), last))
	}
	return nil
}

// PartitionOffset returns the end of each of the topic's partitions: the offset its next record will get.
func (s *Subscriber) PartitionOffset(topic string) (ends PartitionOffset, err error) {
	err = s.withClient(context.Background(), func(client *conn.Client) (err error) {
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
		if ends[partition], err = client.GetOffset(topic, partition, sarama.OffsetNewest); err != nil {
			return nil, fmt.Errorf("partition %d: %w", partition, err)
		}
	}
	return ends, nil
}

// withClient runs requests on a client of their own.
func (s *Subscriber) withClient(ctx context.Context, requests func(*conn.Client) error) error {
	client, err := conn.New(s.config.Brokers, s.config.OverwriteSaramaConfig)
	if err == nil {
		defer client.Release()
		err = client.Do(ctx, func() error { return requests(client) })
	}
	if err != nil {
		return conn.NameBrokers(s.config.Brokers, err)
	}
	return nil
}
