package tests

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/millrace/millrace"
)

const (
	logReplaced  = "ERROR The log is not the one that was being read"
	logTruncated = "ERROR The log was truncated"
	// newLog is the number of the first record that a test writes after it has changed a log.
	newLog = 10_000
)

// publishNew writes n records to a changed log, and returns their UUIDs.
func (tp *topic) publishNew(n int) (want []string) {
	tp.t.Helper()
	tp.published[0] = newLog
	for i := range n {
		want = append(want, id{0, newLog + i}.String())
	}
	if n > 0 {
		tp.publishKeyed(n, strconv.Itoa)
	}
	return want
}

// idTrust is how long a Subscriber takes fetched records to be of the topic whose id it was last told.
const idTrust = 25 * time.Millisecond

// recreateWith refills the topic only once idTrust is over, so that a reader notices the change before it delivers a new record.
func (tp *topic) recreateWith(n int) (want []string) {
	tp.t.Helper()
	require.NoError(tp.t, tp.admin.DeleteTopic(tp.name))
	trustEnds := time.Now().Add(idTrust)
	tp.create(1)
	time.Sleep(time.Until(trustEnds))
	return tp.publishNew(n)
}

// requireNew acks until the wanted records have come, in order if the model keeps one. It returns the old log's that came before.
func (m *member) requireNew(s setup, want []string) (old []string) {
	m.t.Helper()
	got := []string{}
	for len(got) < len(want) {
		msg := m.next()
		if msg.Ack(); idOf(msg).n >= newLog {
			got = append(got, msg.UUID)
		} else {
			old = append(old, msg.UUID)
		}
	}
	if s.model == millrace.KeyConcurrent || s.model == millrace.Unordered {
		slices.Sort(got)
	}
	require.Equal(m.t, append([]string{}, want...), got)
	return old
}

// publishTogether is publishKeyed for a topic of one partition, in a single batch, which is always fetched whole.
func (tp *topic) publishTogether(n int, key func(n int) string) {
	tp.t.Helper()
	config := producerConfig()
	config.Producer.Flush.Messages, config.Producer.Flush.Frequency = n, patience
	producer, err := sarama.NewSyncProducer(tp.brokers, config)
	require.NoError(tp.t, err)
	defer func() { require.NoError(tp.t, producer.Close()) }()
	records := make([]*sarama.ProducerMessage, n)
	for i := range records {
		k := key(tp.published[0])
		records[i] = tp.nextRecord(0, make([]byte, 100))
		records[i].Key = sarama.StringEncoder(k)
	}
	require.NoError(tp.t, producer.SendMessages(records))
}

// tight has a subscriber hold about one of a test's batches.
func tight(config millrace.SubscriberConfig) millrace.SubscriberConfig {
	config.MaxBufferedBytes, config.OverwriteSaramaConfig.Consumer.Fetch.Default = 1, 100
	return config
}

func TestTopicThatIsRecreatedAndOutgrowsThePositionIsReadWhole(t *testing.T) {
	each(t, everyModel, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(100)
		config := tp.config(s)
		config.OverwriteSaramaConfig.Version = sarama.V1_0_0_0 // watermill-kafka's, which shows no topic ids
		w := tap(&config)
		m := tp.subscribe(config)
		m.ackSome(100)

		w.setBroken(kmsg.Fetch, true)
		m.logs.await("Fetch failed")
		want := tp.recreateWith(150)
		w.setBroken(kmsg.Fetch, false)
		require.Empty(t, m.requireNew(s, want))
		m.logs.await(logReplaced)
		if s.membership != groupless {
			tp.awaitCommits(150)
		}
	})
}

func TestTopicThatIsRecreatedWhileTheBufferIsFullIsReadWhole(t *testing.T) {
	t.Parallel()
	for _, traced := range []bool{false, true} {
		t.Run(fmt.Sprint("traced=", traced), func(t *testing.T) {
			each(t, eachKind, []membership{eager}, func(t *testing.T, s setup) {
				tp := newTopic(t, 1)
				for range 3 {
					tp.publishTogether(30, strconv.Itoa)
				}
				config := tight(tp.config(s))
				if traced {
					config.OverwriteSaramaConfig.Consumer.Interceptors = []sarama.ConsumerInterceptor{&counting{}}
				}
				m := tp.subscribe(config)
				m.ackSome(10)
				held := m.takeExactly(1)[0]

				want := tp.recreateWith(150)
				if !traced { // a tracer's records are taken one by one, so it is noticed behind them
					m.logs.await(logReplaced)
					tp.awaitCommits(0)
				}
				held.Ack()
				require.Contains(t, m.requireNew(s, want), "0/11", "what was buffered is all that is left of it")
				tp.awaitCommits(150)
			})
		})
	}
}

