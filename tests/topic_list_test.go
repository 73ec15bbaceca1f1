package tests

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// listAndPattern runs test in turn with a list of the topics and with the family's pattern. Each has a group of its own.
func (f *family) listAndPattern(config millrace.SubscriberConfig, topics []*topic, test func(m *member, topics string)) {
	f.t.Helper()
	for _, names := range []string{listOf(topics...), f.pattern()} {
		if config.ConsumerGroup != "" {
			config.ConsumerGroup = uniqueName()
		}
		m := f.start(config)
		test(m, names)
		m.stop()
	}
}

func TestListAndPatternDeliverEachOfTheirTopicsAndNoOther(t *testing.T) {
	each(t, everyModel, anyMembership, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(2)
		other := f.missingTopic()
		other.create(1)
		publishToEach(20, orders, refunds, other)
		f.listAndPattern(f.config(s), []*topic{orders, refunds}, func(m *member, topics string) {
			var l ledgers
			m.read(topics).handle(l.ack)
			for _, tp := range []*topic{orders, refunds} {
				l.of(tp.name).requireEachOnce(tp)
				if s.model != millrace.Unordered {
					l.requireEachOnceInOrder(tp)
				}
			}
			require.Len(t, m.Stats(), 4)
			require.Zero(t, l.of(other.name).count())
		})
	})
}

func TestListIgnoresSpacesRepeatsAndEmptyElements(t *testing.T) {
	each(t, models[1:2], withAndWithout, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		var l ledgers
		m := f.start(f.config(s)).read(fmt.Sprintf(" %s, %s ,,%[1]s,", orders.name, refunds.name)).handle(l.ack)
		l.requireFlowing(orders, refunds)
		require.Len(t, m.Stats(), 2)
		require.Empty(t, m.logs.matching(sharedTopicError))
	})
}

func TestBadListOrPatternIsAnErrorFromSubscribe(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	config := f.config(inBatches)
	w := tap(&config)
	m := f.start(config)
	for topics, want := range map[string]string{
		"^orders(":         "missing closing )",
		"^orders(?!test)":  "unsupported Perl syntax",
		"orders,re;funds":  "re;funds",
		"orders,^refunds":  "^refunds",
		"^orders,^refunds": "(orders|refunds)",
		"orders.*":         "orders.*",
		", ,":              "cannot subscribe",
	} {
		_, err := m.Subscribe(t.Context(), topics)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, m.ConsumeBatches(t.Context(), topics, func(context.Context, []*message.Message) error { return nil }), want)
	}
	require.Zero(t, w.dialled())
	require.ErrorContains(t, m.Ready(), "no subscription")
}

func TestSubscribeInitializeCreatesEachTopicOfAListAndNoneForAPattern(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.missing("orders"), f.missing("refunds")
	config := f.config(plain)
	config.InitializeTopicDetails = &sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: -1}
	config.WaitForTopicCreationTimeout = patience
	m := f.start(config)
	require.NoError(t, m.SubscribeInitialize("^"+orders.name))
	require.False(t, orders.exists())

	require.NoError(t, m.SubscribeInitialize(listOf(orders, refunds)))
	orders.requireEnds(millrace.PartitionOffset{0: 0, 1: 0})
	refunds.requireEnds(millrace.PartitionOffset{0: 0, 1: 0})
}

func TestSnapshotAndPartitionOffsetTakeOneTopic(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(1)
	f.listAndPattern(f.config(plain), []*topic{orders, refunds}, func(m *member, topics string) {
		_, err := m.Snapshot(t.Context(), topics, millrace.SnapshotOptions{})
		require.ErrorContains(t, err, f.group)
		_, err = m.PartitionOffset(topics)
		require.ErrorContains(t, err, f.group)
	})
}

func TestMostInFlightHoldsForAListAsAWhole(t *testing.T) {
	each(t, everyModel, withAndWithout, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(2)
		publishToEach(10, orders, refunds)
		config := f.config(s)
		config.DrainTimeout = -1
		want := 1
		switch s.model {
		case millrace.PartitionConcurrent:
			want = 4
		case millrace.KeyConcurrent, millrace.Unordered:
			config.MaxInFlight, want = 3, 3
		case millrace.Batch:
			config.BatchConsumerConfig.MaxBatchSize, config.BatchConsumerConfig.MaxWaitTime = 5, time.Hour
			want = map[bool]int{false: 5, true: 4 * 5}[s.perPartition]
		default:
		}

		m := f.start(config).read(listOf(orders, refunds))
		ackAll(m.takeExactly(want)...)
		m.takeExactly(want)
	})
}

