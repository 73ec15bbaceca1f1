package tests

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

// The faults here are answers that only kfake can be told to give.

// takeLeaderOf makes the metadata say that a partition is offline, while the result is true.
func (tp *topic) takeLeaderOf(offline int32) *atomic.Bool {
	var taken atomic.Bool
	taken.Store(true)
	topic := kmsg.NewMetadataResponseTopic()
	topic.Topic = &tp.name
	for id := range int32(tp.partitions) {
		partition := kmsg.NewMetadataResponseTopicPartition()
		partition.Partition, partition.Leader, partition.LeaderEpoch = id, tp.fake.LeaderFor(tp.name, id), -1
		if id == offline {
			partition.Leader, partition.ErrorCode = -1, kerr.LeaderNotAvailable.Code
		}
		topic.Partitions = append(topic.Partitions, partition)
	}
	tp.fake.ControlKey(int16(kmsg.Metadata), func(request kmsg.Request) (kmsg.Response, error, bool) {
		tp.fake.KeepControl()
		response := request.ResponseKind().(*kmsg.MetadataResponse)
		response.Topics = append(response.Topics, topic)
		for node, address := range tp.brokers {
			port := int32(netip.MustParseAddrPort(address).Port())
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(node), Host: "127.0.0.1", Port: port})
		}
		return response, nil, taken.Load()
	})
	return &taken
}

func TestPartitionWithoutALeaderStopsNoOther(t *testing.T) {
	each(t, []setup{plain}, anyMembership, func(t *testing.T, s setup) {
		tp := newFakeTopic(t, 4)
		tp.publish(5)
		offline := tp.takeLeaderOf(3)
		config := tp.config(s)
		config.OverwriteSaramaConfig.Metadata.Retry.Backoff = 10 * time.Millisecond
		wire := tap(&config)
		var l ledger
		m := tp.subscribe(config).handle(l.ack)
		l.await(tp, 15)

		wire.setBroken(kmsg.Fetch, true)
		m.logs.await("Fetch failed")
		offline.Store(false) // for the test's own producer
		tp.publish(5, 0, 1, 2)
		offline.Store(true)
		wire.setBroken(kmsg.Fetch, false)
		l.await(tp, 30)
	})
}

func TestCloseDoesNotWaitOutAThrottle(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	throttled := make(chan struct{})
	tp.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		defer close(throttled)
		response := request.ResponseKind().(*kmsg.FetchResponse)
		response.ThrottleMillis = int32((patience + 10*time.Second).Milliseconds())
		return response, nil, true
	})
	m := tp.subscribe(tp.config(plain))
	await(t, "a fetch is throttled", throttled)
	m.expectNothing()
	m.stop()
}

func TestLeavingTheGroupIsRetried(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	m := tp.subscribe(tp.config(plain))
	m.awaitClaims(1)
	fault := tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.LeaveGroup}, TopLevel: true, Err: kerr.NotCoordinator, Count: 2})
	m.stop()
	require.Equal(t, 2, fault.Hits())
	require.Empty(t, tp.assignment())
}

// A cooperative member has an old generation while its rejoin waits for another member's drain.
func TestLastCommitOutlastsARebalance(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publish(1)
	m := tp.subscribe(tp.config(setup{model: plain.model, membership: cooperative}))
	msg := m.next()

	fault := tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.IllegalGeneration, Count: -1})
	msg.Ack()
	defer time.AfterFunc(7*time.Second, fault.Remove).Stop()
	m.stop()
	require.Equal(t, []int64{1}, tp.commits())
}

func TestCommitsGoOnIfTheBrokerTakesNoMetadata(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	fault := tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1, When: func(request kmsg.Request) bool {
		metadata := request.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata
		return metadata != nil && *metadata != ""
	}})
	tp.subscribe(tp.fromNewest(plain))
	tp.awaitCommits(0)
	require.Equal(t, 1, fault.Hits())
}

func TestPublishErrorNamesExactlyTheMessagesThatFailed(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 4)
	tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{2}, Err: kerr.InvalidRecord, Count: -1})
	msgs := numbered(400, 100, 40)

	failed := failures(t, tp.publisher().Publish(tp.name, msgs...))
	require.NotEmpty(t, failed)
	written := tp.written()
	require.NotEmpty(t, written)
	require.ElementsMatch(t, uuids(msgs), append(uuids(written), failed...))
}

func TestPublisherGoesOnIfIdempotenceIsDenied(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed, Count: -1})
	pub, logs := tp.publisherWith(nil)
	require.NoError(t, pub.Publish(tp.name, numbered(1, 1, 0)...))
	logs.await("refuses an idempotent producer")
}

