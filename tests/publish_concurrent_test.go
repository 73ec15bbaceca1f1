package tests

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

// waveSize is so large that random choices never put a wave in one partition.
const waveSize = 24

// newOneLeaderTopic is a topic whose records all take one connection.
func newOneLeaderTopic(t testing.TB, partitions int) *topic {
	t.Helper()
	tp := newFakeTopic(t, partitions)
	for partition := range int32(partitions) {
		require.NoError(t, tp.fake.MoveTopicPartition(tp.name, partition, 0))
	}
	return tp
}

// wavePublisher sends nothing until it has waveSize messages, so that the calls of a wave overlap. The topic must have one leader.
func (tp *topic) wavePublisher(partitioner sarama.PartitionerConstructor) *millrace.Publisher {
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) {
		producer := &c.OverwriteSaramaConfig.Producer
		producer.Partitioner, producer.Flush.Messages, producer.Flush.Frequency = partitioner, waveSize, time.Minute
	})
	return pub
}

// partitionsOf publishes the messages in one call, and returns the partition of each.
func (tp *topic) partitionsOf(pub *millrace.Publisher, msgs ...*message.Message) (partitions []int32) {
	assert.NoError(tp.t, pub.PublishAll(tp.t.Context(), tp.name, slices.Values(msgs), millrace.PublishAllOptions{
		OnDelivery: func(d millrace.Delivery) { partitions = append(partitions, d.Partition) },
	}))
	return partitions
}

// partitionsOfWave publishes each message in a call of its own, all at once, and returns the partition of each.
func (tp *topic) partitionsOfWave(pub *millrace.Publisher, msgs []*message.Message) []int32 {
	partitions := make([]int32, len(msgs))
	var calls sync.WaitGroup
	for i, msg := range msgs {
		calls.Go(func() { partitions[i] = tp.partitionsOf(pub, msg)[0] })
	}
	calls.Wait()
	return partitions
}

func distinctPartitions(partitions []int32) int {
	return len(slices.Compact(slices.Sorted(slices.Values(partitions))))
}

func TestOverlappingCallsWithoutKeysShareAPartition(t *testing.T) {
	t.Parallel()
	tp := newOneLeaderTopic(t, 8)
	pub := tp.wavePublisher(sarama.NewHashPartitioner)
	until(t, "a wave is quick enough to share one partition", func() bool {
		return distinctPartitions(tp.partitionsOfWave(pub, numbered(waveSize, 1, 0))) == 1
	})
	require.Greater(t, distinctPartitions(tp.partitionsOfWave(pub, numbered(waveSize, 7000, 0))), 1, "only so many bytes")
}

func TestOverlappingCallsKeepThePartitionsOfTheirKeysAndOfTheirOwnPartitioner(t *testing.T) {
	t.Parallel()
	tp := newOneLeaderTopic(t, 8)
	keyed := numbered(waveSize, 1, waveSize)
	require.Equal(t, tp.partitionsOf(tp.publisher(), keyed...), tp.partitionsOfWave(tp.wavePublisher(sarama.NewHashPartitioner), keyed))

	inTurns := tp.wavePublisher(sarama.NewRoundRobinPartitioner)
	require.Equal(t, 8, distinctPartitions(tp.partitionsOfWave(inTurns, numbered(waveSize, 1, 0))))
}

func TestCallsThatOverlapNoOtherAreSpreadOverThePartitions(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 8)
	pub := tp.publisher()
	require.Greater(t, distinctPartitions(tp.partitionsOf(pub, numbered(waveSize, 1, 0)...)), 1)

	var partitions []int32
	for _, msg := range numbered(200, 1, 0) {
		partitions = append(partitions, tp.partitionsOf(pub, msg)...)
	}
	require.Greater(t, len(slices.Compact(partitions)), 140, "seven calls in eight change the partition")
}

func TestUnansweredPartitionDoesNotDrawTheLaterMessages(t *testing.T) {
	t.Parallel()
	tp := newOneLeaderTopic(t, 8)
	pub, wire, _ := tp.tappedPublisher(func(*millrace.PublisherConfig) {})
	release := wire.hold(kmsg.Produce)
	defer release()
	for _, msg := range numbered(waveSize, 1, 0) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		require.ErrorIs(t, pub.PublishContext(ctx, tp.name, msg), context.DeadlineExceeded)
		cancel()
	}
	release()
	require.NoError(t, pub.Close())

	var partitions []int32
	for _, msg := range tp.written() {
		if partition, _ := millrace.MessagePartitionFromCtx(msg.Context()); msg.UUID != "first" {
			partitions = append(partitions, partition)
		}
	}
	require.Greater(t, distinctPartitions(partitions), 1)
}

func TestConcurrentCallsAreWrittenInOrderAndOnceWhileConnectionsBreak(t *testing.T) {
	t.Parallel()
	const callers, each, perCall = 8, 600, 20
	tp := newTopic(t, 8)
	pub, wire, _ := tp.tappedPublisher(func(c *millrace.PublisherConfig) {
		c.OverwriteSaramaConfig.Net.ReadTimeout = time.Second
		c.OverwriteSaramaConfig.Producer.MaxMessageBytes = 2000
	})
	wire.setUnanswered(func(key kmsg.Key, n int) bool {
		return key == kmsg.Produce && slices.Contains([]int{10, 60, 130, 200}, n)
	})
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			msgs := make([]*message.Message, each)
			for i := range msgs {
				msgs[i] = withKey(strconv.Itoa(i), strconv.Itoa(3*caller+i%3), 100)
			}
			for call := range slices.Chunk(msgs, perCall) {
				assert.NoError(t, pub.Publish(tp.name, call...))
			}
		})
	}
	running.Wait()
	require.Greater(t, wire.count(kmsg.Produce), 200)
	written := tp.written()
	require.Len(t, written, 1+callers*each)
	requireKeysInOrder(t, written)
}
