package tests

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

func (tp *topic) snapshot(config millrace.SubscriberConfig, options millrace.SnapshotOptions) *millrace.Snapshot {
	tp.t.Helper()
	sub, _ := newSubscriber(tp.t, config)
	snapshot, err := sub.Snapshot(context.Background(), tp.name, options)
	require.NoError(tp.t, err)
	return snapshot
}

func readToEnd(t testing.TB, snapshot *millrace.Snapshot) []string {
	t.Helper()
	uuids := []string{}
	for msg, err := range snapshot.Messages() {
		require.NoError(t, err)
		uuids = append(uuids, msg.UUID)
	}
	return uuids
}

// readSnapshot is a job that ends before its commit.
func (tp *topic) readSnapshot(config millrace.SubscriberConfig, limit int) []string {
	tp.t.Helper()
	snapshot := tp.snapshot(config, millrace.SnapshotOptions{Limit: limit})
	defer func() { require.NoError(tp.t, snapshot.Close()) }()
	return readToEnd(tp.t, snapshot)
}

// firstError returns how many messages came before it.
func firstError(t testing.TB, snapshot *millrace.Snapshot) (n int, err error) {
	t.Helper()
	for _, err := range snapshot.Messages() {
		if err != nil {
			return n, err
		}
		n++
	}
	t.Fatal("the snapshot ended without an error")
	return n, nil
}

func TestSnapshotReadsWhatIsThereAndNothingLater(t *testing.T) {
	each(t, []setup{plain}, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 8)
		tp.publishSized(500, 1000, 0, 1, 2, 3, 4, 5, 6)
		snapshot := tp.snapshot(tp.fromNewest(s), millrace.SnapshotOptions{})
		tp.send(&sarama.ProducerMessage{Topic: tp.name, Partition: 0}, &sarama.ProducerMessage{Topic: tp.name, Partition: 7})

		var l ledger
		for msg, err := range snapshot.Messages() {
			require.NoError(t, err)
			l.record(msg)
		}
		l.requireEachOnceInOrder(tp)
		require.Empty(t, readToEnd(t, snapshot))
		if s.membership == groupless {
			require.ErrorContains(t, snapshot.Commit(t.Context()), "ConsumerGroup")
			return
		}
		require.Equal(t, slices.Repeat([]int64{-1}, 8), tp.commits())
		require.NoError(t, snapshot.Commit(t.Context()))
		require.Equal(t, []int64{500, 500, 500, 500, 500, 500, 500, 0}, tp.commits())
	})
}

// A topic's only partition is read without packing its records.
func TestSnapshotInterceptsEachRecordOnce(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int{1, 3} {
		tp := newTopic(t, partitions)
		for range 3 {
			tp.publish(100)
		}
		config := tight(tp.config(plain))
		var interceptor countingInterceptor
		config.OverwriteSaramaConfig.Consumer.Interceptors = []sarama.ConsumerInterceptor{&interceptor}
		require.Len(t, tp.readSnapshot(config, 0), tp.total())
		require.Equal(t, tp.total(), int(interceptor.calls.Load()), "%d partitions", partitions)
	}
}

// It needs no fetch, and so no wait.
func TestSnapshotOfAnEmptyTopicEndsAtOnce(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 8)
	config := tp.config(plain)
	wire := tap(&config)
	require.Empty(t, tp.readSnapshot(config, 0))
	require.Zero(t, wire.count(kmsg.Fetch, kmsg.JoinGroup))
	require.Zero(t, wire.sockets())
}

func TestJobThatEndsBeforeItsCommitReadsTheSameRecordsAgain(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 4)
	tp.publish(100)
	for _, limit := range []int{0, 150} {
		first := tp.readSnapshot(tp.config(plain), limit)
		require.Len(t, first, cmp.Or(limit, 400))
		require.Equal(t, first, tp.readSnapshot(tp.config(plain), limit))
	}
}

