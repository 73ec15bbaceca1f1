package tests

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// These tests are of a handler that Consume calls, and that ignores its context.

// stubborn is a member whose handler shows each message on the channel, and returns nil only when the test lets it.
type stubborn struct {
	*member
	returned   <-chan struct{} // is closed when Consume has returned
	releaseAll func()          // ends the present calls, and makes later ones return at once
}

func (tp *topic) stubborn(config millrace.SubscriberConfig, middleware ...message.HandlerMiddleware) *stubborn {
	tp.t.Helper()
	calls, released := make(chan *message.Message, 100), make(chan struct{})
	s := &stubborn{member: &member{t: tp.t, messages: calls}, releaseAll: sync.OnceFunc(func() { close(released) })}
	s.Subscriber, s.logs = newSubscriber(tp.t, config)
	s.returned = s.consume(context.Background(), tp.name, func(msg *message.Message) error {
		calls <- msg
		<-released
		return nil
	}, middleware...)
	tp.t.Cleanup(s.releaseAll)
	return s
}

// loseClaims expels the group's only member, and waits until it has claimed its partitions again.
func (tp *topic) loseClaims(m *member) {
	tp.t.Helper()
	members := tp.awaitMembers(1)
	m.awaitClaims(tp.partitions)
	before := len(m.logs.matching("Claimed a partition"))
	for memberID := range members {
		tp.expel(memberID)
	}
	m.awaitClaims(before + tp.partitions)
}

func TestStubbornHandlerHoldsUpConsumeButNotCloseOrTheLastCommit(t *testing.T) {
	each(t, directKinds, inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(5)
		config := tp.workload(s)
		config.DrainTimeout = 50 * time.Millisecond
		wire := tap(&config)
		m := tp.stubborn(config, func(next message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				if idOf(msg).n < 2 {
					return nil, nil
				}
				return next(msg)
			}
		})
		msg := m.next()
		await(t, "Close returns", m.stopSoon())
		require.Error(t, msg.Context().Err())
		require.Equal(t, []int64{2}, tp.commits())
		require.Zero(t, wire.sockets())
		m.requireLines(1, "INFO", "A handler goes on")
		require.ErrorIs(t, millrace.Checkpoint(t.Context(), msg), millrace.ErrPartitionRevoked)
		m.expectNothing()
		require.False(t, isClosed(m.returned), "Consume has returned before its handler")

		m.releaseAll()
		await(t, "Consume returns", m.returned)
		require.Empty(t, m.messages)
		require.Equal(t, []int64{2}, tp.commits())
		m.requireAnswers(2, 0)
	})
}

func TestStubbornHandlerHoldsUpNoRebalance(t *testing.T) {
	each(t, directKinds[1:], inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(3)
		config := tp.config(s)
		config.DrainTimeout = 50 * time.Millisecond
		first := tp.stubborn(config)
		first.take(2)

		second := tp.subscribe(config)
		moved := second.next()
		require.Zero(t, idOf(moved).n)
		first.releaseAll()
		until(t, "the partition that has stayed is done", func() bool { return tp.commits()[1-idOf(moved).partition] == 3 })
		require.Zero(t, tp.commits()[idOf(moved).partition])
		moved.Ack()
	})
}

func TestPartitionsNextClaimWaitsForAStubbornHandler(t *testing.T) {
	each(t, directKinds, inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(2)
		config := tp.config(s)
		var idleCalls atomic.Int32
		config.IdleInterval, config.OnIdle = 10*time.Millisecond, func(context.Context, string, int32) { idleCalls.Add(1) }
		m := tp.stubborn(config)
		old := m.next()
		idleBefore := idleCalls.Load()
		for range 2 { // A claim that ends while it waits must pass the wait on.
			tp.loseClaims(m.member)
		}
		require.Error(t, old.Context().Err())
		m.expectNothing()
		require.Equal(t, idleBefore, idleCalls.Load(), "an idle call has run beside the handler")

		m.releaseAll()
		require.Equal(t, []string{"0/0", "0/1"}, uuids(m.take(2)))
		tp.awaitCommits(2)
		until(t, "idle calls go on", func() bool { return idleCalls.Load() > idleBefore })
	})
}

func TestStubbornHandlerKeepsTheDefaultModelsTurn(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(1, 0)
	m := tp.stubborn(tp.config(setup{model: millrace.Default, membership: eager}))
	m.next()
	tp.publish(1, 1)
	tp.loseClaims(m.member)
	m.expectNothing()
	m.releaseAll()
	tp.awaitCommits(1, 1)
}

func TestStubbornHandlerKeepsItsSlotAndUnderUnorderedNothingElse(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(3, strconv.Itoa)
	config := tp.config(setup{model: millrace.Unordered, membership: eager})
	config.MaxInFlight = 5
	m := tp.stubborn(config)
	m.take(3)
	tp.loseClaims(m.member)
	require.ElementsMatch(t, []string{"0/0", "0/1"}, uuids(m.takeExactly(2)))
	m.releaseAll()
	require.Equal(t, "0/2", m.next().UUID)
	tp.awaitCommits(3)
}

func TestReplayThatOutlastsItsClaimResolvesNothing(t *testing.T) {
	each(t, directKinds[1:], []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		q, config := tp.queue(), tp.config(s)
		q.fill(1, 10)
		q.process(everything, dlq.ProcessOptions{})
		config.DeadLetters, config.Breaker = q.Queue, quickBreaker()
		var calls atomic.Int32
		m := tp.stubborn(config, q.Middleware, func(next message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				if calls.Add(1) > 1 {
					return nil, errDeclined
				}
				return next(msg)
			}
		})
		m.next()
		tp.loseClaims(m.member)
		require.Equal(t, []string{"0/0 queued"}, q.states())

		m.releaseAll()
		until(t, "the new claim's replay has failed", func() bool { return q.awaitEntries(1)[0].Replays == 1 })
		m.stop()
		require.EqualValues(t, 2, calls.Load())
		require.Equal(t, []string{"0/0 pending"}, q.states())
	})
}
