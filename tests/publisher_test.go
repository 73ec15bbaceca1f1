package tests

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

func (tp *topic) publisher() *millrace.Publisher {
	tp.t.Helper()
	pub, _ := tp.publisherWith(nil)
	return pub
}

func (tp *topic) publisherWith(change func(*millrace.PublisherConfig)) (*millrace.Publisher, *logs) {
	tp.t.Helper()
	config := millrace.PublisherConfig{Brokers: tp.brokers, OverwriteSaramaConfig: millrace.DefaultSaramaSyncPublisherConfig()}
	config.OverwriteSaramaConfig.Metadata.AllowAutoTopicCreation = false
	config.OverwriteSaramaConfig.Metadata.Retry.Backoff = 100 * time.Millisecond
	if change != nil {
		change(&config)
	}
	logs := newLogs(tp.t)
	pub, err := millrace.NewPublisher(config, logger{logs: logs})
	require.NoError(tp.t, err)
	tp.t.Cleanup(func() { require.NoError(tp.t, pub.Close()) })
	return pub, logs
}

// numbered returns messages whose UUIDs count from 0, and which take turns among some keys, if any.
func numbered(n, size, keys int) []*message.Message {
	msgs, payload := make([]*message.Message, n), make([]byte, size)
	for i := range msgs {
		msgs[i] = message.NewMessage(strconv.Itoa(i), payload)
		if keys > 0 {
			millrace.SetKey(msgs[i], []byte(strconv.Itoa(i%keys)))
		}
	}
	return msgs
}

// written returns all that the topic holds.
func (tp *topic) written() []*message.Message {
	tp.t.Helper()
	return tp.Messages(tp.name)
}

// requireKeysInOrder is for messages from numbered.
func requireKeysInOrder(t testing.TB, msgs []*message.Message) {
	t.Helper()
	last := map[string]int{}
	for _, msg := range msgs {
		key, _ := millrace.MessageKeyFromCtx(msg.Context())
		n, _ := strconv.Atoi(msg.UUID)
		if before, ok := last[string(key)]; ok && n <= before {
			t.Fatalf("key %s: message %d is behind %d", key, n, before)
		}
		last[string(key)] = n
	}
}

// failures returns the UUIDs that a *PublishError names.
func failures(t testing.TB, err error) (uuids []string) {
	t.Helper()
	publishErr, ok := errors.AsType[*millrace.PublishError](err)
	require.True(t, ok, "%v", err)
	for _, d := range publishErr.Failed {
		require.Error(t, d.Err)
		uuids = append(uuids, d.Message.UUID)
	}
	return uuids
}

func (tp *topic) requireEnds(want millrace.PartitionOffset) {
	tp.t.Helper()
	sub, _ := newSubscriber(tp.t, tp.config(plain))
	ends, err := sub.PartitionOffset(tp.name)
	require.NoError(tp.t, err)
	require.Equal(tp.t, want, ends)
}

func TestPublishSendsACallTogetherAndInOrderPerKey(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 8)
	var wire *wire
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) { wire = tapSarama(c.OverwriteSaramaConfig) })
	require.NoError(t, pub.Publish(tp.name, numbered(5000, 100, 50)...))

	written := tp.written()
	require.Len(t, written, 5000)
	requireKeysInOrder(t, written)
	require.Less(t, wire.count(kmsg.Produce), 2500)
}

func TestOneKeyIsWrittenInOrderAndOnceWhileTheBrokerTimesOut(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	var wire *wire
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) {
		c.OverwriteSaramaConfig.Net.ReadTimeout = 2 * time.Second
		c.OverwriteSaramaConfig.Producer.MaxMessageBytes = 50_000
		wire = tapSarama(c.OverwriteSaramaConfig)
		wire.unanswered = func(key kmsg.Key, n int) bool { return key == kmsg.Produce && slices.Contains([]int{2, 3, 12, 25}, n) }
	})
	msgs := numbered(10_000, 100, 1)
	require.NoError(t, pub.Publish(tp.name, msgs...))
	require.Greater(t, wire.count(kmsg.Produce), 25)
	require.Equal(t, uuids(msgs), uuids(tp.written()))
}