func TestMaxBufferedBytesHoldsForAListAsAWhole(t *testing.T) {
	each(t, models[1:2], withAndWithout, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(2)
		config := f.config(s)
		config.MaxBufferedBytes = 40_000
		m := f.start(config).read(listOf(orders, refunds))
		m.awaitClaims(4)
		publishToEach(300, orders, refunds)
		m.keep(4)
		m.expectNothing()

		buffered := 0
		for _, stats := range m.Stats() {
			buffered += stats.BufferedBytes
		}
		require.Positive(t, buffered)
		require.LessOrEqual(t, buffered, config.MaxBufferedBytes)
	})
}

// batchCall is a call of a batch handler, which waits for its result.
type batchCall struct {
	ctx    context.Context
	msgs   []*message.Message
	result chan<- error
}

// batchCalls runs a batch handler on a Router, and hands its calls to the test.
func (f *family) batchCalls(config millrace.SubscriberConfig, size int, topics string) <-chan batchCall {
	f.t.Helper()
	config.BatchConsumerConfig.MaxBatchSize, config.BatchConsumerConfig.MaxWaitTime, config.DrainTimeout = size, time.Hour, quiet
	m, calls := f.start(config), make(chan batchCall, 10)
	runRouter(f.t, func(router *message.Router) {
		millrace.AddBatchHandler(router, "load", topics, m.Subscriber, func(ctx context.Context, msgs []*message.Message) error {
			result := make(chan error, 1)
			calls <- batchCall{ctx, msgs, result}
			select {
			case err := <-result:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	return calls
}

func TestFailureInAMixedBatchRepeatsOnlyItsOwnTopicsPartition(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(1)
	publishToEach(2, orders, refunds)
	calls := f.batchCalls(f.config(inBatches), 4, f.pattern())
	first := await(t, "a batch arrives", calls)
	require.ElementsMatch(t, []string{"orders 0/0", "orders 0/1", "refunds 0/0", "refunds 0/1"}, labels(first.msgs...))
	first.result <- millrace.BatchError{0: errDeclined}

	failed, passed := orders, refunds
	if topicOf(first.msgs[0]) == refunds.name {
		failed, passed = refunds, orders
	}
	passed.awaitCommits(2)
	require.Equal(t, []int64{0}, failed.commits())
	passed.publish(2)
	await(t, "the next batch arrives", calls).result <- nil
	failed.awaitCommits(2)
	passed.awaitCommits(4)
}

func TestPerPartitionKeepsTheSamePartitionOfTwoTopicsApart(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(1)
	publishToEach(2, orders, refunds)
	calls := f.batchCalls(f.config(setup{model: millrace.Batch, perPartition: true, membership: eager}), 2, listOf(orders, refunds))
	first, second := await(t, "a batch arrives", calls), await(t, "another runs beside it", calls)
	require.ElementsMatch(t,
		[][]string{{"orders 0/0", "orders 0/1"}, {"refunds 0/0", "refunds 0/1"}}, [][]string{labels(first.msgs...), labels(second.msgs...)})

	first.result <- errDeclined
	second.result <- nil
	require.Equal(t, labels(first.msgs...), labels(await(t, "the failed batch comes again", calls).msgs...))
}

func TestCheckpointOfAMixedBatchsLastMessageCoversBothTopics(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(1)
	orders.publish(1)
	refunds.publish(3)
	call := await(t, "a batch arrives", f.batchCalls(manual(f.config(inBatches)), 4, listOf(orders, refunds)))
	require.NoError(t, millrace.Checkpoint(call.ctx, call.msgs[3]))
	require.Equal(t, [][]int64{{1}, {3}}, [][]int64{orders.commits(), refunds.commits()})
	call.result <- nil
}

func TestCheckpointCoversItsMessagesOrItsSubscriptionAndNoMore(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(1)
	audit := f.add("audit", 1)
	commits := func() []int64 { return []int64{orders.commits()[0], refunds.commits()[0], audit.commits()[0]} }
	m := f.start(manual(f.config(plain)))
	list, other := m.read(listOf(orders, refunds)), m.read(audit.name)
	// The second message of each proves that the ack of the first has counted.
	audit.publish(2)
	other.ackSome(1)
	other.keep(1)
	refunds.publish(2)
	list.ackSome(1)
	list.keep(1)
	orders.publish(1)
	order := list.keep(1)[0]

	require.NoError(t, millrace.Checkpoint(order.Context(), order))
	require.Equal(t, []int64{1, -1, -1}, commits())
	require.NoError(t, millrace.Checkpoint(order.Context()))
	require.Equal(t, []int64{1, 1, -1}, commits())
}

func TestOnIdleIsGivenEachRealTopic(t *testing.T) {
	each(t, eachKind, []membership{eager}, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		var seen sync.Map
		config := f.config(s)
		config.IdleInterval = 20 * time.Millisecond
		config.OnIdle = func(_ context.Context, topic string, _ int32) {
			assert.Contains(t, topicNames(orders, refunds), topic)
			seen.Store(topic, true)
		}
		f.start(config).read(f.pattern())
		for _, tp := range []*topic{orders, refunds} {
			until(t, "there is an idle call for "+tp.name, func() bool {
				_, called := seen.Load(tp.name)
				return called
			})
		}
	})
}

func TestStatsAndTotalsAreByRealTopic(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(1)
	orders.publish(2)
	refunds.publish(3)
	f.listAndPattern(f.config(plain), []*topic{refunds, orders}, func(m *member, topics string) {
		var nacked atomic.Bool
		m.read(topics).handle(func(msg *message.Message) {
			if topicOf(msg) == refunds.name && !nacked.Swap(true) {
				msg.Nack()
			}
			msg.Ack()
		})
		var stats []millrace.PartitionStats
		until(t, "all is committed", func() bool {
			stats = m.Stats()
			return len(stats) == 2 && stats[0].Committed+stats[1].Committed == 5
		})
		group := stats[0].Group
		require.Equal(t, []millrace.PartitionStats{
			{Group: group, Topic: orders.name, Committed: 2, Acked: 2},
			{Group: group, Topic: refunds.name, Committed: 3, Acked: 3, Nacked: 1},
		}, stats)
		m.stop()
		require.Equal(t, []millrace.TopicTotals{
			{Group: group, Topic: orders.name, Acked: 2, Rebalances: 1},
			{Group: group, Topic: refunds.name, Acked: 3, Nacked: 1, Rebalances: 1},
		}, m.Totals())
	})
}

func TestJobOnSeveralTopicsEndsWhenAllOfThemHave(t *testing.T) {
	each(t, models, withAndWithout, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(2)
		empty := f.add("empty", 1)
		orders.publish(1)
		refunds.publish(20)
		f.listAndPattern(orders.job(s), []*topic{orders, refunds, empty}, func(m *member, topics string) {
			want, job := orders.total()+refunds.total(), m.read(topics)
			publishToEach(1, orders, refunds) // after the job's end
			require.Len(t, job.finish(), want)
			require.True(t, m.ReachedEnd())
		})
	})
}

func TestJobNeedsEveryTopicOfItsListAndOneForItsPattern(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.add("orders", 1), f.missing("refunds")
	m := f.start(orders.job(plain))
	_, err := m.Subscribe(t.Context(), listOf(orders, refunds))
	require.ErrorIs(t, err, sarama.ErrUnknownTopicOrPartition)
	_, err = m.Subscribe(t.Context(), "^"+refunds.name)
	require.ErrorContains(t, err, refunds.name)
	require.False(t, m.ReachedEnd())
}

// It stops with a backlog, so TestMain would find a tracer's goroutine left holding a record.
func TestTracerSeesTheRecordsOfEveryTopic(t *testing.T) {
	each(t, models[1:2], anyMembership, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		audit := f.add("audit", 1)
		config := f.config(s)
		config.Tracer, config.MaxBufferedBytes = stampingTracer{}, 5000
		var l ledgers
		traced := func(msg *message.Message) {
			assert.Equal(t, "yes", msg.Metadata.Get("traced"))
			l.work(msg)
		}
		m := f.start(config)
		m.read(listOf(orders, refunds)).handle(traced)
		other := m.serve(traced, audit)[0]
		l.requireFlowing(orders, refunds, audit)
		audit.publish(300)
		other.end()
		l.requireFlowing(orders, refunds)
		publishToEach(300, orders, refunds)
	})
}
