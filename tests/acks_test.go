package tests

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

func (tp *topic) metadata() string {
	tp.t.Helper()
	stored, err := tp.admin.ListConsumerGroupOffsets(tp.group, map[string][]int32{tp.name: {0}})
	require.NoError(tp.t, err)
	return stored.GetBlock(tp.name, 0).Metadata
}

// limitMetadata makes kfake refuse what is longer, as Apache Kafka does above 4,096 bytes.
func (tp *topic) limitMetadata(limit int) {
	if tp.fake == nil {
		return
	}
	tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Group: tp.group, Err: kerr.OffsetMetadataTooLarge, Count: -1, When: func(r kmsg.Request) bool {
		for _, partition := range r.(*kmsg.OffsetCommitRequest).Topics[0].Partitions {
			if partition.Metadata != nil && len(*partition.Metadata) > limit {
				return true
			}
		}
		return false
	}})
}

// The first two samples stand for what released versions have stored. Add to them; never change them.
func TestAcksInCommitMetadata(t *testing.T) {
	t.Parallel()
	all := []string{"0/2", "0/3", "0/4", "0/5", "0/6", "0/7", "0/8", "0/9"}
	for metadata, want := range map[string][]string{
		"millrace/1;acks=2:TUA:2ff75a45":               {"0/2", "0/6", "0/7", "0/9"},
		"millrace/1;partitions=1;acks=2:oA:b124891e;x": all[2:],
		"millrace/1;acks=2:TUB:2ff75a45":               all, // damaged
		"millrace/1;acks=2:SUA:2ff75a45":               all,
		"millrace/1;acks=1:TUA:68572095":               all,                                    // for another offset
		"millrace/1;acks=2:QgA:c44cccdf":               append([]string{"0/0", "0/1"}, all...), // beyond the end, so of another log
		// From another cluster, through a mirror that keeps the offsets.
		"millrace/1;topic=N3hFqJ0dR5y0m1nVb2c3Xw:0badcafe;epoch=7:0:9;acks=2:TUA:2ff75a45": {"0/2", "0/6", "0/7", "0/9"},
		"millrace/1;topic=;epoch=x;acks=2:TUA:2ff75a45":                                    {"0/2", "0/6", "0/7", "0/9"},
		"millrace/2;acks=2:TUA:2ff75a45":                                                   all,
	} {
		for _, s := range []setup{byKey, plain} {
			t.Run(s.String()+"/"+metadata, func(t *testing.T) {
				t.Parallel()
				tp := newTopic(t, 1)
				tp.publish(10)
				tp.commit(0, 2, metadata)
				var got []string
				m := tp.subscribe(tp.config(s)).handle(func(msg *message.Message) {
					got = append(got, msg.UUID)
					msg.Ack()
				})
				tp.awaitCommits(10)
				m.stop()
				require.Equal(t, want, got)
				require.NotContains(t, tp.metadata(), "acks")
			})
		}
	}
}

func TestAcksAreCommittedOneByOneWithAutoCommitOff(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(10, func(n int) string { return string("sbbbssb"[min(n, 6)]) })
	tp.commit(0, 0, "")
	config := tp.config(byKey)
	config.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Enable = false
	config.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Interval = time.Hour
	config.DrainTimeout = -1
	m := tp.subscribe(config)
	for acked := 0; acked < 4; {
		if msg := m.next(); keyOf(msg) == "b" {
			acked++
			msg.Ack()
		}
	}
	require.Equal(t, "0/7", m.next().UUID)
	require.Regexp(t, `^millrace/1;topic=`+tp.id()+`:[0-9a-f]{8};epoch=0:0:7;acks=0:TUA:55370925$`, tp.metadata())
}

