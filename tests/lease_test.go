package tests

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// shortLease is a session timeout that a test can wait out.
const shortLease = 4 * time.Second

var silences = map[string]func(*wire){
	"everything": (*wire).setSilent,
	"the coordinator": func(w *wire) {
		w.mute(kmsg.Heartbeat, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.LeaveGroup, kmsg.OffsetCommit, kmsg.OffsetFetch)
	},
}

func (tp *topic) onShortLease(s setup) (millrace.SubscriberConfig, *wire) {
	config := tp.config(s)
	config.OverwriteSaramaConfig.Consumer.Group.Session.Timeout = shortLease
	config.OverwriteSaramaConfig.Net.ReadTimeout = time.Hour // so that no timeout of sarama's helps
	w := tap(&config)
	return config, w
}

// requireGivenUp is for a member whose partition another has begun to deliver.
func (m *member) requireGivenUp(inFlight *message.Message) {
	m.t.Helper()
	require.Error(m.t, m.Ready())
	await(m.t, "what runs is cancelled", inFlight.Context().Done())
	inFlight.Ack()
	m.expectNothing()
}

func TestMemberThatIsCutOffStopsBeforeTheNextOwnerBeginsAndComesBack(t *testing.T) {
	t.Parallel()
	for name, silence := range silences {
		t.Run(name, func(t *testing.T) {
			each(t, everyModel, inGroup, func(t *testing.T, s setup) {
				tp := newTopic(t, 1)
				tp.publishKeyed(20, func(int) string { return "one key" })
				config, w := tp.onShortLease(s)
				old := tp.subscribe(config)
				inFlight := old.next()
				silence(w)

				var l ledger
				next := tp.subscribe(tp.config(s))
				l.ack(next.next())
				old.requireGivenUp(inFlight)
				old.logs.await("no longer in the group")
				next.handle(l.ack)
				tp.awaitCommits(20)
				next.stop()

				w.mute()
				tp.publish(5)
				old.handle(l.ack).awaitReady()
				l.requireEachOnce(tp)
			})
		})
	}
}

// Its heartbeats are answered, but the group goes on without it after the rebalance timeout.
func TestMemberWhoseJoinIsLostStopsBeforeTheNextOwnerBegins(t *testing.T) {
	t.Parallel()
	s := setup{model: plain.model, membership: cooperative}
	tp := newTopic(t, 1)
	tp.publish(5)
	config, other := tp.config(s), tp.config(s)
	config.OverwriteSaramaConfig.Consumer.Group.Rebalance.Timeout = shortLease
	other.OverwriteSaramaConfig.Consumer.Group.Rebalance.Timeout = shortLease
	config.OverwriteSaramaConfig.Net.ReadTimeout = time.Hour
	w := tap(&config)
	old := tp.subscribe(config)
	inFlight := old.next()
	w.mute(kmsg.JoinGroup)

	next := tp.subscribe(other)
	next.next().Ack()
	old.requireGivenUp(inFlight)
	next.handle(func(msg *message.Message) { msg.Ack() })
	tp.awaitCommits(5)

	w.mute()
	old.handle(func(msg *message.Message) { msg.Ack() })
}

func TestMemberThatIsCutOffParksNothing(t *testing.T) {
	each(t, andDirect(eachKind), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(1)
		q := tp.queue(func(c *dlq.Config) { c.MaxAttempts = 1 })
		config, w := tp.onShortLease(s)
		began, fail := make(chan struct{}, 9), make(chan struct{})
		old := q.serve(config, func(*message.Message) error {
			began <- struct{}{}
			<-fail
			return errDeclined
		})
		await(t, "the handler runs", began)
		silences["the coordinator"](w)

		tp.subscribe(tp.config(s)).next().Ack()
		close(fail)
		tp.awaitCommits(1)
		w.mute()
		require.NoError(t, old.Close())
		require.Empty(t, q.preview(dlq.Query{}))
	})
}

// The coordinator hears the heartbeats, so the group keeps the member, which cannot know that.
func TestAcksFromBeforeALapseAreCommittedIfTheGroupHasWaited(t *testing.T) {
	each(t, []setup{plain}, inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(10)
		config, w := tp.onShortLease(s)
		m := tp.subscribe(config)
		first := m.next()
		tp.awaitCommits(0)
		w.mute(kmsg.OffsetCommit)
		w.setUnanswered(func(key kmsg.Key, _ int) bool { return key == kmsg.Heartbeat })
		first.Ack()
		m.ackSome(4)
		inFlight := m.next()
		require.ErrorIs(t, millrace.Checkpoint(context.WithoutCancel(inFlight.Context())), millrace.ErrPartitionRevoked)
		m.requireGivenUp(inFlight)

		w.mute()
		w.setUnanswered(nil)
		require.Equal(t, inFlight.UUID, m.ackSome(5)[0].UUID)
		m.awaitReady()
	})
}

