package tests

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

func (tp *topic) job(s setup) millrace.SubscriberConfig {
	config := tp.fromNewest(s) // which StopAtEnd overrides
	config.StopAtEnd = true
	if s.model == millrace.Batch {
		config.BatchConsumerConfig.MaxWaitTime = time.Hour // which the end overrides
	}
	return config
}

// finish acks all messages, and returns their UUIDs once the channel has closed by itself.
func (m *member) finish() []string {
	m.t.Helper()
	uuids := []string{}
	for msg := await(m.t, "the job ends", m.messages); msg != nil; msg = await(m.t, "the job ends", m.messages) {
		uuids = append(uuids, msg.UUID)
		msg.Ack()
	}
	return uuids
}

func (tp *topic) awaitEnd(partition int32, end int64) {
	tp.t.Helper()
	until(tp.t, "the transaction's marker is written", func() bool {
		got, err := tp.client.GetOffset(tp.name, partition, sarama.OffsetNewest)
		return err == nil && got == end
	})
}

// requireBoundedReads checks Snapshot, and StopAtEnd under every model, against the same log.
func (tp *topic) requireBoundedReads(isolation sarama.IsolationLevel, want ...string) {
	tp.t.Helper()
	config := func(s setup) millrace.SubscriberConfig {
		tp.group = uniqueName()
		config := tp.job(s)
		config.OverwriteSaramaConfig.Consumer.IsolationLevel = isolation
		return config
	}
	for _, fetch := range []int32{1, 1 << 20} { // batch by batch, and all at once
		config := config(plain)
		config.OverwriteSaramaConfig.Consumer.Fetch.Default = fetch
		snapshot := tp.snapshot(config, millrace.SnapshotOptions{})
		require.ElementsMatch(tp.t, want, readToEnd(tp.t, snapshot))
		require.NoError(tp.t, snapshot.Commit(context.Background()))
		require.Empty(tp.t, tp.subscribe(config).finish())
	}

	var jobs []*member
	for _, s := range models {
		for _, s.membership = range anyMembership {
			jobs = append(jobs, tp.subscribe(config(s)))
		}
	}
	for _, job := range jobs {
		require.ElementsMatch(tp.t, want, job.finish())
		require.Empty(tp.t, job.logs.matching("Cannot tell"))
	}
}

func TestEndIsExactAroundTransactions(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 5) // partition 0 stays empty
	require.NoError(t, tp.transaction(tp.nextRecord(1, nil), tp.nextRecord(1, nil)).CommitTxn())
	tp.awaitEnd(1, 3)

	tp.publish(1, 2, 4)
	require.NoError(t, tp.transaction(tp.nextRecord(2, nil), tp.nextRecord(2, nil)).AbortTxn())
	tp.awaitEnd(2, 4)

	// One producer aborts, and then commits.
	producer := tp.transaction(tp.nextRecord(3, nil))
	require.NoError(t, producer.AbortTxn())
	require.NoError(t, producer.BeginTxn())
	require.NoError(t, producer.SendMessages([]*sarama.ProducerMessage{tp.nextRecord(3, nil)}))
	require.NoError(t, producer.CommitTxn())
	tp.awaitEnd(3, 4)

	open := tp.transaction(tp.nextRecord(4, nil))
	tp.publish(1, 4)

	tp.requireBoundedReads(sarama.ReadCommitted, "1/0", "1/1", "2/0", "3/1", "4/0")
	tp.requireBoundedReads(sarama.ReadUncommitted, "1/0", "1/1", "2/0", "2/1", "2/2", "3/0", "3/1", "4/0", "4/1", "4/2")
	require.NoError(t, open.AbortTxn())
}

func TestEndIsExactBehindADeletedPrefix(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(5)
	require.NoError(t, tp.admin.DeleteRecords(tp.name, map[int32]int64{0: 3, 1: 5}))
	tp.requireBoundedReads(sarama.ReadUncommitted, "0/3", "0/4")

	// A commit before the log, and one beyond it.
	for _, offset := range []int64{1, 100} {
		tp.group = uniqueName()
		tp.commit(0, offset, "")
		tp.commit(1, offset, "")
		require.Equal(t, []string{"0/3", "0/4"}, tp.readSnapshot(tp.job(plain), 0))
		require.Equal(t, []string{"0/3", "0/4"}, tp.subscribe(tp.job(plain)).finish())
	}
}

func TestJobDoesNotPassDeletedRecordsWithResetInvalidOffsetsOff(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(10)
	tp.commit(0, 2, "")
	require.NoError(t, tp.admin.DeleteRecords(tp.name, map[int32]int64{0: 10}))
	config := tp.job(plain)
	config.OverwriteSaramaConfig.Consumer.Group.ResetInvalidOffsets = false

	_, err := firstError(t, tp.snapshot(config, millrace.SnapshotOptions{}))
	require.ErrorContains(t, err, "ResetInvalidOffsets")
	m := tp.subscribe(config)
	m.logs.await("Cannot tell whether the partition has ended")
	m.stop()
	require.Equal(t, []int64{2}, tp.commits())
}