// The broker deletes a topic's commits with it, but a member that has not noticed yet stores its own again.
func TestCommitOfAnEarlierTopicIsDroppedWithItsAcks(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]func(*topic, []string) *logs{
		"subscription": func(tp *topic, want []string) *logs {
			m := tp.subscribe(tp.fromNewest(byKey))
			m.requireNew(byKey, want)
			return m.logs
		},
		"job": func(tp *topic, want []string) *logs {
			m := tp.subscribe(tp.job(plain))
			require.Equal(tp.t, want, m.finish())
			return m.logs
		},
		"snapshot": func(tp *topic, want []string) *logs {
			sub, logs := newSubscriber(tp.t, tp.config(plain))
			snapshot, err := sub.Snapshot(context.Background(), tp.name, millrace.SnapshotOptions{})
			require.NoError(tp.t, err)
			require.Equal(tp.t, want, readToEnd(tp.t, snapshot))
			return logs
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			tp.publishKeyed(100, stuckAt(func(n int) bool { return n == 50 }))
			var l ledger
			m := tp.subscribe(tp.config(byKey)).handle(l.ackUnlessStuck)
			l.await(tp, 99)
			m.stop()
			stale := tp.metadata()
			require.Contains(t, stale, "acks=50:")

			want := tp.recreateWith(150)
			tp.commit(0, 50, stale)
			read(tp, want).await(logReplaced)
		})
	}
}

func TestTopicThatIsRecreatedBetweenTwoSessionsIsReadWhole(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	config := tp.fromNewest(plain)
	w := tap(&config)
	m := tp.subscribe(config)
	tp.publish(100)
	m.ackSome(100)
	w.setBroken(kmsg.JoinGroup, true)
	for memberID := range tp.awaitMembers(1) {
		tp.expel(memberID)
	}
	m.logs.await("Released a partition")

	want := tp.recreateWith(150)
	w.setBroken(kmsg.JoinGroup, false)
	require.Empty(t, m.requireNew(plain, want))
	m.logs.await(logReplaced)
}

func TestStuckRecordOfAnEarlierTopicHoldsNeitherTheNewOneNorItsCommit(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(100, stuckAt(func(n int) bool { return n == 50 }))
	var l ledger
	tp.subscribe(tp.config(byKey)).handle(l.ackUnlessStuck)
	l.await(tp, 99)
	tp.recreateWith(150)
	l.await(tp, 99+150)
	tp.awaitCommits(150)
}

func TestCheckpointOfARecordOfAnEarlierTopicCommitsNoneOfTheNew(t *testing.T) {
	each(t, eachKind, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(10)
		m := tp.subscribe(manual(tp.config(s)))
		old := m.ackSome(10)
		tp.recreateWith(20)
		fresh := m.ackSome(20)

		require.NoError(t, millrace.Checkpoint(t.Context(), old[9]))
		require.Equal(t, []int64{0}, tp.commits())
		require.NoError(t, millrace.Checkpoint(t.Context(), fresh[4]))
		require.Equal(t, []int64{5}, tp.commits())
	})
}

