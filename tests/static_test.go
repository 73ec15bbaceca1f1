package tests

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

// untilTopicsAreDropped outlasts the time for which a restarted static member keeps a topic that it has not subscribed to.
const untilTopicsAreDropped = 4 * time.Second

func (f *family) static(s setup, pod int) millrace.SubscriberConfig {
	config := f.config(s)
	config.OverwriteSaramaConfig.Consumer.Group.InstanceId = "pod-" + strconv.Itoa(pod)
	return config
}

// takeBackAsKafkaDoes gives a static member that returns its old assignment, whatever it subscribes to.
// Left alone, kfake rebalances unless the member's request is the same as its last, to the byte.
func (f *family) takeBackAsKafkaDoes() {
	if f.fake == nil {
		return
	}
	last := map[string][]kmsg.JoinGroupRequestProtocol{}
	f.fake.ControlKey(int16(kmsg.JoinGroup), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if join := request.(*kmsg.JoinGroupRequest); join.InstanceID != nil {
			if protocols, known := last[*join.InstanceID]; known && join.MemberID == "" {
				join.Protocols = protocols
			}
			last[*join.InstanceID] = join.Protocols
		}
		return nil, nil, false
	})
}

// pod is a Router with a handler for each of its topics, all on one Subscriber.
type pod struct {
	*member
	router *message.Router
}

func (f *family) startPod(config millrace.SubscriberConfig, l *ledgers, topics ...*topic) pod {
	f.t.Helper()
	m := f.start(config)
	return pod{m, runRouter(f.t, func(router *message.Router) {
		for _, tp := range topics {
			router.AddConsumerHandler(tp.name, tp.name, m.Subscriber, func(msg *message.Message) error {
				time.Sleep(2 * time.Millisecond)
				l.of(tp.name).record(msg)
				return nil
			})
		}
	})}
}

func (p pod) stop() {
	p.t.Helper()
	require.NoError(p.t, p.router.Close())
	p.member.stop()
}

// startPods starts n static members, of which the first leads. It returns once each has a part of the topics, and with the generation.
func (f *family) startPods(s setup, n int, l *ledgers, topics ...*topic) (pods []pod, generation int32) {
	f.t.Helper()
	for i := range n {
		pods = append(pods, f.startPod(f.static(s, i), l, topics...))
		until(f.t, "every member has told the group of every topic", func() bool {
			told := 0
			for _, member := range f.description().Members {
				if metadata, err := member.GetMemberMetadata(); err == nil && metadata != nil {
					told += len(metadata.Topics)
				}
			}
			return told == len(pods)*len(topics)
		})
	}
	return pods, f.settle(n, topics...)
}

func TestStaticMemberReadsSeveralTopics(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(2)
		var l ledgers
		m := f.start(f.static(s, 0))
		m.serve(l.ack, orders)
		l.requireFlowing(orders)
		m.serve(l.ack, refunds)
		l.requireFlowing(refunds, orders)
		f.settle(1, orders, refunds)
		require.NoError(t, m.Ready())
		require.Empty(t, m.errorsAbout("InstanceId"))
	})
}

func TestStaticMemberThatRestartsOnAnotherTopicReadsAllOfIt(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		f.takeBackAsKafkaDoes()
		old, current := f.add("old", 1), f.add("current", 4)
		var l ledgers
		before := f.startPod(f.static(s, 0), &l, old)
		l.requireFlowing(old)
		before.stop()

		after := f.startPod(f.static(s, 0), &l, current)
		l.requireFlowing(current)
		require.Len(t, after.Stats(), 4)
	})
}

func TestStaticMemberThatSubscribesSlowlyAfterARestartCausesNoRebalance(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		f.takeBackAsKafkaDoes()
		orders, refunds := f.pair(2)
		var l ledgers
		pods, generation := f.startPods(s, 1, &l, orders, refunds)
		pods[0].stop()

		m := f.start(f.static(s, 0))
		m.serve(l.ack, refunds)
		m.awaitOwning(refunds, 2)
		m.serve(l.ack, orders)
		l.requireFlowing(orders, refunds)
		time.Sleep(untilTopicsAreDropped)
		require.Equal(t, generation, f.generation())
	})
}

