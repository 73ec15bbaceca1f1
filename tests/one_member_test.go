package tests

import (
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const sharedTopicError = "Several subscriptions of this Subscriber read the topic in one group, so each gets only a part of its messages; " +
	"give each handler that needs them all a Subscriber with a ConsumerGroup of its own"

// addMany creates n topics, each with one partition and one record.
func (f *family) addMany(n int) (topics []*topic) {
	f.t.Helper()
	for i := range n {
		tp := f.missing(strconv.Itoa(i))
		require.NoError(f.t, f.admin.CreateTopic(tp.name, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: -1}, false))
		topics = append(topics, tp)
	}
	var records []*sarama.ProducerMessage
	for _, tp := range topics {
		tp.awaitLeaders(1)
		records = append(records, tp.nextRecord(0, nil))
	}
	topics[0].send(records...)
	return topics
}

func TestFiftyHandlersAreOneMemberOnAFewSockets(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	topics := f.addMany(50)
	for _, membership := range withAndWithout {
		config := f.config(setup{model: plain.model, membership: membership})
		w := tap(&config)
		m := f.start(config)
		require.Zero(t, w.dialled())

		var l ledgers
		subscriptions := m.serve(l.ack, topics...)
		l.requireEachOnceInOrder(topics...)
		if membership != groupless {
			f.generation()
			require.Equal(t, 1, len(f.description().Members), "members")
		}
		require.LessOrEqual(t, w.sockets(), 10*len(f.client.Brokers()), membership)

		for _, s := range subscriptions {
			s.cancel()
		}
		until(t, "the last subscription has closed the sockets", func() bool { return w.sockets() == 0 })
		require.Empty(t, f.description().Members)
	}
}

func TestSubscriberJoinsAgainAfterItsLastSubscriptionHasEnded(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(2)
		m := f.start(f.config(s))
		var l ledgers
		for _, tp := range []*topic{orders, refunds, orders} {
			only := m.serve(l.ack, tp)[0]
			l.requireFlowing(tp)
			only.end()
		}
	})
}

func TestHandlersComeAndGoWhileAnotherHasAMessageInFlight(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		membership    membership
		before, after bool // another member joins first, and so leads; or second
	}{
		"lone eager member":    {membership: eager},
		"cooperative leader":   {membership: cooperative, after: true},
		"cooperative follower": {membership: cooperative, before: true},
		"no group":             {membership: groupless},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFamily(t)
			orders, refunds := f.pair(1)
			config := f.config(setup{model: plain.model, membership: c.membership})
			config.DrainTimeout = -1 // any drain cancels the message at once
			var l ledgers
			addNeighbour := func() {
				audit := f.add("audit", 1)
				f.start(config).serve(l.ack, audit)
				l.requireFlowing(audit)
			}

			if c.before {
				addNeighbour()
			}
			m := f.start(config)
			slow := m.read(orders.name)
			orders.publish(2)
			inFlight := slow.next()
			if c.after {
				addNeighbour()
			}
			for range 3 {
				guest := m.read(refunds.name)
				refunds.publish(1)
				guest.next()
				guest.handle(func(*message.Message) {})
				guest.end()
				require.Zero(t, m.owned(refunds))
			}

			slow.expectNothing()
			require.NoError(t, inFlight.Context().Err())
			inFlight.Ack()
			require.Equal(t, []string{"0/1"}, uuids(slow.ackSome(1)))
		})
	}
}

func TestNewTopicsAndPartitionsLeaveAMessageInFlightAlone(t *testing.T) {
	each(t, models[1:2], anyMembership, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.add("orders", 1), f.missing("refunds")
		config := f.config(s)
		config.DrainTimeout = -1
		m := f.start(config)
		var l ledgers
		m.serve(l.ack, refunds)
		slow := m.read(orders.name)
		orders.publish(1)
		inFlight := slow.next()

		refunds.create(1)
		l.requireFlowing(refunds)
		refunds.grow(3)
		l.requireFlowing(refunds)
		require.NoError(t, inFlight.Context().Err())
	})
}

func TestStoppedHandlersPartitionsGoToAnotherMember(t *testing.T) {
	for name, stopping := range map[string]int{"of the leader": 0, "of a follower": 1} {
		t.Run(name, func(t *testing.T) {
			each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
				f := newFamily(t)
				orders, refunds := f.pair(4)
				var l ledgers
				var members [2][]subscription
				for i := range members {
					members[i] = f.start(f.config(s)).serve(l.work, orders, refunds)
					refunds.awaitMembers(i + 1)
				}
				publishToEach(50, orders, refunds)
				members[stopping][1].end()
				members[1-stopping][1].awaitOwning(refunds, 4)
				l.requireFlowing(orders, refunds)
				orders.awaitMembers(2)
			})
		})
	}
}