func TestPublishStopsAtAMessageThatCannotBeSent(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	pub := tp.publisher()
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	before, after := message.NewMessageWithContext(cancelled, "before", nil), message.NewMessage("after", nil)
	reserved := message.NewMessage("reserved", nil)
	reserved.Metadata.Set(millrace.UUIDHeaderKey, "x")

	err := pub.Publish(tp.name, before, reserved, after)
	require.Equal(t, []string{"reserved", "after"}, failures(t, err))
	require.ErrorContains(t, err, `message "reserved" and 1 more: cannot marshal`)
	require.ErrorIs(t, err, sarama.ErrMessageNotSubmitted)

	err = pub.Publish(tp.name, before, message.NewMessage("huge", make([]byte, 2<<20)), after)
	require.Equal(t, []string{"huge", "after"}, failures(t, err))
	require.ErrorIs(t, err, millrace.ErrMessageTooLarge)

	require.ErrorContains(t, pub.Publish(tp.name, before, nil, after), "the message is nil")
	require.Equal(t, []string{"before", "before", "before"}, uuids(tp.written()))
}

func TestPublishContextEndsTheWait(t *testing.T) {
	t.Parallel()
	for name, tracer := range map[string]millrace.SaramaTracer{"plain": nil, "traced": millrace.NewOTELSaramaTracer()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			ctx, cancel := context.WithCancel(context.Background())
			var wire *wire
			pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) {
				c.Tracer = tracer
				c.OverwriteSaramaConfig.Net.ReadTimeout = time.Hour
				wire = tapSarama(c.OverwriteSaramaConfig)
				wire.unanswered = func(key kmsg.Key, n int) bool {
					if key == kmsg.Produce {
						cancel()
					}
					return key == kmsg.Produce && n == 1
				}
			})

			err := pub.PublishContext(ctx, tp.name, numbered(3, 1, 0)...)
			require.ErrorIs(t, err, context.Canceled)
			require.Equal(t, []string{"0", "1", "2"}, failures(t, err))
			require.ErrorIs(t, pub.PublishContext(ctx, tp.name, message.NewMessage("late", nil)), context.Canceled)

			wire.setDown(true) // so that Close need not wait for the answer
			wire.setDown(false)
			require.NoError(t, pub.Close())
			require.NotContains(t, uuids(tp.written()), "late")
		})
	}
}

func TestLargePublishFailsInBoundedTimeWhileTheBrokersAreGone(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	var wire *wire
	pub, logs := tp.publisherWith(func(c *millrace.PublisherConfig) { wire = tapSarama(c.OverwriteSaramaConfig) })
	require.NoError(t, pub.Publish(tp.name, numbered(100, 1, 0)...))

	wire.setDown(true)
	result := make(chan error, 1)
	go func() { result <- pub.Publish(tp.name, numbered(10_000, 100, 0)...) }()
	err := await(t, "Publish returns", result)
	require.Len(t, failures(t, err), 10_000)
	require.ErrorContains(t, err, tp.brokers[0])
	logs.await("Cannot find a partition's leader")

	wire.setDown(false)
	until(t, "it heals", func() bool { return pub.Publish(tp.name, numbered(100, 1, 0)...) == nil })
}

func TestSetKeyWorksWithAnyMarshalerAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) {
		c.Marshaler = millrace.NewWithPartitioningMarshaler(func(string, *message.Message) (string, error) { return "the marshaler's", nil })
	})
	keys := [][]byte{{0xff, 0, '\n'}, {}, nil}
	for _, key := range keys {
		msg := &message.Message{UUID: "id"}
		millrace.SetKey(msg, []byte("replaced"))
		millrace.SetKey(msg, key)
		msg.Metadata.Set("kept", "yes")
		require.NoError(t, pub.Publish(tp.name, msg, msg.Copy()))
	}

	keys[2] = []byte("the marshaler's")
	written := tp.written()
	require.Len(t, written, 6)
	for i, msg := range written {
		key, _ := millrace.MessageKeyFromCtx(msg.Context())
		require.Equal(t, keys[i/2], key)
		require.Equal(t, message.Metadata{"kept": "yes"}, msg.Metadata)
	}
}

// sarama would refuse the topic for 10 s after three failures.
func TestPublishWorksAsSoonAsAMissingTopicExists(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	pub := tp.publisher()
	for range 4 {
		err := pub.Publish(tp.name, numbered(1, 1, 0)...)
		require.ErrorIs(t, err, sarama.ErrUnknownTopicOrPartition)
		require.ErrorContains(t, err, tp.name)
	}
	tp.create(1)
	require.NoError(t, pub.Publish(tp.name, numbered(1, 1, 0)...))
}