func testHalfOfTheKeysStuck(t *testing.T) {
	tp := newTopic(t, 1)
	tp.limitMetadata(4096)
	dice := rand.New(rand.NewPCG(1, 2))
	tp.publishKeyed(100_000, func(int) string { return strconv.Itoa(dice.IntN(1000)) })
	config := tp.config(byKey)
	config.MaxBufferedBytes, config.NackResendSleep = 8*megabyte, 200*time.Millisecond
	var (
		l      ledger
		healed atomic.Bool
	)
	handler := func(msg *message.Message) {
		if key, _ := strconv.Atoi(keyOf(msg)); key%2 == 0 && !healed.Load() {
			msg.Nack()
			return
		}
		l.ack(msg)
	}
	before := liveHeap()
	m := tp.subscribe(config).handle(handler)
	require.Regexp(t, `full:the commit's metadata .*kafka_partition_offset:\d `, m.logs.await("Intake pauses"))
	require.Less(t, liveHeap()-before, 20*megabyte)
	m.stop()
	require.Greater(t, l.count(), 5000)
	require.Greater(t, len(tp.metadata()), 2048)
	require.Empty(t, m.logs.matching("ERROR"))

	m = tp.subscribe(config).handle(handler)
	m.logs.await("Intake pauses")
	healed.Store(true)
	l.requireEachOnce(tp)
	tp.awaitCommits(100_000)
	require.Empty(t, m.logs.matching("ERROR"))
}

func TestBrokerWithALowerLimitGetsTheLowestAcks(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.limitMetadata(200)
	tp.publishKeyed(3000, stuckAt(func(n int) bool { return n%3 == 1 }))
	var first, second ledger
	m := tp.subscribe(tp.config(byKey)).handle(first.ackUnlessStuck)
	first.await(tp, 2000)
	m.stop()
	m.logs.await("refuses a commit's metadata")
	require.Equal(t, []int64{1}, tp.commits())

	m = tp.subscribe(tp.config(byKey)).handle(second.ack)
	tp.awaitCommits(3000)
	m.stop()
	require.False(t, second.handled[id{0, 150}], "a low ack was dropped")
	for n := range 3000 {
		require.True(t, first.handled[id{0, n}] || second.handled[id{0, n}])
	}
}

func TestNewOwnerJumpsOverALongRunOfAcks(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(1, func(int) string { return stuckKey })
	tp.publishSized(40, 900_000)
	var l ledger
	m := tp.subscribe(tp.config(byKey)).handle(l.ackUnlessStuck)
	l.await(tp, 40)
	m.stop()

	tp.publish(1)
	config := tp.config(byKey)
	config.OverwriteSaramaConfig.Consumer.MaxWaitTime = time.Second // so that few fetches come back empty
	w := tap(&config)
	tp.subscribe(config).handle(l.ackUnlessStuck)
	l.await(tp, 41)
	require.Less(t, w.count(kmsg.Fetch), 20)
	require.Empty(t, l.repeated)
}

func TestWatermillKafkaTakesOverAGroupWithOurMetadata(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publishKeyed(100, stuckAt(func(n int) bool { return n%10 == 5 }))
	var l ledger
	m := tp.subscribe(tp.config(byKey)).handle(l.ackUnlessStuck)
	l.await(tp, 180)
	m.stop()
	require.Contains(t, tp.metadata(), "acks=5:")

	theirs, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: tp.brokers, ConsumerGroup: tp.group, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: tp.config(plain).OverwriteSaramaConfig,
	}, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, theirs.Close()) }()
	messages, err := theirs.Subscribe(context.Background(), tp.name)
	require.NoError(t, err)
	for range 190 {
		l.ack(await(t, "a message arrives", messages))
	}
	require.Equal(t, 200, l.count())
	tp.awaitCommits(100, 100)
}

func testRecordsThatWaitPinNoNeighbours(t *testing.T) {
	tp := newTopic(t, 1)
	tp.publishKeyed(80_000, stuckAt(func(n int) bool { return n%80 == 0 }))
	config := tp.config(setup{model: millrace.KeyConcurrent, membership: groupless})
	config.NackResendSleep = time.Hour
	before := liveHeap()
	var acked atomic.Int32
	tp.subscribe(config).handle(func(msg *message.Message) {
		if keyOf(msg) != stuckKey && msg.Ack() {
			acked.Add(1)
		}
		msg.Nack()
	})
	until(t, "the others are acked", func() bool { return acked.Load() == 79_000 })
	require.Less(t, liveHeap()-before, 6*megabyte)
}
