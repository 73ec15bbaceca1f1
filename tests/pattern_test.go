package tests

import (
	"errors"
	"fmt"
	"hash/crc32"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

func (tp *topic) exists() bool {
	tp.t.Helper()
	topics, err := tp.admin.DescribeTopics([]string{tp.name})
	require.NoError(tp.t, err)
	return !errors.Is(topics[0].Err, sarama.ErrUnknownTopicOrPartition)
}

// requireReadingOnly waits for some refreshes of the metadata, and checks which topics of one partition the Subscriber has.
func (m *member) requireReadingOnly(topics ...*topic) {
	m.t.Helper()
	for _, tp := range topics {
		m.awaitOwning(tp, 1)
	}
	time.Sleep(2 * quiet)
	var reading []string
	for _, stats := range m.Stats() {
		reading = append(reading, stats.Topic)
	}
	require.ElementsMatch(m.t, topicNames(topics...), reading)
}

func (f *family) fromNewest(s setup) millrace.SubscriberConfig {
	config := f.config(s)
	config.StartAt = millrace.StartNewest()
	return config
}

func TestPatternIsAnchoredAtItsEndOnlyByADollarAndMayHoldCommas(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	short, long := f.add("v1", 1), f.add("v1-copy", 1)
	config := f.config(setup{membership: groupless})
	open, anchored := f.start(config).read(f.pattern()+`v\d{1,2}`), f.start(config).read(f.pattern()+`v\d{1,2}$`)
	open.requireReadingOnly(short, long)
	anchored.requireReadingOnly(short)
}

func TestPatternThatMatchesNothingIsReadyAndWaits(t *testing.T) {
	each(t, models[1:2], anyMembership, func(t *testing.T, s setup) {
		f := newFamily(t)
		var l ledgers
		m := f.start(f.fromNewest(s)).read(f.pattern()).handle(l.ack)
		m.awaitReady()
		require.Contains(t, m.logs.await("The pattern matches these topics"), "count:0")
		orders := f.add("orders", 2)
		l.requireFlowing(orders)
		m.logs.await("topics:[" + orders.name + "]")
	})
}

func TestTopicThatComesToMatchIsReadFromItsBeginning(t *testing.T) {
	each(t, models[:3], anyMembership, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders := f.add("orders", 1)
		orders.publishHistory(3)
		config := f.fromNewest(s)
		w := tap(&config)
		var l ledgers
		f.start(config).read(f.pattern()).handle(l.ack)
		l.requireFlowing(orders)

		release := w.hold(kmsg.Metadata) // so that the topic has records when it is found
		defer release()
		refunds := f.add("refunds", 2)
		refunds.publish(3)
		release()
		l.requireFlowing(orders, refunds)
	})
}

func TestTopicCreatedWhileAGroupWasStoppedIsReadFromItsBeginning(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders := f.add("orders", 1)
		orders.publishHistory(3)
		var l ledgers
		before := f.start(f.fromNewest(s)).read(f.pattern()).handle(l.ack)
		l.requireFlowing(orders)
		before.stop()
		require.Regexp(t, `pattern=\w+:\d+`, orders.metadata())

		refunds := f.add("refunds", 2)
		publishToEach(3, orders, refunds)
		f.start(f.fromNewest(s)).read(f.pattern()).handle(l.ack)
		l.requireFlowing(orders, refunds)
	})
}

func TestWiderPatternStartsTheTopicsThatItAddsAtStartAt(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(1)
	refunds.publishHistory(3)
	var l ledgers
	before := f.start(f.fromNewest(plain)).read(f.pattern() + "orders").handle(l.ack)
	l.requireFlowing(orders)
	before.stop()

	f.start(f.fromNewest(plain)).read(f.pattern()).handle(l.ack)
	l.requireFlowing(orders, refunds)
	refunds.awaitCommits(5)
	l.requireEachOnceInOrder(refunds)
}