// The leader joins again for a topic of its own, with its partitions running, and the newcomer is in the same round or the next.
func TestEagerLeaderThatChangesItsTopicsGivesANewcomerNoRunningPartition(t *testing.T) {
	t.Parallel()
	for _, delayed := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup} {
		t.Run(delayed.Name(), func(t *testing.T) {
			t.Parallel()
			f := newFamily(t)
			orders, refunds := f.add("orders", 4), f.add("refunds", 1)
			config := f.config(plain)
			config.DrainTimeout = patience
			config.OverwriteSaramaConfig.Consumer.Group.Rebalance.Timeout = 2 * patience
			config.OverwriteSaramaConfig.Net.ReadTimeout = 2 * patience
			w := tap(&config)
			leader := f.start(config).read(orders.name)
			orders.publish(3)
			inFlight := leader.keep(4)

			var l ledgers
			sent, release := w.count(delayed), w.hold(delayed)
			defer release()
			leader.serve(l.ack, refunds)
			until(t, "the leader's request is on its way", func() bool { return w.count(delayed) > sent })
			newcomer := f.start(f.config(plain)).read(orders.name)
			until(t, "the newcomer has asked to join", func() bool { return len(f.description().Members) > 1 })
			release()
			newcomer.expectNothing()
			newcomer.expectNothing()

			for _, msg := range inFlight {
				require.NoError(t, msg.Context().Err())
				l.ack(msg)
			}
			leader.handle(l.ack)
			newcomer.handle(l.ack)
			until(t, "the newcomer has its part", func() bool { return newcomer.owned(orders) > 0 })
			l.requireFlowing(orders, refunds)
		})
	}
}

func TestHandlersAndMembersThatComeAndGoTogetherRepeatNothing(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(4)
		var l ledgers
		leader := f.start(f.config(s))
		leader.serve(l.work, orders)
		for range 5 {
			publishToEach(60, orders, refunds)
			guest := f.start(f.config(s))
			guest.serve(l.work, orders, refunds)
			handler := leader.serve(l.work, refunds)[0]
			until(t, "the guest has a partition", func() bool { return len(guest.Stats()) > 0 })
			handler.cancel()
			guest.stop()
			handler.end()
		}
		leader.serve(l.work, refunds)
		l.requireEachOnceInOrder(orders, refunds)
	})
}

func TestTwoSubscriptionsToOneTopicShareItsPartitionsUntilOneEnds(t *testing.T) {
	each(t, models[:3], inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		var all, bySecond ledger
		tp.publish(50)
		m := (&family{tp.cluster, tp.group}).start(tp.workload(s))
		first := m.serve(all.work, tp)[0]
		all.await(tp, 5)
		require.Empty(t, m.errorsAbout(sharedTopicError))

		m.serve(func(msg *message.Message) { bySecond.record(msg); all.work(msg) }, tp)
		until(t, "each gets the records of two partitions", func() bool {
			all.requireEachOnceInOrder(tp)
			before := bySecond.count()
			tp.publish(1)
			all.requireEachOnceInOrder(tp)
			return bySecond.count() == before+2
		})
		require.NotEmpty(t, m.errorsAbout(sharedTopicError))

		tp.publish(20)
		first.end()
		tp.publish(5)
		all.requireEachOnceInOrder(tp)
	})
}

func TestHandlersThatShareATopicAndAGroupAreToldTheFix(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	tp := f.add("events", 3)
	m := f.start(f.config(plain))
	var l ledger
	runRouter(t, func(router *message.Router) {
		for _, name := range []string{"bill", "ship", "notify"} {
			router.AddConsumerHandler(name, tp.name, m.Subscriber, func(msg *message.Message) error {
				l.record(msg)
				return nil
			})
		}
	})
	tp.publish(33)
	l.requireEachOnceInOrder(tp)
	require.NotEmpty(t, m.errorsAbout(sharedTopicError))
	require.Contains(t, m.errorsAbout(sharedTopicError)[0], tp.name)
}

func TestWithoutAGroupEachSubscriptionGetsEverythingAlsoIfOneIsFarBehind(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	tp := f.add("events", 2)
	config := f.config(setup{model: plain.model, membership: groupless})
	config.MaxBufferedBytes, config.OverwriteSaramaConfig.Consumer.Fetch.Default = 10_000, 10_000
	m := f.start(config)
	var ahead, behind, late ledger
	m.serve(ahead.ack, tp)
	slow := m.read(tp.name)
	for range 5 {
		tp.publish(100)
		ahead.requireEachOnceInOrder(tp)
	}

	m.serve(late.ack, tp)
	slow.handle(behind.ack)
	tp.publish(10)
	for _, l := range []*ledger{&ahead, &behind, &late} {
		l.requireEachOnceInOrder(tp)
	}
	require.Empty(t, m.logs.matching(sharedTopicError))
}

// The leader asks the brokers when it assigns, and so finds partitions that its last refresh has not seen.
func TestLeaderThatFindsNewPartitionsWhileAssigningReadsThemAndSettles(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		config := f.config(s)
		config.OverwriteSaramaConfig.Metadata.RefreshFrequency = time.Hour
		var l ledgers
		m := f.start(config)
		m.serve(l.ack, orders)
		generation := f.settle(1, orders)

		orders.grow(3)
		m.serve(l.ack, refunds)
		l.requireFlowing(orders, refunds)
		require.LessOrEqual(t, f.settle(1, orders, refunds), generation+2)
	})
}
