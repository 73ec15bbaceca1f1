package tests

import (
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

func (tp *topic) fromNewest(s setup) millrace.SubscriberConfig {
	config := tp.config(s)
	config.OverwriteSaramaConfig.Consumer.Offsets.Initial = sarama.OffsetNewest
	config.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Interval = time.Hour
	return config
}

// publishHistory writes records that a subscriber which starts at newest must not see.
func (tp *topic) publishHistory(n int) {
	tp.t.Helper()
	tp.publish(n)
	clear(tp.published)          // so a record from the history counts as handled twice
	time.Sleep(time.Millisecond) // A start by time rightly takes in the records of its own millisecond.
}

func TestRecordsThatArriveDuringARestartAreNotSkipped(t *testing.T) {
	eachModel(t, inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 8)
		tp.publishHistory(2)
		m := tp.subscribe(tp.fromNewest(s))
		tp.awaitCommits(2, 2, 2, 2, 2, 2, 2, 2) // at the first claim, so a crash would keep it too
		m.stop()

		tp.publish(5)
		var l ledger
		tp.subscribe(tp.fromNewest(s)).handle(l.ack)
		l.requireEachOnceInOrder(tp)
	})
}

func TestStartIsKeptByASubscriberThatStopsBeforeItJoins(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publishHistory(2)
	config := tp.fromNewest(plain)
	wire := tap(&config)
	wire.setBroken(kmsg.JoinGroup, true)
	wire.setBroken(kmsg.OffsetCommit, true)
	m := tp.subscribe(config)
	m.logs.await("Cannot consume")
	wire.setBroken(kmsg.OffsetCommit, false)
	m.stop()
	require.Equal(t, []int64{2, 2}, tp.commits())
}

func TestStartOfTheFirstSubscriberHoldsThoughALaterOneJoinsFirst(t *testing.T) {
	t.Parallel()
	for name, at := range map[string]millrace.StartPosition{"newest": millrace.StartNewest(), "a time": millrace.StartTime(time.Now().Add(time.Hour))} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			tp.publishHistory(2)
			config := tp.config(plain)
			config.StartAt = at
			tap(&config).setBroken(kmsg.JoinGroup, true)
			tp.subscribe(config).logs.await("Cannot consume")

			tp.publish(3)
			var l ledger
			tp.subscribe(tp.fromNewest(plain)).handle(l.ack)
			l.requireEachOnceInOrder(tp)
		})
	}
}

func TestNewestIsTheEndWhenSubscribeWasCalled(t *testing.T) {
	eachModel(t, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		tp.publishHistory(3)
		config := tp.fromNewest(s)
		wire := tap(&config)
		wire.setBroken(kmsg.JoinGroup, true)
		var l ledger
		tp.subscribe(config).handle(l.ack)

		tp.publish(5)
		wire.setBroken(kmsg.JoinGroup, false)
		l.requireEachOnceInOrder(tp)
	})
}

func TestNewestIsFoundByTimeIfTheEndsCannotBeAsked(t *testing.T) {
	each(t, []setup{plain}, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publishHistory(3)
		config := tp.fromNewest(s)
		wire := tap(&config)
		wire.setBroken(kmsg.ListOffsets, true)
		var l ledger
		m := tp.subscribe(config).handle(l.ack)

		tp.publish(5, 0)
		wire.setBroken(kmsg.ListOffsets, false)
		m.awaitClaims(2)
		tp.publish(5, 1)
		l.requireEachOnceInOrder(tp)
	})
}

func TestNewestWithReadCommittedIsBeforeAnOpenTransaction(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishHistory(1)
	open := tp.transaction(tp.nextRecord(0, nil))
	config := tp.fromNewest(plain)
	config.OverwriteSaramaConfig.Consumer.IsolationLevel = sarama.ReadCommitted
	var l ledger
	tp.subscribe(config).handle(l.ack)

	require.NoError(t, open.CommitTxn())
	l.requireEachOnceInOrder(tp)
}