func TestPublishBesideCloseIsWrittenOrFails(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	pub := tp.publisher()

	var written atomic.Int64
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			for range 10_000 {
				if err := pub.PublishContext(t.Context(), tp.name, numbered(2, 1, 0)...); err != nil {
					assert.ErrorContains(t, err, "publisher closed")
					return
				}
				written.Add(2)
			}
		})
	}
	until(t, "some are written", func() bool { return written.Load() > 50 })
	for range 3 {
		callers.Go(func() { assert.NoError(t, pub.Close()) })
	}
	callers.Wait()
	tp.requireEnds(millrace.PartitionOffset{0: written.Load()})
	_, err := pub.NewBatch(t.Context(), tp.name)
	require.ErrorContains(t, err, "publisher closed")
}

func TestPublishAllFlushesAndReportsEachDeliveryInOrder(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 4)
	msgs := numbered(1050, 100, 7)
	var deliveries []millrace.Delivery
	err := tp.publisher().PublishAll(t.Context(), tp.name, func(yield func(*message.Message) bool) {
		for i, msg := range msgs {
			assert.Len(t, deliveries, i/100*100)
			if !yield(msg) {
				return
			}
		}
	}, millrace.PublishAllOptions{FlushEvery: 100, OnDelivery: func(d millrace.Delivery) { deliveries = append(deliveries, d) }})
	require.NoError(t, err)

	written := tp.written()
	require.Len(t, written, len(msgs))
	requireKeysInOrder(t, written)
	for _, msg := range written {
		n, _ := strconv.Atoi(msg.UUID)
		record, _ := millrace.MessageRecordFromCtx(msg.Context())
		require.Equal(t, millrace.Delivery{Message: msgs[n], Partition: record.Partition, Offset: record.Offset}, deliveries[n])
	}
}

func TestPublishAllHoldsABoundedPartOfTheSequence(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	const size = 10_000
	held, mostHeld, delivered := 0, 0, 0
	err := tp.publisher().PublishAll(t.Context(), tp.name, func(yield func(*message.Message) bool) {
		for _, msg := range numbered(3000, size, 0) {
			held++
			mostHeld = max(mostHeld, held)
			yield(msg)
		}
	}, millrace.PublishAllOptions{OnDelivery: func(millrace.Delivery) { held, delivered = held-1, delivered+1 }})
	require.NoError(t, err)
	require.Equal(t, 3000, delivered)
	require.Less(t, mostHeld*size, 9<<20)
}

func TestPublishAllTakesNoMoreAfterAFailureOrACancel(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	pub := tp.publisher()
	msgs := numbered(100, 1, 0)
	msgs[25].Payload = make([]byte, 2<<20)
	reported := 0
	options := millrace.PublishAllOptions{FlushEvery: 10, OnDelivery: func(millrace.Delivery) { reported++ }}
	err := pub.PublishAll(t.Context(), tp.name, slices.Values(msgs), options)
	require.Equal(t, uuids(msgs[25:30]), failures(t, err))
	require.Equal(t, 30, reported)
	require.Equal(t, uuids(msgs[:25]), uuids(tp.written()))

	ctx, cancel := context.WithCancel(t.Context())
	options.OnDelivery = func(millrace.Delivery) { reported++; cancel() }
	require.ErrorIs(t, pub.PublishAll(ctx, tp.name, slices.Values(msgs), options), context.Canceled)
	require.Equal(t, 40, reported)

	require.ErrorContains(t, pub.PublishAll(t.Context(), tp.name, slices.Values(msgs), millrace.PublishAllOptions{FlushEvery: -1}), "FlushEvery")
	require.ErrorContains(t, pub.PublishAll(t.Context(), tp.name, nil, options), "nil")
}

func TestOwnMetricRegistryShowsEveryRequest(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	own := millrace.DefaultSaramaSyncPublisherConfig()
	pub, _ := tp.publisherWith(func(config *millrace.PublisherConfig) { config.OverwriteSaramaConfig = own })
	for i, msg := range numbered(70, 1, 0) {
		require.NoError(t, pub.Publish(tp.name, msg))
		if i == 0 || i == 69 {
			require.EqualValues(t, i+1, own.MetricRegistry.GetAll()["records-per-request"]["count"])
		}
	}
}