// A read from tiered storage that takes too long is answered so.
func TestEmptyAnswerIsNotTakenForTheEnd(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publish(3)
	var answers atomic.Int32
	tp.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if answers.Add(1) < 3 {
			tp.fake.KeepControl()
		} else {
			tp.fake.DropControl()
		}
		response := request.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Topic: tp.name, Partitions: []kmsg.FetchResponseTopicPartition{
			{HighWatermark: 3, LastStableOffset: 3, RecordBatches: []byte{}},
		}}}
		return response, nil, true
	})
	require.Len(t, tp.readSnapshot(tp.config(plain), 0), 3)
	require.EqualValues(t, 3, answers.Load())
}

func TestSnapshotFollowsLeadersThatMove(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 2)
	for range 10 {
		tp.publish(10)
	}
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.Fetch.Default = 1000
	var l ledger
	for msg, err := range tp.snapshot(config, millrace.SnapshotOptions{}).Messages() {
		require.NoError(t, err)
		l.record(msg)
		if l.count()%25 == 0 {
			tp.fake.ShufflePartitionLeaders()
		}
	}
	l.requireEachOnceInOrder(tp)
}

// One broker answers member a late, so each member's end is the higher on the partition that the other reads.
func TestMembersWhoseEndsCrossDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 2)
	for partition := range int32(2) {
		require.NoError(t, tp.fake.MoveTopicPartition(tp.name, partition, partition))
	}
	tp.publish(1)
	asked, answer := make(chan struct{}), make(chan struct{})
	var delayed atomic.Bool
	tp.fake.ControlKey(int16(kmsg.ListOffsets), func(kmsg.Request) (kmsg.Response, error, bool) {
		if tp.fake.CurrentNode() == 1 && delayed.CompareAndSwap(false, true) {
			close(asked)
			tp.fake.SleepControl(func() { <-answer })
		}
		return nil, nil, false
	})
	subscribe := func(clientID string) *member { // the ids decide who gets which partition
		config := tp.job(plain)
		config.OverwriteSaramaConfig.ClientID = clientID
		config.OverwriteSaramaConfig.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{
			sarama.NewBalanceStrategyRange(), sarama.NewBalanceStrategyRoundRobin(),
		}
		return tp.subscribe(config)
	}

	otherBroker := tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Nodes: []int32{0}, Observe: true, Count: -1})
	late := make(chan *member)
	go func() { late <- subscribe("a") }()
	await(t, "a asks", asked)
	until(t, "the other broker has answered", func() bool { return otherBroker.Hits() > 0 })
	tp.publish(1)
	b := subscribe("b")
	tp.publish(1)
	close(answer)
	a := await(t, "a subscribes", late)
	tp.awaitMembers(2)

	a.handle(func(msg *message.Message) { msg.Ack() })
	b.finish()
	require.GreaterOrEqual(t, slices.Min(tp.commits()), int64(2), "all that b saw at Subscribe")
}

// The first try times out at the broker, which may have written it.
func TestRefusalOfARetryLeavesTheOutcomeUnknown(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	answers := []*kerr.Error{kerr.RequestTimedOut, kerr.TopicAuthorizationFailed}
	for _, code := range answers {
		tp.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
			response := request.ResponseKind().(*kmsg.ProduceResponse)
			response.Topics = []kmsg.ProduceResponseTopic{{Topic: tp.name, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: code.Code}}}}
			return response, nil, true
		})
	}
	err := tp.publisher().Publish(tp.name, numbered(1, 1, 0)...)
	require.ErrorIs(t, err, sarama.ErrTopicAuthorizationFailed)
	require.ErrorIs(t, err, millrace.ErrOutcomeUnknown)
}

func TestHeartbeatThatCrossesTheMembersLeaveIsNoError(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	m := tp.subscribe(tp.config(plain))
	m.awaitClaims(1)
	beating, leaving := make(chan struct{}), make(chan struct{})
	tp.fake.ControlKey(int16(kmsg.LeaveGroup), func(kmsg.Request) (kmsg.Response, error, bool) {
		tp.fake.DropControl()
		close(leaving)
		tp.fake.SleepControl(func() { time.Sleep(quiet / 5) }) // The member hears the heartbeat's answer first.
		return nil, nil, false
	})
	tp.fake.ControlKey(int16(kmsg.Heartbeat), func(request kmsg.Request) (kmsg.Response, error, bool) {
		close(beating)
		tp.fake.SleepControl(func() { <-leaving })
		response := request.ResponseKind().(*kmsg.HeartbeatResponse)
		response.ErrorCode = kerr.UnknownMemberID.Code
		return response, nil, true
	})
	await(t, "a heartbeat is on its way", beating)
	m.stop()
	require.Empty(t, m.logs.matching("ERROR"))
}
