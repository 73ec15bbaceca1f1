package tests

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

func (m *member) awaitReady() {
	m.t.Helper()
	until(m.t, "it is ready", func() bool { return m.Ready() == nil })
}

func (m *member) awaitUnready(why string) {
	m.t.Helper()
	until(m.t, "it is not ready because of: "+why, func() bool { return strings.Contains(fmt.Sprint(m.Ready()), why) })
}

func TestReadyNamesAMissingTopicLostBrokersAndAStop(t *testing.T) {
	each(t, models[1:2], anyMembership, func(t *testing.T, s setup) {
		tp := newCluster(t).missingTopic()
		config := tp.config(s)
		w := tap(&config)
		idle, _ := newSubscriber(t, config)
		require.ErrorContains(t, idle.Ready(), "no subscription")

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		m := tp.subscribeWith(ctx, config)
		m.awaitUnready("does not exist")
		require.ErrorContains(t, m.Ready(), tp.name)
		tp.create(2)
		m.awaitReady()
		require.Len(t, m.Stats(), 2)

		w.setDown(true)
		m.awaitUnready(tp.brokers[0])
		w.setDown(false)
		m.awaitReady()
		stop()
		require.Error(t, m.Ready())
		m.stop()
		require.ErrorContains(t, m.Ready(), "closed")
		require.Empty(t, m.Stats())
	})
}

func TestReadyNamesADeniedGroupAndSilentBrokers(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	allow, config := tp.deny(sarama.AclResourceGroup), tp.config(plain)
	w := tap(&config)
	m := tp.subscribe(config)
	m.awaitUnready("not authorized")
	require.ErrorContains(t, m.Ready(), "group "+strconv.Quote(tp.group))
	allow()
	m.awaitReady()
	w.setSilent()
	m.awaitUnready("no answer")
	w.setDown(true)
}

func TestMemberWithNoPartitionOrAStuckOneIsReady(t *testing.T) {
	each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(1)
		nack := func(msg *message.Message) { msg.Nack() }
		first := tp.subscribe(tp.config(s)).handle(nack)
		first.awaitReady()
		second := tp.subscribe(tp.config(s)).handle(nack)
		tp.awaitMembers(2)
		require.NoError(t, first.Ready())
		second.awaitReady()
		until(t, "one owns it", func() bool { return len(first.Stats())+len(second.Stats()) == 1 })
	})
}

func TestStatsAgreeWithTheBrokerWhileAPartitionIsStuck(t *testing.T) {
	each(t, andDirect(eachKind), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(3)
		config := tp.config(s)
		config.MaxBufferedBytes, config.NackResendSleep, config.DrainTimeout = 10_000, time.Hour, -1
		m := tp.subscribe(config).handle(func(msg *message.Message) {
			if i := idOf(msg); i.partition == 0 && i.n > 0 {
				msg.Nack()
			}
			msg.Ack()
		})
		agree := func() []millrace.PartitionStats {
			var stats []millrace.PartitionStats
			tp.awaitCommits(1, 3)
			until(t, "the lag is the broker's", func() bool {
				stats = m.Stats()
				return len(stats) == 2 && stats[0].Lag == int64(tp.published[0])-1 && stats[0].Committed == 1 && stats[1].Committed == 3
			})
			return stats
		}
		before := agree()
		for range 2 { // the second comes when the partition no longer fetches
			tp.publishSized(500, 1000, 0)
			agree()
		}

		stats := agree()
		require.Equal(t, millrace.PartitionStats{Group: tp.group, Topic: tp.name, Partition: 1, Committed: 3, Acked: 3}, stats[1])
		require.Greater(t, stats[0].OldestUnacked, before[0].OldestUnacked)
		require.True(t, stats[0].Acked == 1 && stats[0].Nacked > 0 && stats[0].Buffered > 2 && stats[0].BufferedBytes <= 5000, "%+v", stats[0])
		m.stop()
		totals := m.Totals()[0]
		require.True(t, totals.Acked == 4 && totals.Nacked >= stats[0].Nacked && totals.Rebalances == 1, "%+v", totals)
	})
}

func TestStatsCountWhatIsInFlight(t *testing.T) {
	each(t, append(models[1:3:3], anyOrder[1]), []membership{groupless}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(5)
		config, want := tp.config(s), map[bool]int{true: 1, false: 5}[s.model == millrace.PartitionConcurrent]
		if s.model == millrace.Batch {
			config.BatchConsumerConfig = tp.batchesOf(5).BatchConsumerConfig
		}
		m := tp.subscribe(config)
		m.awaitReady()
		require.Zero(t, m.Stats()[0].InFlight, "none is received")
		msgs := m.takeExactly(want)
		stats := m.Stats()[0]
		require.Equal(t, []any{want, 5, int64(-1), int64(5)}, []any{stats.InFlight, stats.Buffered, stats.Committed, stats.Lag})
		ackAll(msgs...)
		until(t, "none is in flight", func() bool { return m.Stats()[0].InFlight == 0 })
	})
}

func TestReadyNamesCommitsThatKeepFailing(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	config := tp.config(plain)
	w := tap(&config)
	m := tp.subscribe(config)
	m.awaitReady()
	w.setBroken(kmsg.OffsetCommit, true)
	tp.publish(1)
	m.ackSome(1)
	m.awaitUnready("cannot commit")
	w.setBroken(kmsg.OffsetCommit, false)
	m.awaitReady()
}

func TestMemberIsReadyOnceAPartitionThatItNeverClaimedHasMoved(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	config := tp.config(setup{model: millrace.PartitionConcurrent, membership: cooperative})
	w := tap(&config)
	w.setBroken(kmsg.ListOffsets, true)
	m := tp.subscribe(config)
	m.logs.await("Cannot find where to start")
	tp.subscribe(tp.config(setup{membership: cooperative})).awaitClaims(1)
	require.Error(t, m.Ready())
	w.setBroken(kmsg.ListOffsets, false)
	m.awaitReady()
}