func TestTwoMembersShareATopicThatComesToMatch(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders := f.add("orders", 2)
		var l ledgers
		first := f.start(f.fromNewest(s)).read(f.pattern()).handle(l.work)
		second := f.start(f.fromNewest(s)).read(f.pattern()).handle(l.work)
		orders.awaitMembers(2)

		refunds := f.add("refunds", 6)
		publishToEach(20, orders, refunds)
		until(t, "each has a part", func() bool { return first.owned(refunds) > 0 && second.owned(refunds) > 0 })
		l.requireFlowing(orders, refunds)
	})
}

func TestMatchedTopicThatIsDeletedIsDroppedQuietlyAndNotCreatedAgain(t *testing.T) {
	each(t, models[1:2], anyMembership, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		config := f.config(s)
		config.OverwriteSaramaConfig.Metadata.AllowAutoTopicCreation = true
		var l ledgers
		m := f.start(config).read(f.pattern()).handle(l.ack)
		l.requireFlowing(orders, refunds)
		if s.membership != groupless {
			refunds.awaitCommits(2)
		}
		logged := len(m.errorsAbout(refunds.name))

		refunds.wipe(false)
		m.awaitOwning(refunds, 0)
		m.requireReadingOnly(orders)
		l.requireFlowing(orders)
		require.NoError(t, m.Ready())
		require.Empty(t, m.errorsAbout(refunds.name)[logged:])
		m.stop()
		require.False(t, refunds.exists())
	})
}

func TestPatternMatchesNoInternalTopic(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders := f.add("orders", 1)
	f.deleteLater("__" + f.group)
	f.CreateTopic("__"+f.group, 1, nil)
	if f.fake != nil {
		require.NoError(t, f.fake.CreateTopic(f.group+".flagged", 1, map[string]string{"kfake.is_internal": "true"}))
	}
	f.start(f.config(plain)).read("^(__consumer_offsets|_*" + f.group + ")").requireReadingOnly(orders)
}

func TestPatternMatchesNeitherTopicOfItsDeadLetterQueue(t *testing.T) {
	each(t, models[1:2], withAndWithout, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders := f.add("orders", 1)
		q := orders.queue()
		q.park("first", "second")
		q.ignore(everything)
		require.True(t, q.letters.exists() && q.state.exists())
		config := f.config(s)
		config.DeadLetters = q.Queue
		f.start(config).read(f.pattern()).requireReadingOnly(orders)
	})
}

// Only one member would look by itself within the test. The others learn of the change because the group rebalances.
func TestNewTopicAndNewPartitionsCostTheGroupOneRebalance(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.add("orders", 3), f.missing("refunds")
		var l ledgers
		var members []*member
		for _, refresh := range []time.Duration{time.Hour, time.Hour, quiet} {
			config := f.config(s)
			config.OverwriteSaramaConfig.Metadata.RefreshFrequency = refresh
			members = append(members, f.start(config).read(f.pattern()).handle(l.ack))
		}
		generation := f.settle(3, orders)

		orders.grow(6)
		l.requireFlowing(orders)
		require.Equal(t, generation+1, f.settle(3, orders))

		refunds.create(3)
		l.requireFlowing(refunds)
		require.Equal(t, generation+2, f.settle(3, orders, refunds))
		for _, m := range members {
			require.Len(t, m.Stats(), 3)
		}
	})
}

// The metadata is a sample that every release must read. Its group began the pattern long ago.
func TestCommitThatNamesThePatternMakesATopicWithNoCommitALaterOne(t *testing.T) {
	t.Parallel()
	began := time.Now().Add(-time.Hour)
	for name, c := range map[string]struct {
		manual bool
		first  string
	}{"from its beginning": {false, "0/0"}, "with ManualCheckpoint, from that time": {true, "0/1"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFamily(t)
			orders, refunds := f.pair(1)
			orders.commit(0, 0, fmt.Sprintf("millrace/1;partitions=1;pattern=%08x:%d", crc32.ChecksumIEEE([]byte(f.pattern())), began.UnixMilli()))
			backfilled := refunds.nextRecord(0, nil)
			backfilled.Timestamp = began.Add(-time.Minute)
			refunds.send(backfilled)
			refunds.publish(1)

			config := f.fromNewest(plain)
			config.ManualCheckpoint = c.manual
			require.Equal(t, c.first, f.start(config).read(f.pattern()).ackSome(1)[0].UUID)
		})
	}
}
