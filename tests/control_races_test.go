package tests

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
)

// ackAllBut nacks the record that has a number.
func (l *ledger) ackAllBut(n int) func(*message.Message) {
	return func(msg *message.Message) {
		if idOf(msg).n == n {
			msg.Nack()
			return
		}
		l.ack(msg)
	}
}

// stickAtFirst starts a member whose first record is stuck, and returns once that is reported.
func (q *queue) stickAtFirst(l *ledger) *member {
	config := q.source.steered(byKey)
	config.DeadLetters = q.Queue
	m := q.source.subscribe(config).handle(l.ackAllBut(0))
	q.source.steerer().awaitStuck(0)
	return m
}

func TestStoppedGroupParksInTheQueueOfTheTopicsOwnSubscriber(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(2, stuckAt(func(int) bool { return true }))
	own := tp.queue(func(c *dlq.Config) { c.HoldKeys = true })
	m := own.stickAtFirst(new(ledger))
	refunds := tp.sibling(".refunds")
	refunds.create(1)
	config, operator := tp.steered(byKey), tp.steerer()
	config.DeadLetters = refunds.queue().Queue
	other := refunds.subscribe(config)
	operator.awaitReports(2)
	m.stop()
	operator.awaitStatus("one member is left", func(s control.Status) bool { return len(s.Members) == 1 && s.State == "Stable" })
	operator.requireApplied(1)(operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{})) // The other member now has the last report.
	other.stop()

	operator.skip(0, control.SkipOptions{Park: true})
	require.Equal(t, []string{"0/0"}, entryUUIDs(own.preview(everything)))
}

func TestParkingWhoseCommitFailsSaysThatTheRecordIsParked(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(1, stuckAt(func(int) bool { return true }))
	q := tp.queue()
	q.stickAtFirst(new(ledger)).stop()
	config := producerConfig()
	tapSarama(config).setBroken(kmsg.OffsetCommit, true)
	operator := tp.steerer(func(c *control.Config) { c.OverwriteSaramaConfig = config })
	_, err := operator.Skip(operator.ctx(), operator.only(0), 0, control.SkipOptions{Park: true, Expiry: 3 * time.Second})
	require.Len(t, q.letters.records(), 1)
	require.ErrorContains(t, err, "the record is parked, but can also still run")
}

func TestRequestWhoseCommitOutlastsItsExpiryIsFinished(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(10)
	tp.commit(0, 2, "")
	config := tp.steered(plain)
	w := tap(&config)
	var l ledger
	operator, m := tp.steerer(), tp.subscribe(config).handle(l.ackAllBut(2))
	operator.awaitStuck(2)
	until(t, "no other commit is to come", func() bool { return strings.Contains(tp.metadata(), "epoch=") })
	release := w.hold(kmsg.OffsetCommit)
	defer release()
	_, err := operator.Rewind(operator.ctx(), operator.whole(), control.Newest(), control.RewindOptions{Expiry: 3 * time.Second})
	require.ErrorContains(t, err, "look at the group's status before you ask again")

	release()
	operator.awaitRequest(control.Done)
	m.logs.await("Applied an operator's request")
	tp.publish(1)
	tp.awaitCommits(11)
	require.Equal(t, 1, l.count())
}

func TestStartingMemberDoesNotUndoARewindOfAPartitionWithNoCommit(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(5)
	tp.commit(1, 5, "")
	config := tp.steered(plain)
	config.StartAt = millrace.StartNewest()
	w := tap(&config)
	release := w.hold(kmsg.OffsetCommit)
	defer release()
	var p passes
	tp.subscribe(config).handle(p.ack)
	until(t, "the member commits its start", func() bool { return w.count(kmsg.OffsetCommit) > 0 })

	operator := tp.steerer()
	plan, ctx, result := operator.planRewind(control.Oldest()), operator.ctx(), make(chan error, 1)
	go func() {
		_, err := operator.Apply(ctx, plan)
		result <- err
	}()
	tp.awaitCommits(0, 0)
	release()
	require.NoError(t, await(t, "Apply returns", result))
	p.requireEach(tp, times(1))
}

