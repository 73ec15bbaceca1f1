package tests

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

func TestDeniedAccessBacksOffNamesTheCauseAndHeals(t *testing.T) {
	for cause, kind := range map[string]sarama.AclResourceType{
		sarama.ErrGroupAuthorizationFailed.Error(): sarama.AclResourceGroup,
		sarama.ErrTopicAuthorizationFailed.Error(): sarama.AclResourceTopic,
	} {
		t.Run(kind.String(), func(t *testing.T) {
			each(t, []setup{plain}, inGroup, func(t *testing.T, s setup) {
				tp := newTopic(t, 2)
				tp.publish(5)
				allow := tp.deny(kind)
				config := tp.config(s)
				config.ReconnectRetrySleep = millrace.NoSleep
				config.OverwriteSaramaConfig.Consumer.Group.Rebalance.Retry.Max = 0
				wire := tap(&config)
				var l ledger
				m := tp.subscribe(config).handle(l.ack)

				require.Contains(t, m.logs.await(cause), "consumer_group:"+tp.group)
				time.Sleep(2 * time.Second)
				require.Less(t, wire.count(kmsg.JoinGroup, kmsg.FindCoordinator, kmsg.Metadata), 60)
				allow()
				l.requireEachOnceInOrder(tp)
			})
		})
	}
}

func TestMissingTopicIsReadWholeOnceItExists(t *testing.T) {
	each(t, []setup{plain}, anyMembership, func(t *testing.T, s setup) {
		tp := newCluster(t).missingTopic()
		var l ledger
		m := tp.subscribe(tp.fromNewest(s)).handle(l.ack)
		require.Contains(t, m.logs.await("does not exist"), tp.name)

		tp.create(2)
		tp.publish(5)
		l.requireEachOnceInOrder(tp)
	})
}

func TestRecreatedTopicIsReadFromItsBeginning(t *testing.T) {
	each(t, []setup{plain}, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishHistory(2)
		m := tp.subscribe(tp.fromNewest(s))
		tp.publish(8)
		for range 8 {
			m.next().Ack()
		}

		require.NoError(t, tp.admin.DeleteTopic(tp.name))
		clear(tp.published)
		tp.create(1)
		tp.publish(4)
		var l ledger
		m.handle(l.ack)
		l.requireAllInOrder(tp)
	})
}

// Fetching has gone beyond the new log's end, though the last record that was delivered has not.
func TestRecreatedTopicIsNoticedBehindAnAbortedTransaction(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(5)
	var aborted []*sarama.ProducerMessage
	for range 50 {
		aborted = append(aborted, tp.nextRecord(0, nil))
	}
	require.NoError(t, tp.transaction(aborted...).AbortTxn())
	until(t, "the abort is stable", func() bool {
		ends, err := tp.admin.ListOffsets(map[string]map[int32]int64{tp.name: {0: sarama.OffsetNewest}}, &sarama.ListOffsetsOptions{IsolationLevel: sarama.ReadCommitted})
		return err == nil && ends[tp.name][0].Offset == 56
	})
	config := tp.config(setup{model: plain.model, membership: groupless})
	config.OverwriteSaramaConfig.Consumer.IsolationLevel = sarama.ReadCommitted
	wire := tap(&config)
	m := tp.subscribe(config)
	for range 5 {
		m.next().Ack()
	}

	wire.setDown(true)
	require.NoError(t, tp.admin.DeleteTopic(tp.name))
	tp.create(1)
	tp.published[0] = 0
	tp.publish(20)
	wire.setBroken(kmsg.ListOffsets, true) // and the first try to find out fails
	wire.setDown(false)
	m.logs.await("Cannot fetch")
	wire.setBroken(kmsg.ListOffsets, false)
	var l ledger
	m.handle(l.ack)
	l.requireEachOnceInOrder(tp)
}

func TestOffsetOfAnEarlierTopicIsNotCommittedOntoItsSuccessor(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(8)
	config := tp.config(plain)
	config.DrainTimeout = -1
	m := tp.subscribe(config)
	for range 7 {
		m.next().Ack()
	}
	m.next()

	require.NoError(t, tp.admin.DeleteTopic(tp.name))
	tp.create(1)
	m.logs.await("resuming at the oldest record")
	tp.publish(10)
	m.stop()
	require.Equal(t, []int64{0}, tp.commits())
}

func TestLostBrokersHeal(t *testing.T) {
	eachModel(t, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		config := tp.config(s)
		wire := tap(&config)
		var l ledger
		m := tp.subscribe(config).handle(l.work)
		tp.publish(100)
		l.await(tp, 50)

		before := wire.dialled()
		wire.setDown(true)
		m.logs.await("ERROR")
		tp.publish(100)
		time.Sleep(time.Second)
		require.Less(t, wire.dialled()-before, 500, "a busy loop")
		wire.setDown(false)

		l.requireAllInOrder(tp)
		if s.membership != groupless {
			tp.awaitCommits(200, 200, 200, 200)
		}
		m.stop()
		require.Zero(t, wire.sockets())
	})
}

func TestFailedCommitIsRetriedAlsoAtClose(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	config := tp.config(plain)
	wire := tap(&config)
	wire.setBroken(kmsg.OffsetCommit, true)
	var l ledger
	m := tp.subscribe(config).handle(l.ack)
	l.await(tp, 3)
	m.logs.await("Cannot commit; will try again")

	closed := m.stopSoon()
	attempts := wire.count(kmsg.OffsetCommit)
	until(t, "it has failed again", func() bool { return wire.count(kmsg.OffsetCommit) > attempts })
	wire.setBroken(kmsg.OffsetCommit, false)
	await(t, "Close returns", closed)
	require.Equal(t, []int64{3}, tp.commits())
}

func TestUnreachableBrokerIsNamed(t *testing.T) {
	t.Parallel()
	// It accepts and hangs up, so that the dialler's error cannot supply the address.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	address := listener.Addr().String()

	for _, membership := range withAndWithout {
		config := setup{membership: membership}.config([]string{address}, "group")
		config.InitializeTopicDetails = &sarama.TopicDetail{NumPartitions: 1}
		config.OverwriteSaramaConfig.Metadata.Retry.Max = 0
		sub, _ := newSubscriber(t, config)
		_, err = sub.Subscribe(context.Background(), "orders")
		require.ErrorContains(t, err, "brokers "+address)
		require.ErrorIs(t, err, sarama.ErrOutOfBrokers)
		require.ErrorContains(t, sub.SubscribeInitialize("orders"), "brokers "+address)
		_, err = sub.PartitionOffset("orders")
		require.ErrorContains(t, err, "brokers "+address)
	}

	config := millrace.DefaultSaramaSyncPublisherConfig()
	config.Metadata.Retry.Max = 0
	_, err = millrace.NewPublisher(millrace.PublisherConfig{Brokers: []string{address}, OverwriteSaramaConfig: config}, nil)
	require.ErrorContains(t, err, "brokers "+address)
}