func TestAddedPartitionIsReadFromItsBeginning(t *testing.T) {
	eachModel(t, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		config := tp.fromNewest(s)
		config.OverwriteSaramaConfig.Metadata.RefreshFrequency = 500 * time.Millisecond
		var l ledger
		tp.subscribe(config).handle(l.ack)
		tp.publish(1)
		l.await(tp, 1)

		tp.grow(2)
		tp.publish(5)
		l.requireEachOnceInOrder(tp)
	})
}

// sarama's own default would take up to 20 minutes.
func TestAddedPartitionIsSeenWithSaramasDefaultConfig(t *testing.T) {
	each(t, []setup{plain}, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		config := tp.config(s)
		config.OverwriteSaramaConfig = sarama.NewConfig()
		var l ledger
		tp.subscribe(config).handle(l.ack)
		tp.publish(1)
		l.await(tp, 1)

		began := time.Now()
		tp.grow(2)
		tp.publish(5)
		l.requireEachOnceInOrder(tp)
		require.Less(t, time.Since(began), 30*time.Second)
	})
}

func TestCommitThatRetentionOvertookResumesAtTheOldestRecord(t *testing.T) {
	each(t, []setup{plain}, inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		m := tp.subscribe(tp.fromNewest(s))
		tp.awaitCommits(0)
		m.stop()
		tp.publish(10)
		require.NoError(t, tp.admin.DeleteRecords(tp.name, map[int32]int64{0: 6}))

		strict := tp.fromNewest(s)
		strict.OverwriteSaramaConfig.Consumer.Group.ResetInvalidOffsets = false
		m = tp.subscribe(strict)
		m.logs.await("ResetInvalidOffsets")
		m.expectNothing()
		m.stop()

		m = tp.subscribe(tp.fromNewest(s))
		msg := m.next()
		defer msg.Ack()
		require.Equal(t, "0/6", msg.UUID)
		m.logs.await("resuming at the oldest record")
	})
}

func TestRetentionThatOvertakesARunningSubscriberSkipsNothingThatIsLeft(t *testing.T) {
	each(t, []setup{plain}, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		config := tp.fromNewest(s)
		wire := tap(&config)
		m := tp.subscribe(config)
		tp.publish(1)
		held := m.next()

		wire.setBroken(kmsg.Fetch, true)
		m.logs.await("Fetch failed")
		tp.publish(9)
		require.NoError(t, tp.admin.DeleteRecords(tp.name, map[int32]int64{0: 6}))
		joins := wire.count(kmsg.JoinGroup)
		wire.setBroken(kmsg.Fetch, false)

		m.logs.await("resuming at the oldest record")
		held.Ack()
		msg := m.next()
		defer msg.Ack()
		require.Equal(t, "0/6", msg.UUID)
		require.Equal(t, joins, wire.count(kmsg.JoinGroup))
	})
}

func TestCommitsCrossTheGapsThatTransactionsLeave(t *testing.T) {
	eachModel(t, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		require.NoError(t, tp.transaction(tp.nextRecord(0, nil), tp.nextRecord(0, nil)).CommitTxn())
		tp.awaitEnd(0, 3)
		require.NoError(t, tp.transaction(&sarama.ProducerMessage{Topic: tp.name, Value: sarama.StringEncoder("aborted")}).AbortTxn())
		tp.awaitEnd(0, 5)
		tp.publish(2)

		config := tp.config(s)
		config.OverwriteSaramaConfig.Consumer.IsolationLevel = sarama.ReadCommitted
		var l ledger
		tp.subscribe(config).handle(l.ack)
		l.requireEachOnceInOrder(tp)
		tp.awaitCommits(7)
	})
}

