package tests

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

const joinedLine = "Joined the consumer group"

func TestNewPartitionsThatAFollowerSeesFirstCauseFewRebalances(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		tp := f.add("orders", 2)
		var l ledgers
		slow := f.config(s)
		slow.OverwriteSaramaConfig.Metadata.RefreshFrequency = 10 * time.Second // This is the default.
		leader := f.start(slow).read(tp.name).handle(l.ack)
		leader.awaitOwning(tp, 2)
		f.start(f.config(s)).read(tp.name).handle(l.ack)
		tp.awaitMembers(2)
		joins := len(leader.logs.matching(joinedLine))

		tp.grow(4)
		l.requireFlowing(tp)
		f.settle(2, tp)
		require.LessOrEqual(t, len(leader.logs.matching(joinedLine))-joins, 4)
	})
}

func TestCloseDoesNotWaitForTheLookupOfALeaderThatIsAssigning(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Net.ReadTimeout = 6 * time.Second // A Close that waits out each try then still ends.
	w := tap(&config)
	leader := tp.subscribe(config)
	leader.awaitClaims(2)
	tp.awaitCommits(0, 0)

	joins := w.count(kmsg.JoinGroup)
	release := w.hold(kmsg.JoinGroup)
	defer release()
	tp.subscribe(tp.config(plain))
	until(t, "the leader joins again", func() bool { return w.count(kmsg.JoinGroup) > joins })
	lookups := w.count(kmsg.Metadata)
	w.mute(kmsg.Metadata)
	release()
	until(t, "a lookup is lost", func() bool { return w.count(kmsg.Metadata) > lookups })
	leader.expectNothing()
	w.setSilent()

	began := time.Now()
	<-leader.stopSoon()
	require.Less(t, time.Since(began), 15*time.Second)
}

func TestJobReadsThePartitionsAddedSinceAnEarlierJobOfItsSubscriber(t *testing.T) {
	each(t, models[1:2], withAndWithout, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		publishToEach(2, orders, refunds)
		config := s.config(f.brokers, f.group)
		config.StopAtEnd = true
		m := f.start(config)
		m.read(refunds.name).keep(1) // This job keeps the Subscriber's sockets open.
		run := func() (received []string) {
			ends := len(m.logs.matching("Reached the end of the topic"))
			job := m.read(orders.name)
			job.handle(func(msg *message.Message) {
				received = append(received, msg.UUID)
				msg.Ack()
			})
			until(t, "the job ends", func() bool { return len(m.logs.matching("Reached the end of the topic")) > ends })
			job.end()
			return received
		}
		require.Len(t, run(), 2)

		orders.grow(2)
		orders.publish(2)
		require.Subset(t, run(), []string{"0/2", "0/3", "1/0", "1/1"})
	})
}

func TestMemberThatClosesDuringAJoinThatIsOvertakenCommitsItsAcks(t *testing.T) {
	t.Parallel()
	s := setup{model: plain.model, membership: cooperative}
	tp := newTopic(t, 1)
	tp.publish(1)
	config := tp.config(s)
	w := tap(&config)
	leaving := tp.subscribe(config)
	inFlight := leaving.next()
	tp.awaitCommits(0)

	syncs := w.count(kmsg.SyncGroup)
	release := w.hold(kmsg.SyncGroup)
	defer release()
	tp.subscribe(tp.config(s))
	until(t, "the leader is about to assign", func() bool { return w.count(kmsg.SyncGroup) > syncs })
	closed := leaving.stopSoon()
	tp.subscribe(tp.config(s))
	until(t, "the next rebalance has begun", func() bool {
		groups, err := tp.admin.DescribeConsumerGroups([]string{tp.group})
		return err == nil && groups[0].State == "PreparingRebalance"
	})
	release()
	began := time.Now()
	inFlight.Ack()
	await(t, "Close returns", closed)
	require.Equal(t, []int64{1}, tp.commits(), "after a Close of %v", time.Since(began))
}