func TestMemberWithNoPartitionIsNotReadyWhileItsCoordinatorIsSilent(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	s := setup{model: plain.model, membership: cooperative}
	tp.subscribe(tp.config(s)).awaitClaims(1)
	config, w := tp.onShortLease(s)
	m := tp.subscribe(config)
	m.awaitReady()
	silences["the coordinator"](w)
	m.awaitUnready("the coordinator has not answered")
	w.mute()
	m.awaitReady()
}

func TestCheckpointThatIsRefusedAfterALapseIsNotStoredLater(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(10)
	config, w := tp.onShortLease(plain)
	m := tp.subscribe(manual(config))
	last := m.ackSome(5)[4]
	w.setUnanswered(func(key kmsg.Key, _ int) bool { return key == kmsg.Heartbeat })
	await(t, "the lease ends", m.next().Context().Done())
	require.ErrorIs(t, millrace.Checkpoint(t.Context(), last), millrace.ErrPartitionRevoked)
	w.setUnanswered(nil)
	require.Equal(t, "0/0", m.ackSome(10)[0].UUID)
}

func TestLeaseOutlastsTheOnlyConfiguredBroker(t *testing.T) {
	t.Parallel()
	const stays, goes = 0, 1
	tp := newFakeTopic(t, 1)
	for tp.fake.CoordinatorFor(tp.group) != goes {
		tp.group = uniqueName()
	}
	require.NoError(t, tp.fake.MoveTopicPartition(tp.name, 0, stays))
	tp.publish(5)
	config, w := tp.onShortLease(plain)
	config.Brokers = tp.brokers[goes:]
	var l ledger
	m := tp.subscribe(config).handle(l.ack)
	tp.awaitCommits(5)

	require.NoError(t, tp.fake.RemoveNode(goes))
	w.loseBroker(tp.brokers[goes])
	tp.brokers = tp.brokers[:goes]
	time.Sleep(shortLease + quiet) // The lease must not end.
	tp.publish(5)
	l.requireEachOnceInOrder(tp)
	require.Empty(t, m.logs.matching("no longer in the group"))
}

func TestSlowLeaderEndsNoOtherMembersLease(t *testing.T) {
	t.Parallel()
	s := setup{model: plain.model, membership: cooperative}
	tp := newTopic(t, 2)
	config := tp.config(s)
	w := tap(&config)
	leader := tp.subscribe(config)
	leader.awaitClaims(2)
	config, _ = tp.onShortLease(s)
	healthy := tp.subscribe(config)
	healthy.awaitClaims(1)
	tp.publish(1)
	leader.next().Ack()
	inFlight := healthy.next()
	defer inFlight.Ack()

	syncs := w.count(kmsg.SyncGroup)
	defer w.hold(kmsg.SyncGroup)()
	tp.subscribe(tp.config(s))
	until(t, "the leader is about to assign", func() bool { return w.count(kmsg.SyncGroup) > syncs })
	select {
	case <-inFlight.Context().Done():
		t.Fatal("the message was cancelled")
	case <-time.After(shortLease + quiet):
	}
}

// The group keeps a static member that misses a rebalance, so its commits are taken again once it has joined.
func TestStaticMemberThatMissedARebalanceOverwritesNoCommit(t *testing.T) {
	t.Parallel()
	s := setup{model: plain.model, membership: cooperative}
	tp := newTopic(t, 2)
	tp.publish(10)
	config, other := tp.config(s), tp.config(s)
	config.OverwriteSaramaConfig.Consumer.Group.Rebalance.Timeout = shortLease
	other.OverwriteSaramaConfig.Consumer.Group.Rebalance.Timeout = shortLease
	config.OverwriteSaramaConfig.Consumer.Group.InstanceId = "static"
	w := tap(&config)
	old := tp.subscribe(config)
	first := old.take(2)
	tp.awaitCommits(0, 0)
	release := w.hold(kmsg.JoinGroup, kmsg.OffsetCommit)
	defer release()
	ackAll(first...)

	tp.subscribe(other).handle(func(msg *message.Message) { msg.Ack() })
	until(t, "the next owner has finished a partition", func() bool { return slices.Contains(tp.commits(), 10) })
	finished := slices.Index(tp.commits(), 10)
	release()
	until(t, "the old claims are released", func() bool { return len(old.logs.matching("Released a partition")) >= 2 })
	require.EqualValues(t, 10, tp.commits()[finished])
	old.handle(func(msg *message.Message) { msg.Ack() })
}