func TestRewindPlannedWhileTheSameIsOpenJoinsIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	config := tp.steered(plain)
	drainForEver(&config)
	var p passes
	operator, m := tp.steerer(), tp.subscribe(config)
	slow := m.next()
	operator.awaitReports(1)
	operator.askAndLeave(operator.planRewind(control.Oldest()))
	m.logs.await("Draining the partition")
	time.Sleep(1200 * time.Millisecond) // Two rewinds within a second are one in any case.

	second := operator.planRewind(control.Oldest())
	slow.Ack()
	m.handle(p.ack)
	operator.awaitStatus("the first is answered", func(s control.Status) bool { return s.Requests[0].Moves[0].From >= 0 })
	require.True(t, operator.apply(second).Joined)
	p.requireEach(tp, times(1))
}

func TestSkipOfAStoppedGroupLosesNoAckToASmallMetadataLimit(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publishKeyed(50, stuckAt(func(n int) bool { return n == 3 || n == 10 }))
	var l ledger
	m := tp.consume(tp.steered(byKey), l.declineStuck)
	l.await(tp, 48)
	m.stop()
	before := tp.metadata()
	tp.limitMetadata(len(before))

	operator := tp.steerer()
	_, err := operator.Skip(operator.ctx(), operator.only(0), 10, control.SkipOptions{})
	require.ErrorIs(t, err, control.ErrRefused)
	require.ErrorContains(t, err, "offset.metadata.max.bytes")
	require.Equal(t, before, tp.metadata())
}

func TestSkipThatAMembersCommitHasNoRoomForIsRefused(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publishKeyed(50, stuckAt(func(n int) bool { return n == 3 || n == 10 }))
	var l ledger
	tp.consume(tp.steered(byKey), l.declineStuck)
	l.await(tp, 48)
	operator := tp.steerer()
	operator.awaitStatus("the acks are committed", func(status control.Status) bool { return status.Partitions[0].FinishedBeyond == 45 })
	before := tp.metadata()
	tp.limitMetadata(len(before))

	_, err := operator.Skip(operator.ctx(), operator.only(0), 10, control.SkipOptions{})
	require.ErrorIs(t, err, control.ErrRefused)
	require.ErrorContains(t, err, "offset.metadata.max.bytes")
	require.Equal(t, before, tp.metadata())
}

func TestSkipThatATransactionHasNoRoomForIsRefusedAndStallsNothing(t *testing.T) {
	t.Parallel()
	p := pipelineOn(newFakeTopic(t, 1), txnStyle{anyOrder[1], returned})
	p.settings.Control = p.steerer().Client
	var mended atomic.Bool
	p.onRun(func(input id, _ int) error {
		if (input.n == 3 || input.n == 10) && !mended.Load() {
			return errDeclined
		}
		return nil
	})
	p.fill(50)
	p.start()
	until(t, "the others are committed", func() bool { return len(p.out.committedRecords()) == 48*outputsPerInput })
	p.limitMetadata(len(p.metadata()))
	operator := p.steerer()
	operator.awaitReports(1)

	_, err := operator.Skip(operator.ctx(), operator.only(0), 3, control.SkipOptions{})
	require.ErrorIs(t, err, control.ErrRefused)
	require.ErrorContains(t, err, "offset.metadata.max.bytes")
	mended.Store(true)
	p.requireExact(nil)
}

func TestRewindToNewestPassesARecreatedLogOfTheSameLength(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(5)
	var before, after ledger
	first := tp.subscribe(tp.steered(plain)).handle(before.ack)
	tp.awaitCommits(5)
	first.stop()
	metadata := tp.metadata()
	tp.recreateWith(5)
	tp.commit(0, 5, metadata) // Kafka drops a deleted topic's commits, but a late one or a restored one can stay.

	operator := tp.steerer()
	plan := operator.planRewind(control.Newest())
	require.EqualValues(t, 5, plan.Moves[0].Passed)
	operator.apply(plan)
	tp.subscribe(tp.steered(plain)).handle(after.ack)
	tp.publish(1)
	tp.awaitCommits(6)
	require.Equal(t, 1, after.count())
}

func TestStoppedGroupsMirroredCommitCountsForASkipAndARewind(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(10)
	const mirrored = "millrace/1;topic=N3hFqJ0dR5y0m1nVb2c3Xw:0badcafe;epoch=4:0:4"
	tp.commit(0, 4, mirrored)
	operator := tp.steerer()
	require.EqualValues(t, 6, operator.planRewind(control.Newest()).Moves[0].Passed)
	operator.skip(4, control.SkipOptions{})
	require.Equal(t, []int64{5}, tp.commits())
}