func TestRunsWithALimitReadEachRecordOnceBetweenThem(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 4)
	tp.publish(100)
	var l ledger
	for _, want := range []int{250, 150, 0} {
		snapshot := tp.snapshot(tp.config(plain), millrace.SnapshotOptions{Limit: 250})
		n := 0
		for msg, err := range snapshot.Messages() {
			require.NoError(t, err)
			l.record(msg)
			n++
		}
		require.Equal(t, want, n)
		require.NoError(t, snapshot.Commit(t.Context()))
	}
	l.requireEachOnceInOrder(tp)
}

func TestLimitTakesTheOldestRecordsOfAnyPartition(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	now := time.Now()
	tp.publishAt(now.Add(-3*time.Minute), now.Add(-2*time.Minute), now.Add(-time.Minute))
	require.Equal(t, []string{"0/0", "1/0", "0/1", "1/1"}, tp.readSnapshot(tp.config(plain), 4))
}

func TestCommitCoversJustWhatWasYielded(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(10)
	snapshot := tp.snapshot(tp.config(plain), millrace.SnapshotOptions{})
	for msg, err := range snapshot.Messages() {
		require.NoError(t, err)
		if msg.UUID == "0/2" {
			break
		}
	}
	require.NoError(t, snapshot.Commit(t.Context()))
	require.Equal(t, []int64{3}, tp.commits())

	require.Equal(t, "0/3", readToEnd(t, snapshot)[0])
	require.NoError(t, snapshot.Close())
	require.ErrorContains(t, snapshot.Commit(t.Context()), "snapshot closed")
	require.Equal(t, []int64{3}, tp.commits())
}

func TestSnapshotAndMembersExcludeEachOther(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	config := tp.config(plain)
	config.DrainTimeout = -1
	snapshot := tp.snapshot(config, millrace.SnapshotOptions{})
	readToEnd(t, snapshot)

	m := tp.subscribe(config)
	m.next()
	_, err := m.Snapshot(t.Context(), tp.name, millrace.SnapshotOptions{})
	require.ErrorContains(t, err, "the group has members")
	require.ErrorContains(t, snapshot.Commit(t.Context()), "the group has members")

	m.stop()
	require.Equal(t, []int64{0}, tp.commits())
	allow := tp.deny(sarama.AclResourceGroup)
	require.ErrorIs(t, snapshot.Commit(t.Context()), sarama.ErrGroupAuthorizationFailed)
	allow()
	require.NoError(t, snapshot.Commit(t.Context()))
	require.Equal(t, []int64{2}, tp.commits())
}

func TestSnapshotThatGetsNoAnswerFailsAndCanGoOn(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(5)
	config := tp.config(plain)
	wire := tap(&config)
	wire.setBroken(kmsg.Fetch, true)
	snapshot := tp.snapshot(config, millrace.SnapshotOptions{Timeout: 3 * time.Second})

	n, err := firstError(t, snapshot)
	require.Zero(t, n)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, errWire)
	wire.setBroken(kmsg.Fetch, false)
	require.Len(t, readToEnd(t, snapshot), 5)
}

func TestSnapshotThatIsCutShortSaysSo(t *testing.T) {
	t.Parallel()
	for want, cut := range map[string]func(*millrace.Subscriber, *millrace.Snapshot, context.CancelFunc){
		"context canceled":  func(_ *millrace.Subscriber, _ *millrace.Snapshot, cancel context.CancelFunc) { cancel() },
		"subscriber closed": func(sub *millrace.Subscriber, _ *millrace.Snapshot, _ context.CancelFunc) { _ = sub.Close() },
		"snapshot closed":   func(_ *millrace.Subscriber, s *millrace.Snapshot, _ context.CancelFunc) { _ = s.Close() },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			tp.publish(5)
			config := tp.config(plain)
			wire := tap(&config)
			wire.unanswered = func(key kmsg.Key, _ int) bool { return key == kmsg.Fetch }
			sub, _ := newSubscriber(t, config)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			snapshot, err := sub.Snapshot(ctx, tp.name, millrace.SnapshotOptions{Timeout: time.Hour})
			require.NoError(t, err)

			time.AfterFunc(quiet, func() { cut(sub, snapshot, cancel) })
			_, err = firstError(t, snapshot)
			require.ErrorContains(t, err, want)
			require.NoError(t, snapshot.Close())
			require.Zero(t, wire.sockets())
		})
	}
}