func TestJobAndSnapshotReadATopicThatIsRecreatedUnderThem(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	for range 10 {
		tp.publish(10)
	}
	jobConfig := tight(tp.job(plain))
	jobWire := tap(&jobConfig)
	job := tp.subscribe(jobConfig)
	job.ackSome(5)
	tp.group = uniqueName()
	snapshotConfig := tight(tp.config(plain))
	snapshotWire := tap(&snapshotConfig)
	sub, logs := newSubscriber(t, snapshotConfig)
	snapshot, err := sub.Snapshot(t.Context(), tp.name, millrace.SnapshotOptions{})
	require.NoError(t, err)
	for _, err := range snapshot.Messages() {
		require.NoError(t, err)
		break
	}

	// Each reader takes the new topic's end when it notices the change, so neither may learn that end before the topic is full.
	releaseJob, releaseSnapshot := jobWire.hold(kmsg.ListOffsets), snapshotWire.hold(kmsg.ListOffsets)
	require.NoError(t, tp.admin.DeleteTopic(tp.name))
	tp.create(1)
	want := tp.publishNew(150) // A reader's last fetch must notice the change even within idTrust.
	releaseJob()
	releaseSnapshot()
	for _, got := range [][]string{readToEnd(t, snapshot), job.finish()} {
		require.GreaterOrEqual(t, len(got), len(want))
		require.Equal(t, want, got[len(got)-len(want):])
	}
	logs.await(logReplaced)
	job.logs.await(logReplaced)
	require.NoError(t, snapshot.Commit(t.Context()))
	require.Equal(t, []int64{150}, tp.commits())
	require.Empty(t, tp.readSnapshot(tp.config(plain), 0))
}

func TestChangedLogWaitsWithResetInvalidOffsetsOff(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(5)
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.Group.ResetInvalidOffsets = false
	m := tp.subscribe(config)
	m.ackSome(5)
	tp.recreateWith(10)
	m.awaitUnready("the topic was recreated")
	m.expectNothing()
}

// serveLostRecords stands in for an unclean election, since kfake cannot lose records. Until elect is called, the leader serves some more than the log has.
func (tp *topic) serveLostRecords(lost int64) (elect func()) {
	var elected atomic.Bool
	common := int64(tp.total())
	tp.answerFetches(func(asked kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) bool {
		if answer.HighWatermark = common + lost; asked.FetchOffset == common {
			answer.RecordBatches = batchOf(common, make([][]byte, lost)...)
		}
		return !elected.Load() && asked.FetchOffset >= common
	})
	return func() {
		require.NoError(tp.t, tp.fake.MoveTopicPartition(tp.name, 0, 1-tp.fake.LeaderFor(tp.name, 0)))
		elected.Store(true)
	}
}

func TestCommitStaysAtAnUnfinishedRecordBelowATruncation(t *testing.T) {
	each(t, everyModel, []membership{eager}, func(t *testing.T, s setup) {
		tp := newFakeTopic(t, 1)
		tp.publishKeyed(10, stuckAt(func(n int) bool { return n == 7 }))
		elect := tp.serveLostRecords(5)
		var (
			l      ledger
			healed atomic.Bool
		)
		m := tp.subscribe(tp.config(s)).handle(func(msg *message.Message) {
			switch {
			case msg.UUID == "": // a lost one
				msg.Ack()
			case healed.Load():
				l.ack(msg)
			default:
				l.ackUnlessStuck(msg)
			}
		})
		until(t, "all is fetched", func() bool {
			stats := m.Stats()
			return len(stats) == 1 && stats[0].Committed == 7 && stats[0].Lag == 8
		})

		elect()
		tp.publishNew(8)
		m.logs.await(logTruncated)
		m.stop()
		require.Equal(t, []int64{7}, tp.commits())
		healed.Store(true)
		tp.subscribe(tp.config(s)).handle(l.ack)
		l.await(tp, 18)
		tp.awaitCommits(18)
	})
}

func TestReadingGoesBackToWhereTheLogsPart(t *testing.T) {
	t.Parallel()
	type election struct {
		Common        []int // the sizes of the batches that both logs have
		Lost, Written int
		Restart       bool
	}
	elections := rapid.Custom(func(t *rapid.T) election {
		return election{
			Common: rapid.SliceOfN(rapid.IntRange(1, 30), 0, 8).Draw(t, "common"), Restart: rapid.Bool().Draw(t, "restart"),
			Lost: rapid.IntRange(1, 12).Draw(t, "lost"), Written: rapid.IntRange(1, 24).Draw(t, "written"),
		}
	})
	for seed := range 20 {
		e, s := elections.Example(seed), eachKind[seed%len(eachKind)]
		s.membership = eager
		t.Run(fmt.Sprint(s, e), func(t *testing.T) {
			t.Parallel()
			tp := newFakeTopic(t, 1)
			for _, n := range e.Common {
				tp.publish(n)
			}
			common, lost := int64(tp.total()), int64(e.Lost)
			elect := tp.serveLostRecords(lost)
			config := tp.config(s)
			w := tap(&config)
			m := tp.subscribe(config)
			for range common + lost {
				m.next().Ack()
			}
			tp.awaitCommits(common + lost)
			if e.Restart {
				m.stop()
			} else {
				w.setBroken(kmsg.Fetch, true)
				m.logs.await("Fetch failed")
			}

			elect()
			want := tp.publishNew(e.Written)
			if w.setBroken(kmsg.Fetch, false); e.Restart {
				m = tp.subscribe(config)
			}
			require.Empty(t, m.requireNew(s, want), "below the parting")
			m.logs.await(logTruncated)
			tp.awaitCommits(common + int64(e.Written))
		})
	}
}