// The second member subscribes after the partition was added, so its own "newest" lies behind the new records.
func TestPartitionAddedAfterTheGroupBeganIsReadWholeByAnyMember(t *testing.T) {
	for name, firstStops := range map[string]bool{"scale-out": false, "restart": true} {
		t.Run(name, func(t *testing.T) {
			each(t, []setup{plain}, inGroup, func(t *testing.T, s setup) {
				tp := newTopic(t, 1)
				tp.publishHistory(1)
				var l ledger
				first := tp.subscribe(tp.fromNewest(s)).handle(l.ack)
				tp.awaitCommits(1)
				if firstStops {
					first.stop()
				}
				tp.grow(4)
				tp.publish(5)
				tp.subscribe(tp.fromNewest(s)).handle(l.ack)
				l.requireEachOnceInOrder(tp)
			})
		})
	}
}

// Format 1 is stored in users' clusters: every release must read these.
func TestCommitMetadata(t *testing.T) {
	t.Parallel()
	for metadata, secondStartsAt := range map[string]int64{
		"millrace/1;partitions=1":           0,
		"millrace/1;later=x;partitions=1;y": 0,
		"millrace/1;partitions=2":           3,
		"millrace/1;partitions=-1":          3,
		"millrace/2;partitions=1":           3,
		"another client's":                  3,
		"":                                  3,
	} {
		t.Run(metadata, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 2)
			tp.publish(3)
			tp.commit(0, 3, metadata)
			config := tp.fromNewest(plain)
			config.DrainTimeout = -1
			m := tp.subscribe(config)
			m.awaitClaims(2) // the second's start is committed before that
			m.stop()
			require.Equal(t, []int64{3, secondStartsAt}, tp.commits())

			stored, err := tp.admin.ListConsumerGroupOffsets(tp.group, map[string][]int32{tp.name: {0}})
			require.NoError(t, err)
			partitions := map[int64]string{0: "1", 3: "2"}[secondStartsAt]
			// The epoch is known only once a fetch has been answered.
			require.Regexp(t, `^millrace/1;partitions=`+partitions+`;topic=`+tp.id()+`:[0-9a-f]{8}(;epoch=0:3:3)?$`, stored.GetBlock(tp.name, 0).Metadata)
		})
	}
}

func TestStartByTimeIsKeptByASubscriberThatStopsBeforeItJoins(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishHistory(2)
	config := tp.fromNewest(plain)
	wire := tap(&config)
	wire.setBroken(kmsg.JoinGroup, true)
	wire.setBroken(kmsg.ListOffsets, true)
	m := tp.subscribe(config)
	wire.setBroken(kmsg.ListOffsets, false)
	tp.publish(5)
	m.stop()
	require.Equal(t, []int64{2}, tp.commits())
}

// publishAt writes one record to each partition at each time.
func (tp *topic) publishAt(times ...time.Time) {
	tp.t.Helper()
	var records []*sarama.ProducerMessage
	for _, at := range times {
		for partition := range int32(tp.partitions) {
			record := tp.nextRecord(partition, nil)
			record.Timestamp = at
			records = append(records, record)
		}
	}
	tp.send(records...)
}

func TestStartAt(t *testing.T) {
	t.Parallel()
	now := time.Now()
	for name, c := range map[string]struct {
		at    millrace.StartPosition
		first int
	}{
		"oldest":           {millrace.StartOldest(), 0},
		"newest":           {millrace.StartNewest(), 3},
		"a record's time":  {millrace.StartTime(now.Add(-2 * time.Hour)), 1},
		"between records":  {millrace.StartTime(now.Add(-90 * time.Minute)), 2},
		"after all":        {millrace.StartTime(now.Add(time.Hour)), 3},
		"the zero of time": {millrace.StartTime(time.Time{}), 0},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, []setup{plain}, withAndWithout, func(t *testing.T, s setup) {
				tp := newTopic(t, 1)
				tp.publishAt(now.Add(-3*time.Hour), now.Add(-2*time.Hour), now.Add(-time.Hour))
				config := tp.fromNewest(s)
				config.StartAt = c.at
				require.Equal(t, []string{"0/0", "0/1", "0/2"}[c.first:], tp.readSnapshot(config, 0))

				m := tp.subscribe(config)
				m.awaitClaims(1)
				tp.publish(1)
				msg := m.next()
				msg.Ack()
				require.Equal(t, c.first, idOf(msg).n)
			})
		})
	}
}
