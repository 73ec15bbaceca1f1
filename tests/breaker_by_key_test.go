package repro

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/millracetest"
)

// Key a fails at once, and key b's call fails late. Nothing succeeds, so nothing may be parked.
func TestAVerdictWaitsForAnotherCallOfItsPartition(t *testing.T) {
	brokers := millracetest.Start(t).Addrs()
	publisher, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: brokers}, nil)
	require.NoError(t, err)
	defer publisher.Close()
	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: "t.dlq", MaxAttempts: 3, RetryInterval: 2 * time.Millisecond}, nil)
	require.NoError(t, err)
	defer queue.Close()
	s, err := millrace.NewSubscriber(millrace.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: "g", ConsumerModel: millrace.KeyConcurrent, StartAt: millrace.StartOldest(), DeadLetters: queue,
		BatchConsumerConfig: &millrace.BatchConsumerConfig{MaxBatchSize: 1}, Breaker: &millrace.BreakerConfig{Failures: 4},
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1},
	}, nil)
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, s.SubscribeInitialize("t"))
	for _, key := range []string{"a", "b"} {
		msg := message.NewMessage(key, nil)
		millrace.SetKey(msg, []byte(key))
		require.NoError(t, publisher.Publish("t", msg))
	}

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	require.NoError(t, s.ConsumeBatches(ctx, "t", queue.BatchMiddleware(func(_ context.Context, msgs []*message.Message) error {
		if msgs[0].UUID == "b" {
			time.Sleep(500 * time.Millisecond)
		}
		return errors.New("down")
	})))
	entries, err := queue.Preview(t.Context(), dlq.Query{})
	require.NoError(t, err)
	require.Zero(t, len(entries), "parked in an outage")
}
