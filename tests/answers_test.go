package tests

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace/millrace"
)

// The tests here are of answers that could mislead: a broker's to Millrace, and Millrace's to its caller.

// Some vendors tier compacted topics, and answer a slow read with nothing.
func TestEmptyAnswersOnACompactedTopicProveNoEnd(t *testing.T) {
	t.Parallel()
	for name, empty := range map[string]func(n int32, offset int64) bool{
		"the first":             func(n int32, _ int64) bool { return n == 1 },
		"all for a while":       func(n int32, _ int64) bool { return n <= 12 },
		"those of cold records": func(n int32, offset int64) bool { return n <= 12 && offset < 900 },
		"those at one offset":   func(n int32, offset int64) bool { return n <= 12 && offset == 500 },
	} {
		for _, from := range []int{0, 500} {
			t.Run(fmt.Sprint(name, ", from ", from), func(t *testing.T) {
				t.Parallel()
				tp := clusterAt(t, "").missingTopic()
				tp.create(1, "cleanup.policy=compact")
				for range 10 {
					tp.publishKeyed(100, stuckAt(func(int) bool { return false }))
				}
				var fetches atomic.Int32
				tp.answerFetches(func(asked kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) bool {
					answer.HighWatermark, answer.LastStableOffset = 1000, 1000
					return empty(fetches.Add(1), asked.FetchOffset)
				})
				tp.commit(0, int64(from), "")
				require.Len(t, tp.readSnapshot(tp.config(plain), 0), 1000-from)
			})
		}
	}
}

func TestHoleAtTheEndOfACompactedTopicIsTheEnd(t *testing.T) {
	t.Parallel()
	tp := clusterAt(t, "").missingTopic()
	tp.create(1, "cleanup.policy=compact")
	for range 2 {
		tp.publishKeyed(5, stuckAt(func(int) bool { return false }))
	}
	tp.answerFetches(func(asked kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) bool {
		answer.HighWatermark, answer.LastStableOffset = 10, 10
		return asked.FetchOffset >= 5
	})
	require.Len(t, tp.readSnapshot(tight(tp.config(plain)), 0), 5)
	require.Len(t, tp.subscribe(tight(tp.job(plain))).finish(), 5)
}

func TestLagIsZeroBehindAnAbortedTransaction(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"plain", "intercepted", "manual"} {
		t.Run(way, func(t *testing.T) {
			each(t, eachKind, []membership{eager}, func(t *testing.T, s setup) {
				tp := newTopic(t, 1)
				require.NoError(t, tp.transaction(tp.nextRecord(0, nil)).CommitTxn())
				var aborted []*sarama.ProducerMessage
				for range 100 {
					aborted = append(aborted, tp.nextRecord(0, nil))
				}
				tp.awaitEnd(0, 2)
				require.NoError(t, tp.transaction(aborted...).AbortTxn())
				tp.awaitEnd(0, 103)

				config := tp.config(s)
				config.OverwriteSaramaConfig.Consumer.IsolationLevel, config.ManualCheckpoint = sarama.ReadCommitted, way == "manual"
				if way == "intercepted" {
					config.OverwriteSaramaConfig.Consumer.Interceptors = []sarama.ConsumerInterceptor{&counting{}}
				}
				m := tp.subscribe(config)
				last := m.ackSome(1)[0]
				until(t, "there is no lag", func() bool {
					if config.ManualCheckpoint {
						require.NoError(t, millrace.Checkpoint(t.Context(), last))
					}
					stats := m.Stats()
					return len(stats) == 1 && stats[0].Lag == 0 && stats[0].Committed == 103
				})
				require.Equal(t, []int64{103}, tp.commits())
			})
		})
	}
}

// commitInTransaction leaves an offset of the group pending until finish is called. sarama's producer would send it only then.
func (tp *topic) commitInTransaction(offset int64) (finish func()) {
	t, name := tp.t, uniqueName()
	client, err := kgo.NewClient(kgo.SeedBrokers(tp.brokers...), kgo.TransactionalID(name), kgo.MaxVersions(kversion.V3_0_0()))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	producer, epoch, err := client.ProducerID(t.Context())
	require.NoError(t, err)

	added, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: name, ProducerID: producer, ProducerEpoch: epoch, Group: tp.group}).RequestWith(t.Context(), client)
	require.NoError(t, err)
	require.Zero(t, added.ErrorCode)
	pending, err := (&kmsg.TxnOffsetCommitRequest{
		TransactionalID: name, ProducerID: producer, ProducerEpoch: epoch, Group: tp.group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: tp.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
	}).RequestWith(t.Context(), client)
	require.NoError(t, err)
	require.Zero(t, pending.Topics[0].Partitions[0].ErrorCode)
	return func() {
		ended, err := (&kmsg.EndTxnRequest{TransactionalID: name, ProducerID: producer, ProducerEpoch: epoch, Commit: true}).RequestWith(t.Context(), client)
		require.NoError(t, err)
		require.Zero(t, ended.ErrorCode)
	}
}

func TestPendingTransactionalCommitIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]func(*topic) []string{
		"snapshot":     func(tp *topic) []string { return tp.readSnapshot(tp.config(plain), 0) },
		"subscription": func(tp *topic) []string { return tp.subscribe(tp.job(plain)).finish() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			tp.publish(5)
			tp.commit(0, 1, "")
			finish := tp.commitInTransaction(4)

			got := make(chan []string, 1)
			go func() { got <- read(tp) }()
			select {
			case uuids := <-got:
				t.Fatalf("read %v while the commit was pending", uuids)
			case <-time.After(2 * quiet):
			}
			finish()
			require.Equal(t, []string{"0/4"}, await(t, "it has read", got))
		})
	}
}

func TestSnapshotIsRefusedBesideAMemberOfTheNewGroupProtocol(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	other, err := kgo.NewClient(kgo.ServerSideBalancer(), kgo.SeedBrokers(tp.brokers...), kgo.ConsumerGroup(tp.group), kgo.ConsumeTopics(tp.name), kgo.DisableAutoCommit())
	require.NoError(t, err)
	defer other.Close()
	require.Len(t, other.PollFetches(t.Context()).Records(), 1)
	listed, err := (&kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}}).RequestWith(t.Context(), other)
	require.NoError(t, err)
	require.Contains(t, fmt.Sprint(listed.Groups), tp.group, "the member uses the new protocol")

	sub, _ := newSubscriber(t, tp.config(plain))
	_, err = sub.Snapshot(t.Context(), tp.name, millrace.SnapshotOptions{})
	require.ErrorContains(t, err, "the group has members")

	require.NoError(t, other.LeaveGroupContext(t.Context()))
	snapshot := tp.snapshot(tp.config(plain), millrace.SnapshotOptions{})
	require.Len(t, readToEnd(t, snapshot), 1)
	require.NoError(t, snapshot.Commit(t.Context()))
}

func TestJobThatFailedToSubscribeDoesNotCountAgainstTheEnd(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	m := &member{t: t}
	m.Subscriber, m.logs = newSubscriber(t, tp.job(plain))
	_, err := m.Subscribe(t.Context(), tp.name)
	require.Error(t, err)
	require.False(t, m.ReachedEnd())

	tp.create(1)
	tp.publish(2)
	m.messages, err = m.Subscribe(t.Context(), tp.name)
	require.NoError(t, err)
	require.Len(t, m.finish(), 2)
	require.True(t, m.ReachedEnd())
}

func TestCheckpointOnARouterCountsNoSiblingWhateverTheHandlersName(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	config := manual(tp.batchesOf(3))
	sub, _ := newSubscriber(t, config)
	checked, over := make(chan error, 1), make(chan struct{})
	defer close(over)
	runRouter(t, func(router *message.Router) {
		router.AddConsumerHandler("", tp.name, sub, func(msg *message.Message) error {
			if msg.UUID == "0/2" {
				checked <- millrace.Checkpoint(msg.Context(), msg)
			}
			<-over
			return nil
		})
	})
	require.NoError(t, await(t, "the last has made its checkpoint", checked))
	require.LessOrEqual(t, tp.commits()[0], int64(0))
}

func TestSubscribersLooksCreateNoTopic(t *testing.T) {
	t.Parallel()
	tp := clusterAt(t, "").missingTopic() // kfake creates topics when it is asked to
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Metadata.AllowAutoTopicCreation = true
	sub, _ := newSubscriber(t, config)
	_, err := sub.PartitionOffset(tp.name)
	require.ErrorIs(t, err, sarama.ErrUnknownTopicOrPartition)
	_, err = sub.Snapshot(t.Context(), tp.name, millrace.SnapshotOptions{})
	require.ErrorIs(t, err, sarama.ErrUnknownTopicOrPartition)
	require.Nil(t, tp.fake.TopicInfo(tp.name))
}

// Kafka 4 has dropped the oldest versions of most requests.
func TestSubscriberWithAnOldVersionWorksOnANewBroker(t *testing.T) {
	t.Parallel()
	for _, version := range []sarama.KafkaVersion{sarama.V0_10_2_0, sarama.V0_11_0_0, sarama.V1_0_0_0} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			tp := newCluster(t).missingTopic()
			config := tp.job(plain)
			config.OverwriteSaramaConfig.Version = version
			config.InitializeTopicDetails = &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1}
			sub, _ := newSubscriber(t, config)
			require.NoError(t, sub.SubscribeInitialize(tp.name))
			tp.publish(3, 0)
			ends, err := sub.PartitionOffset(tp.name)
			require.NoError(t, err)
			require.EqualValues(t, 3, ends[0])
			require.Len(t, tp.readSnapshot(config, 0), 3)
			require.Len(t, tp.subscribe(config).finish(), 3)
			require.Equal(t, []int64{3}, tp.commits())
		})
	}
}