func TestCleanElectionsRepeatNothingAndTheCommitNamesItsEpoch(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	var l ledger
	for round := range int64(4) {
		m := tp.subscribe(tp.config(plain)).handle(l.ack)
		for range 2 {
			require.NoError(t, tp.fake.MoveTopicPartition(tp.name, 0, 1-tp.fake.LeaderFor(tp.name, 0)))
			tp.publish(5)
			l.await(tp, tp.total())
		}
		m.stop()
		require.Empty(t, m.logs.matching("ERROR"))
		stored, err := tp.admin.ListConsumerGroupOffsets(tp.group, map[string][]int32{tp.name: {0}})
		require.NoError(t, err)
		require.EqualValues(t, 2*round+2, stored.GetBlock(tp.name, 0).LeaderEpoch)
	}
	l.requireEachOnceInOrder(tp)

	// sarama, and so watermill-kafka, stores the epoch that it first fetched with every later offset.
	_, err := tp.admin.AlterConsumerGroupOffsets(tp.group, map[string]map[int32]sarama.OffsetAndMetadata{tp.name: {0: {Offset: 39, LeaderEpoch: 1}}}, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"0/39"}, tp.readSnapshot(tp.config(plain), 0))
}

// A leader that is cut off from its cluster goes on answering, in its old epoch and with its shorter log.
func TestDeposedLeaderIsNotTakenForAChangedLog(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publish(100)
	tp.commit(0, 110, "millrace/1;topic="+tp.id()+":00000000;epoch=1:100:110") // from its successor's time
	m := tp.subscribe(tp.config(plain))
	m.logs.await("leads in epoch 0, but the log was read up to epoch 1")
	m.expectNothing()

	require.NoError(t, tp.fake.MoveTopicPartition(tp.name, 0, 1-tp.fake.LeaderFor(tp.name, 0)))
	tp.publish(11)
	require.Equal(t, "0/110", m.ackSome(1)[0].UUID)
}

func TestStartThatWasTakenWithoutLeaderEpochsHoldsOnceTheyAreKnown(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	require.NoError(t, tp.fake.MoveTopicPartition(tp.name, 0, 1-tp.fake.LeaderFor(tp.name, 0)))
	tp.publish(100)
	config := tp.fromNewest(plain)
	config.OverwriteSaramaConfig.Version, config.OverwriteSaramaConfig.ApiVersionsRequest = sarama.V1_0_0_0, false
	m := tp.subscribe(config)
	m.awaitClaims(1)
	m.stop()
	tp.publish(1)
	require.Equal(t, []string{"0/100"}, tp.readSnapshot(tp.config(plain), 0))
}

func TestStartWithoutACommitIsLogged(t *testing.T) {
	t.Parallel()
	const line = "The group has no commit for the partition"
	tp := newTopic(t, 2)
	tp.publish(5)
	for _, config := range []millrace.SubscriberConfig{manual(tp.fromNewest(plain)), tp.fromNewest(plain)} {
		m := tp.subscribe(config)
		m.awaitClaims(2)
		m.stop()
		require.Len(t, m.logs.matching(line), 2)
		require.Contains(t, m.logs.await(line), "offset:5")
	}
	m := tp.subscribe(tp.fromNewest(plain)).handle(func(msg *message.Message) { msg.Ack() })
	m.awaitClaims(2)
	require.Empty(t, m.logs.matching(line))
}