func TestRewindBeyondAnElectionThatTheMemberHasMissedHolds(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publishSized(200, 2000)
	config := tp.steered(plain)
	config.MaxBufferedBytes = 10_000 // A full buffer fetches nothing, and so learns of no election.
	var l ledger
	operator, m := tp.steerer(), tp.subscribe(config).handle(l.ackAllBut(2))
	operator.awaitStuck(2)
	for range 2 {
		require.NoError(t, tp.fake.MoveTopicPartition(tp.name, 0, 1-tp.fake.LeaderFor(tp.name, 0)))
	}
	tp.publish(20)

	operator.apply(operator.planRewind(control.Newest()))
	tp.publish(1)
	tp.awaitCommits(221)
	require.Equal(t, 3, l.count())
	require.Empty(t, m.logs.matching("truncated"))
}

func TestRewindMendsACommitOfAnotherLog(t *testing.T) {
	liveAndStopped(t, func(t *testing.T, stopped bool) {
		tp := newTopic(t, 1)
		tp.publish(5)
		tp.commit(0, 100, "")
		operator := tp.steerer()
		if stopped {
			operator.apply(operator.planRewind(control.Newest()))
		}
		if !stopped { // With an ack, the member notices the other log before it begins.
			tp.commit(0, 2, "millrace/1;acks=2:TUA:2ff75a45")
		}
		config := tp.steered(byKey)
		config.OverwriteSaramaConfig.Consumer.Group.ResetInvalidOffsets = false
		var l ledger
		m := tp.subscribe(config).handle(l.ack)
		if !stopped {
			m.logs.await("ResetInvalidOffsets")
			operator.apply(operator.planRewind(control.Newest()))
		}
		tp.publish(1)
		tp.awaitCommits(6)
		require.Equal(t, 1, l.count())
	})
}

func TestJobRunsWhatIsRewoundBeforeItEnds(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(2, 0)
	tp.publish(1, 1)
	config := tp.job(plain)
	config.Control = tp.steerer().Client
	m := tp.subscribe(config)
	var last *message.Message
	for range 3 {
		if msg := m.next(); idOf(msg).partition == 1 {
			last = msg
		} else {
			msg.Ack()
		}
	}
	tp.awaitCommits(2, 0)
	operator := tp.steerer()
	_, err := operator.Rewind(operator.ctx(), operator.only(0), control.Oldest(), control.RewindOptions{})
	require.NoError(t, err)

	first := m.next()
	last.Ack()
	time.Sleep(quiet)
	first.Ack()
	m.next().Ack()
	until(t, "the job ends", m.ReachedEnd)
	require.Equal(t, []int64{2, 1}, tp.commits())
}

func TestConsumeGoesOnBesideAHungHandlerWhoseRecordIsPassed(t *testing.T) {
	t.Parallel()
	for name, pass := range map[string]func(*steerer){
		"by a skip":   func(o *steerer) { o.skip(0, control.SkipOptions{}) },
		"by a rewind": func(o *steerer) { o.apply(o.planRewind(control.AtOffset(1))) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			tp.publishKeyed(2, stuckAt(func(n int) bool { return n == 0 }))
			config := tp.steered(setup{model: millrace.KeyConcurrent, direct: true, membership: eager})
			config.DrainTimeout = 100 * time.Millisecond
			hung, slow := make(chan struct{}), make(chan struct{})
			defer close(hung)
			rollBack := sync.OnceFunc(func() { close(slow) })
			defer rollBack()
			var (
				l    ledger
				runs atomic.Int32
			)
			tp.consume(config, func(msg *message.Message) error {
				run := runs.Add(1)
				switch {
				case idOf(msg).n == 0:
					<-hung
				case run <= 2:
					<-slow
				default:
					l.record(msg)
					return nil
				}
				return context.Canceled
			})
			until(t, "both records run", func() bool { return runs.Load() == 2 })
			operator := tp.steerer()
			operator.awaitReports(1)

			pass(operator)
			time.Sleep(quiet)
			require.Zero(t, l.count(), "a key runs twice at once")
			rollBack()
			l.requireHandled(tp, id{0, 0})
		})
	}
}