func TestSnapshotStopsAtARecordThatCannotBeUnmarshalled(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(4)
	config := tp.config(plain)
	config.Unmarshaler = rejecting("0/2")
	snapshot := tp.snapshot(config, millrace.SnapshotOptions{})
	n, err := firstError(t, snapshot)
	require.Equal(t, 2, n)
	require.ErrorContains(t, err, "partition 0, offset 2: undecodable")
	require.NoError(t, snapshot.Commit(t.Context()))

	config.OnUnmarshalError = func(context.Context, *sarama.ConsumerMessage, error) error { return nil }
	require.Equal(t, []string{"0/3"}, tp.readSnapshot(config, 1))
}

func TestBoundedReadRefusesBadInput(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	config := tp.config(plain)
	config.StopAtEnd = true
	config.OverwriteSaramaConfig.Metadata.AllowAutoTopicCreation = true
	sub, _ := newSubscriber(t, config)
	for want, options := range map[string]millrace.SnapshotOptions{"does not exist": {}, "Limit": {Limit: -1}, "Timeout": {Timeout: -1}} {
		_, err := sub.Snapshot(t.Context(), tp.name, options)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, tp.name)
	}
	_, err := sub.Subscribe(t.Context(), tp.name)
	require.ErrorIs(t, err, sarama.ErrUnknownTopicOrPartition)
}

func TestSnapshotMergesManyPartitionsAndFetchesThemTogether(t *testing.T) {
	t.Parallel()
	const partitions, rounds = 48, 12
	tp := newTopic(t, partitions)
	began, dice := time.Now().Add(-time.Hour), rand.New(rand.NewPCG(1, 2))
	var want []*sarama.ProducerMessage
	for round := range rounds {
		var records []*sarama.ProducerMessage
		for partition := range int32(partitions) {
			record := tp.nextRecord(partition, make([]byte, 600))
			record.Timestamp = began.Add(time.Duration(10*round+dice.IntN(10)) * time.Millisecond)
			records = append(records, record)
		}
		tp.send(records...)
		want = append(want, records...)
	}
	slices.SortFunc(want, func(a, b *sarama.ProducerMessage) int {
		return cmp.Or(a.Timestamp.Compare(b.Timestamp), cmp.Compare(a.Partition, b.Partition))
	})
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.Fetch.Default = 1000
	wire := tap(&config)
	release := wire.hold(kmsg.Fetch)
	snapshot := tp.snapshot(config, millrace.SnapshotOptions{})
	time.AfterFunc(quiet, release)

	got := readToEnd(t, snapshot)
	require.Len(t, got, len(want))
	for i, record := range want {
		require.Equal(t, id{record.Partition, int(record.Offset)}.String(), got[i])
	}
	require.Less(t, wire.count(kmsg.Fetch), partitions*(rounds-1)+partitions/2, "most first fetches share a request")
}

// A broker returns only the first batch of a response whole.
func TestSnapshotReadsBatchesThatAreLargerThanItsFetches(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 16)
	for range 2 {
		tp.publishSized(1, 100_000)
		tp.publish(3)
	}
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.Fetch.Default = 1000
	var l ledger
	for msg, err := range tp.snapshot(config, millrace.SnapshotOptions{}).Messages() {
		require.NoError(t, err)
		l.record(msg)
	}
	l.requireEachOnceInOrder(tp)
}