func TestEndIsExactAcrossCompactedHoles(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0")
	writtenAt := time.Now().Add(-time.Minute)
	keyed := func(keys ...string) (records []*sarama.ProducerMessage) {
		for _, key := range keys {
			record := tp.nextRecord(0, []byte("value"))
			record.Key, record.Timestamp = sarama.StringEncoder(key), writtenAt
			records = append(records, record)
		}
		return records
	}
	tp.send(keyed("a", "b", "a")...) // Apache Kafka keeps this producer's last batch, empty
	tp.send(keyed("b", "c", "a", "a")...)
	tp.send(keyed("c")...)
	writtenAt = time.Now() // A record that is later by more than segment.ms begins a new segment.
	require.NoError(t, tp.transaction(keyed("d")...).AbortTxn())
	tp.awaitEnd(0, 10)

	want := []string{"0/3", "0/6", "0/7"}
	config := tp.config(setup{membership: groupless})
	config.OverwriteSaramaConfig.Consumer.IsolationLevel = sarama.ReadCommitted
	until(t, "the log is compacted", func() bool {
		if tp.fake != nil {
			tp.fake.Compact()
		}
		return len(tp.readSnapshot(config, 0)) == len(want)
	})
	tp.requireBoundedReads(sarama.ReadCommitted, want...)
}

func TestRouterEndsByItselfOnceAllThatWasThereIsAcked(t *testing.T) {
	eachModel(t, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		tp.publish(100, 0, 1, 2)
		sub, _ := newSubscriber(t, tp.job(s))
		var l ledger
		var nack sync.Once
		started := make(chan struct{})
		router := runRouter(t, func(router *message.Router) {
			router.AddConsumerHandler("job", tp.name, sub, func(msg *message.Message) (err error) {
				<-started
				if msg.UUID == "1/99" {
					nack.Do(func() { err = errUndecodable })
				}
				if err == nil {
					l.record(msg)
				}
				return err
			})
		})
		tp.publish(5)
		close(started)

		until(t, "the Router ends", router.IsClosed)
		require.True(t, sub.ReachedEnd())
		require.Equal(t, 300, l.count())
		require.Empty(t, l.repeated)
		if s.membership != groupless {
			require.Equal(t, []int64{100, 100, 100, 0}, tp.commits())
			require.Len(t, tp.subscribe(tp.job(s)).finish(), 20)
		}
	})
}

func TestJobWaitsForThePartitionsOfOtherMembersAndTakesThemOver(t *testing.T) {
	each(t, []setup{plain}, inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(3)
		config := tp.job(s)
		config.DrainTimeout = -1
		stuck, job := tp.subscribe(config), tp.subscribe(config)
		tp.awaitMembers(2)
		until(t, "each has one partition", func() bool { return len(stuck.Stats()) == 1 && len(job.Stats()) == 1 })
		for range 3 {
			job.next().Ack()
		}
		select {
		case <-job.messages:
			t.Fatal("the job went on, or ended, while the other member's partition was unfinished")
		case <-time.After(3 * quiet):
		}

		stuck.stop()
		require.False(t, stuck.ReachedEnd())
		require.Len(t, job.finish(), 3)
		require.True(t, job.ReachedEnd())
		require.Equal(t, []int64{3, 3}, tp.commits())
	})
}

func TestMembersOfAJobEndTogether(t *testing.T) {
	each(t, andDirect(models), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 2) // one member gets none
		tp.publish(200)
		var l ledger
		var members []*member
		for range 3 {
			members = append(members, tp.subscribe(tp.job(s)))
		}
		for _, m := range members {
			m.handle(l.work)
		}
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			for _, m := range members {
				m.handlers.Wait()
			}
		}()
		await(t, "every member ends", ended)
		require.Equal(t, 400, l.count())
		l.requireEachOnceInOrder(tp)
	})
}

func TestJobThatEndsFirstDoesNotCloseASharedPublisher(t *testing.T) {
	t.Parallel()
	long := newTopic(t, 1)
	short, output := long.missingTopic(), long.missingTopic()
	short.create(1)
	output.create(1)
	long.publish(4)
	sub, _ := newSubscriber(t, long.job(setup{membership: groupless}))
	pub := output.publisher()
	forward := func(msg *message.Message) ([]*message.Message, error) {
		time.Sleep(quiet) // The work is slow, so the short job ends first.
		return []*message.Message{msg.Copy()}, nil
	}
	router := runRouter(t, func(router *message.Router) {
		router.AddHandler("long", long.name, sub, output.name, pub, forward)
		router.AddHandler("short", short.name, sub, output.name, pub, forward)
	})
	until(t, "the Router ends", router.IsClosed)
	require.Len(t, output.written(), 4)
}

func TestJobsOfOneSubscriberCanBeReadOneAfterAnother(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	first := tp.subscribe(tp.job(setup{membership: groupless}))
	messages, err := first.Subscribe(context.Background(), tp.name)
	require.NoError(t, err)
	second := &member{t: t, messages: messages}
	require.Equal(t, []string{"0/0", "0/1", "0/0", "0/1"}, slices.Concat(first.finish(), second.finish()))
}