func TestRollingRestartOfStaticMembersCausesNoRebalanceAndRepeatsNothing(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		f.takeBackAsKafkaDoes()
		topics := []*topic{f.add("orders", 3), f.add("refunds", 3), f.add("audit", 3)}
		var l ledgers
		pods, generation := f.startPods(s, 3, &l, topics...)
		for i := range pods {
			publishToEach(100, topics...)
			pods[i].stop()
			publishToEach(10, topics...)
			pods[i] = f.startPod(f.static(s, i), &l, topics...)
			l.requireEachOnceInOrder(topics...)
			require.Equal(t, generation, f.generation(), "after the restart of member %d", i)
		}
		time.Sleep(untilTopicsAreDropped)
		l.requireFlowing(topics...)
		require.Equal(t, generation, f.generation())
	})
}

func TestStaticMemberThatRestartsWithOtherTopicsCausesOneRebalance(t *testing.T) {
	for name, restarted := range map[string]int{"leader": 0, "follower": 1} {
		t.Run(name, func(t *testing.T) {
			each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
				f := newFamily(t)
				f.takeBackAsKafkaDoes()
				orders, refunds := f.pair(4)
				audit := f.add("audit", 2)
				var l ledgers
				pods, generation := f.startPods(s, 2, &l, orders, refunds)
				rounds := map[membership]int32{eager: 1, cooperative: 2}[s.membership] // of one rebalance, at most
				restartWith := func(topics ...*topic) {
					pods[restarted].stop()
					pods[restarted] = f.startPod(f.static(s, restarted), &l, topics...)
					until(t, "the group rebalances", func() bool { return f.generation() > generation })
					l.requireFlowing(slices.Concat(topics[1:], []*topic{orders, refunds})...)
					before := generation
					generation = f.settle(2, orders, refunds)
					require.LessOrEqual(t, generation-before, rounds)
				}

				restartWith(orders)
				require.Equal(t, 4, pods[1-restarted].owned(refunds))
				restartWith(orders, audit)
			})
		})
	}
}

func TestStaticMemberResumesOnceItsDuplicateHasGone(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		f.takeBackAsKafkaDoes()
		tp := f.add("orders", 1)
		tp.publish(1)
		config := f.static(s, 0)
		config.ReconnectRetrySleep = 4 * time.Second // the time that the duplicate has to itself
		first := f.start(config).read(tp.name)
		inFlight := first.keep(1)[0]

		config = f.static(s, 0)
		config.OverwriteSaramaConfig.Consumer.Group.Heartbeat.Interval = time.Second // the first has ten heartbeats to hear of it
		duplicate := f.start(config).read(tp.name)
		again := duplicate.next()
		require.Error(t, inFlight.Context().Err(), "both run the message")
		var l ledgers
		l.ack(again)
		require.Error(t, first.Ready())
		duplicate.stop()

		first.handle(l.ack)
		l.requireFlowing(tp)
		first.awaitReady()
		require.NotEmpty(t, first.errorsAbout("InstanceId"))
	})
}

func TestRestartedStaticLeaderNoticesNewPartitions(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		f.takeBackAsKafkaDoes()
		tp := f.add("orders", 2)
		var l ledgers
		pods, generation := f.startPods(s, 2, &l, tp)
		pods[0].stop()
		f.startPod(f.static(s, 0), &l, tp)
		l.requireFlowing(tp)
		require.Equal(t, generation, f.generation())

		tp.grow(4)
		l.requireFlowing(tp)
	})
}

func TestPartitionsAddedWhileEveryStaticMemberWasDownAreRead(t *testing.T) {
	for _, members := range []int{1, 2} {
		t.Run(strconv.Itoa(members), func(t *testing.T) {
			each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
				f := newFamily(t)
				f.takeBackAsKafkaDoes()
				tp := f.add("orders", 2)
				var l ledgers
				pods, _ := f.startPods(s, members, &l, tp)
				l.requireFlowing(tp)
				for _, p := range pods {
					p.stop()
				}

				tp.grow(5)
				for i := range slices.Backward(pods) {
					f.startPod(f.static(s, i), &l, tp)
				}
				l.requireFlowing(tp)
			})
		})
	}
}
