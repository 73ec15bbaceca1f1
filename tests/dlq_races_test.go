package tests

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func TestReplayThatIsAckedAndThenFailsIsParkedAgain(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	q := tp.queue()
	q.serve(tp.config(plain), declining("0/0").handle, middleware.InstantAck)
	q.awaitEntries(1)
	q.process(everything, waiting)
	require.Equal(t, []dlq.ID{"0-1"}, ids(q.awaitEntries(1)))
}

func TestReplayThatCannotBeUnmarshalledIsNotSkipped(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, config := tp.queue(), tp.config(plain)
	q.fill(1, 10)
	config.Unmarshaler = rejecting("0/0")
	config.OnUnmarshalError = func(context.Context, *sarama.ConsumerMessage, error) error { return nil }
	q.replaysOnly(config)
	require.Equal(t, dlq.Result{Matched: 1, Failed: 1}, q.process(everything, waiting))
}

func TestReplayResolvesACopyParkedAfterItsRequest(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	q := tp.queue()
	m := q.replaysOnly(tp.config(plain))
	live := m.next()
	require.NoError(t, q.fail(live, errDeclined))
	q.process(everything, dlq.ProcessOptions{})
	m.expectNothing()
	require.NoError(t, q.fail(live, errDeclined)) // as after a crash
	live.Ack()
	m.next().Ack()
	q.awaitEntries(0)
}

func TestBatchDoesNotParkAgainWhatLiesBehindANack(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(20)
	q := tp.queue()
	var rounds atomic.Int32
	q.serve(tp.config(setup{model: millrace.Batch, membership: eager}), func(msg *message.Message) error {
		if msg.UUID != "0/0" {
			return dlq.Permanent(errDeclined)
		}
		if rounds.Add(1) < 10 {
			return dlq.Transient(errDeclined)
		}
		return nil
	})
	tp.awaitCommits(20)
	require.Len(t, q.letters.records(), 19)
}

func TestIgnoreCallsOffAReplayThatWaitsForItsTurn(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	q := tp.queue()
	q.fill(3, 10)
	tp.publish(1, 1)
	m := q.replaysOnly(tp.config(setup{membership: eager}))
	live := m.next()
	q.process(dlq.Query{Limit: 1}, dlq.ProcessOptions{})
	m.expectNothing()
	q.ignore(dlq.Query{Limit: 1})
	m.expectNothing()
	m.expectNothing() // the member hears of it
	live.Ack()
	m.expectNothing()
}

func TestSlowOperatorUndoesNoNewerRequestOrOutcome(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, h := tp.queue(), declining("0/0")
	q.fill(1, 10)
	router := q.serve(tp.config(plain), h.handle)
	q.process(everything, dlq.ProcessOptions{Handler: func(*message.Message) error {
		require.Equal(t, 1, q.process(everything, waiting).Failed)
		return errDeclined
	}})
	entry := q.awaitEntries(1)[0]
	require.Equal(t, []any{dlq.Pending, 2, 1}, []any{entry.State, entry.Replays, h.callsOf("0/0")})

	q.process(everything, dlq.ProcessOptions{Edit: func(dlq.Entry) (*sarama.ConsumerMessage, error) {
		q.process(everything, waiting)
		require.NoError(t, router.Close())
		q.process(everything, dlq.ProcessOptions{})
		time.Sleep(quiet) // The edit is slow, so Process looks at the state again.
		return nil, nil
	}})
	require.Equal(t, dlq.Queued, q.awaitEntries(1)[0].State)
}

func TestRecordThatTwoGroupsParkedIsRepublishedOnce(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(2, 0)
	q.letters.send(q.letter(0, 0, []byte{}, "millrace-dlq-group", "shipping"))
	require.Equal(t, dlq.Result{Matched: 3, Resolved: 3}, q.process(everything, dlq.ProcessOptions{ToTopic: q.source.name}))
	require.Equal(t, []string{"0/0", "0/1"}, uuids(q.source.written()))
}

// denyExistence answers as a broker does that is behind. A count of -1 lasts until Remove.
func (tp *topic) denyExistence(count int) *kfake.FaultHandle {
	return tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: tp.name, Err: kerr.UnknownTopicOrPartition, Count: count})
}

func TestBrokerThatDeniesTheStateTopicRevivesNothing(t *testing.T) {
	t.Parallel()
	q, h := newFakeTopic(t, 1).queue(), declining()
	q.fill(3, 10)
	q.ignore(everything)
	q.state.denyExistence(1)
	require.Zero(t, q.process(everything, dlq.ProcessOptions{Handler: h.handle}))
	require.Empty(t, h.successes())
}

func TestBrokerThatDeniesTheQueueCostsNoOutcome(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	q := tp.queue()
	q.fill(1, 10)
	q.process(everything, dlq.ProcessOptions{})
	m := q.replaysOnly(tp.config(plain))
	msg := m.next()
	fault := q.letters.denyExistence(-1)
	msg.Ack()
	until(t, "the outcome is stored", func() bool { return len(q.facts()) == 2 })
	fault.Remove()
	require.Empty(t, q.preview(dlq.Query{}))
}

func TestParkingNeedsNoStateTopic(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.queue().park("first")
	q := tp.queue() // This Queue has not counted the pending entries yet, so it must when it parks.
	fault := tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: q.state.name, Err: kerr.LeaderNotAvailable, Count: -1})
	q.replaysOnly(tp.config(plain)).awaitClaims(1)
	require.NoError(t, fault.Wait(q.ctx(), 1))
	q.park("second")
	require.Empty(t, q.logs.matching("Cannot read"), "it waited until the reading had given up")
}

func TestJobServesItsReplaysThroughARejoinAndAFailedWrite(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	q := tp.queue()
	q.fill(50, 10)
	q.process(everything, dlq.ProcessOptions{})
	tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: q.state.name})
	m := q.replaysOnly(tp.job(plain))
	for range 20 {
		m.next().Ack()
	}
	q.logs.await("Cannot store the outcome")
	m.next()

	refusal := tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Group: tp.group, Err: kerr.CoordinatorLoadInProgress, Count: -1})
	for memberID := range tp.awaitMembers(1) {
		tp.expel(memberID)
	}
	time.Sleep(3 * quiet) // The job must not end while it cannot join.
	refusal.Remove()
	m.handle(func(msg *message.Message) { msg.Ack() })
	until(t, "the job has ended", m.ReachedEnd)
	require.Empty(t, q.preview(dlq.Query{}))
}

func TestReplaysThatABatchAbandonsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	q := tp.queue()
	q.fill(40, 10)
	q.process(everything, dlq.ProcessOptions{})
	config := tp.config(setup{model: millrace.Batch, membership: cooperative})
	config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: 24, MaxWaitTime: 4 * quiet}
	var l ledger
	m := q.replaysOnly(config)
	l.ack(m.next()) // the rest of this batch is never received
	tp.queue().replaysOnly(config).handle(l.ack).awaitClaims(1)
	m.handle(l.ack)
	q.awaitEntries(0)
	require.Empty(t, l.early)
}
