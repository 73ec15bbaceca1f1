package tests

import (
	"context"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

func TestSubscribeInitializeCreatesTheTopicOnce(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	config := tp.config(plain)
	sub, _ := newSubscriber(t, config)
	require.ErrorContains(t, sub.SubscribeInitialize(tp.name), "InitializeTopicDetails")

	config.InitializeTopicDetails = &sarama.TopicDetail{NumPartitions: 3, ReplicationFactor: -1}
	config.WaitForTopicCreationTimeout = patience
	sub, _ = newSubscriber(t, config)
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	require.ErrorIs(t, sub.SubscribeInitializeWithContext(cancelled, tp.name), context.Canceled)
	for range 2 {
		require.NoError(t, sub.SubscribeInitialize(tp.name))
		tp.requireEnds(millrace.PartitionOffset{0: 0, 1: 0, 2: 0})
	}
}

func TestSubscribeInitializeWaitsForLeadersUnlessToldNotTo(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	config := tp.config(plain)
	config.InitializeTopicDetails = &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: -1}
	config.WaitForTopicCreationTimeout = quiet
	tap(&config).setBroken(kmsg.ListOffsets, true)
	sub, _ := newSubscriber(t, config)
	require.ErrorContains(t, sub.SubscribeInitialize(tp.name), "WaitForTopicCreationTimeout")

	config.DoNotWaitForTopicCreation = true
	sub, _ = newSubscriber(t, config)
	require.NoError(t, sub.SubscribeInitialize(tp.name))
}