func TestPatternWithoutAGroupRepeatsNothingOfATopicThatWasDeniedForAWhile(t *testing.T) {
	t.Parallel()
	f := &family{clusterAt(t, ""), uniqueName()}
	tp := f.add("orders", 1)
	var l ledgers
	m := f.start(f.config(setup{model: plain.model, membership: groupless})).read(f.pattern()).handle(l.ack)
	l.requireFlowing(tp)

	fault := f.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: tp.name, Err: kerr.TopicAuthorizationFailed, Count: -1})
	m.logs.await("Released a partition")
	fault.Remove()
	m.awaitOwning(tp, 1)
	l.requireFlowing(tp)
}

func TestRestartedStaticMemberThatIsAloneLeavesAMessageInFlightAloneWhenAHandlerComes(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	f.takeBackAsKafkaDoes()
	orders, refunds := f.pair(1)
	var l ledgers
	pods, _ := f.startPods(plain, 1, &l, orders)
	pods[0].stop()

	orders.publish(1)
	config := f.static(plain, 0)
	config.DrainTimeout = time.Second
	m := f.start(config)
	inFlight := m.read(orders.name).keep(1)[0]
	m.serve(l.ack, refunds)
	l.requireFlowing(refunds)
	require.NoError(t, inFlight.Context().Err())
}

// A leader of Java's client, up to 3.3, hands on at once what a member owns under an older generation than the others.
func TestMemberWhoseSyncIsOvertakenNamesTheGenerationThatItJoined(t *testing.T) {
	t.Parallel()
	s := setup{model: plain.model, membership: cooperative}
	tp := newFakeTopic(t, 1)
	tp.publish(1)
	m := tp.subscribe(tp.config(s))
	m.next().Ack()

	var overtaken *kmsg.SyncGroupRequest
	tp.fake.ControlKey(int16(kmsg.SyncGroup), func(request kmsg.Request) (kmsg.Response, error, bool) {
		sync := request.(*kmsg.SyncGroupRequest)
		if len(sync.GroupAssignment) == 0 { // The first member leads.
			return nil, nil, false
		}
		overtaken = sync
		response := request.ResponseKind().(*kmsg.SyncGroupResponse)
		response.ErrorCode = kerr.RebalanceInProgress.Code
		return response, nil, true
	})
	generations := make(chan [2]int32, 9)
	tp.fake.ControlKey(int16(kmsg.JoinGroup), func(request kmsg.Request) (kmsg.Response, error, bool) {
		var subscription kmsg.ConsumerMemberMetadata
		join := request.(*kmsg.JoinGroupRequest)
		if overtaken != nil && join.MemberID == overtaken.MemberID && subscription.ReadFrom(join.Protocols[0].Metadata) == nil {
			generations <- [2]int32{overtaken.Generation, int32(binary.BigEndian.Uint32(subscription.UserData))}
			overtaken = nil
		}
		return nil, nil, false
	})
	tp.subscribe(tp.config(s))
	joinedAndNamed := await(t, "the member joins again", generations)
	require.Equal(t, joinedAndNamed[0], joinedAndNamed[1])
}

func TestDuplicateWithOtherTopicsHandsOnNothingThatItsPredecessorStillRuns(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	f.takeBackAsKafkaDoes()
	orders, refunds := f.pair(2)
	static := func() millrace.SubscriberConfig {
		config := f.static(plain, 0)
		config.OverwriteSaramaConfig.Consumer.Group.Heartbeat.Interval = 5 * time.Second
		return config
	}
	other := f.start(f.config(plain)).read(orders.name)
	other.awaitOwning(orders, 2)
	predecessor := f.start(static()).read(orders.name)
	predecessor.awaitOwning(orders, 1)
	orders.publish(1)
	other.next().Ack()
	inFlight := predecessor.keep(1)[0]
	time.Sleep(quiet) // A commit that is still due would tell the predecessor that it is fenced.

	f.start(static()).read(refunds.name)
	again := other.keep(1)[0]
	require.Equal(t, inFlight.UUID, again.UUID)
	require.Error(t, inFlight.Context().Err(), "both run the message")
}
