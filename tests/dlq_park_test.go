package tests

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func TestFailureIsRetriedParkedAndReplayed(t *testing.T) {
	each(t, andDirect(everyModel, millrace.Batch), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(5)
		q, h, began := tp.queue(), declining("0/2", "1/4"), time.Now()
		q.serve(tp.config(s), h.handle)
		tp.awaitCommits(5, 5)

		entries, handler := q.awaitEntries(2), "charge"
		if s.direct {
			handler = "" // Only a Router's handlers have names.
		}
		require.ElementsMatch(t, []string{"0/2", "1/4"}, entryUUIDs(entries))
		for i, e := range entries {
			uuid := entryUUIDs(entries)[i]
			require.Equal(t, 3, h.callsOf(uuid))
			require.Equal(t, tp.name+"/"+uuid, fmt.Sprintf("%s/%d/%d", e.Record.Topic, e.Record.Partition, e.Record.Offset))
			require.WithinRange(t, e.FailedAt, began, time.Now())
			require.Equal(t, dlq.Entry{
				ID: dlq.ID(fmt.Sprint("0-", i)), State: dlq.Pending, Record: e.Record, Group: tp.group, Handler: handler,
				Error: "card declined", Attempts: 3, FailedAt: e.FailedAt, Replayable: true,
			}, e)
		}

		h.decline("1/4")
		require.Equal(t, dlq.Result{Matched: 2, Resolved: 1, Failed: 1}, tp.queue().process(everything, waiting))
		require.Equal(t, []int{4, 4}, []int{h.callsOf("0/2"), h.callsOf("1/4")}, "one attempt each")
		left := q.awaitEntries(1)[0]
		require.Equal(t, []any{dlq.Pending, 4, 1}, []any{left.State, left.Attempts, left.Replays})
		require.Len(t, q.letters.records(), 2, "no copy")
		require.Len(t, h.successes(), 9)
		require.Equal(t, []int64{5, 5}, tp.commits())
	})
}

func TestRecordComesBackByteForByte(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	odd := append(headers("twice", "1", "twice", "2", "empty", "", "\xff\x00", "\x00\xfe", "", "no name",
		"millrace-dlq-version", "1", "millrace-dlq-error", "of an earlier queue"), sarama.RecordHeader{Key: []byte("nil")})
	tp.send(
		&sarama.ProducerMessage{Topic: tp.name, Key: sarama.ByteEncoder("\x00k\xff"), Value: sarama.ByteEncoder("\xff\r\n\x00"), Headers: odd},
		&sarama.ProducerMessage{Topic: tp.name, Timestamp: time.Now().Add(-time.Hour)},
		&sarama.ProducerMessage{Topic: tp.name, Key: sarama.ByteEncoder{}, Value: sarama.ByteEncoder{}},
	)
	type content struct {
		key, value []byte
		headers    []sarama.RecordHeader
	}
	contents := func(records ...*sarama.ConsumerMessage) (all []content) {
		for _, record := range records {
			c := content{key: record.Key, value: record.Value}
			for _, header := range record.Headers {
				c.headers = append(c.headers, *header)
			}
			all = append(all, c)
		}
		return all
	}
	source := tp.records()
	require.Equal(t, []content{{[]byte("\x00k\xff"), []byte("\xff\r\n\x00"), odd}, {}, {[]byte{}, []byte{}, nil}}, contents(source...))

	q, replayed := tp.queue(), make(chan *sarama.ConsumerMessage, 3)
	var replaying atomic.Bool
	q.serve(tp.config(plain), func(msg *message.Message) error {
		if record, _ := millrace.MessageRecordFromCtx(msg.Context()); replaying.Load() {
			replayed <- record
		} else {
			clear(msg.Payload) // as a handler that decrypts in place
		}
		return errDeclined
	})
	entries := q.awaitEntries(3)
	replaying.Store(true)
	q.process(everything, waiting)
	for i, want := range source {
		for _, got := range []*sarama.ConsumerMessage{entries[i].Record, await(t, "a replay comes", replayed)} {
			require.Equal(t, contents(want), contents(got))
			require.Equal(t, []any{want.Topic, want.Offset, want.Timestamp.UnixMilli()}, []any{got.Topic, got.Offset, got.Timestamp.UnixMilli()})
		}
	}

	target := tp.sibling(".again")
	target.create(1)
	require.Equal(t, dlq.Result{Matched: 3, Resolved: 3}, q.process(everything, dlq.ProcessOptions{ToTopic: target.name}))
	require.Equal(t, contents(source...), contents(target.records()...))
}

func TestShutdownParksNothing(t *testing.T) {
	each(t, andDirect(everyModel), withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		tp.publish(20)
		q, entered := tp.queue(func(c *dlq.Config) { c.MaxAttempts = 1 }), make(chan struct{}, 80)
		config := tp.config(s)
		config.DrainTimeout = 50 * time.Millisecond
		router := q.serve(config, func(msg *message.Message) error {
			entered <- struct{}{}
			<-msg.Context().Done()
			return errors.New("the database call was aborted") // says nothing of a context
		})
		await(t, "a handler runs", entered)
		require.NoError(t, router.Close())
		require.Empty(t, q.preview(dlq.Query{}))
	})
}

func TestFailureDuringTheDrainIsLeftToTheNextOwner(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	q := tp.queue()
	ctx, stop := context.WithCancel(t.Context())
	msg := tp.subscribeWith(ctx, tp.config(plain)).next()
	stop()
	require.NoError(t, msg.Context().Err())
	require.ErrorIs(t, q.fail(msg, dlq.Permanent(errDeclined)), errDeclined)
	msg.Nack()
	require.Empty(t, q.preview(dlq.Query{}))
}

func TestEachAttemptGetsTheMessageAsItCame(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	record := tp.nextRecord(0, []byte("order"))
	record.Headers = append(record.Headers, headers("tenant", "a")...)
	tp.send(record)
	q, seen := tp.queue(), make(chan string, 3)
	q.serve(tp.config(plain), func(msg *message.Message) error {
		seen <- fmt.Sprint(msg.Context().Err(), msg.Metadata, string(msg.Payload))
		msg.Metadata.Set("tenant", "b")
		msg.Metadata.Set("more", "c")
		msg.Payload[0], msg.Payload = 'x', nil
		<-msg.Context().Done()
		return msg.Context().Err()
	}, middleware.Timeout(200*time.Millisecond))

	require.Equal(t, context.DeadlineExceeded.Error(), q.awaitEntries(1)[0].Error)
	for range 3 {
		require.Equal(t, "<nil> map[tenant:a]order", await(t, "an attempt runs", seen))
	}
}

func TestCqrsHandlerThatPanicsIsParked(t *testing.T) {
	t.Parallel()
	type orderPlaced struct{ Total int }
	tp := newTopic(t, 1)
	event, err := cqrs.JSONMarshaler{}.Marshal(orderPlaced{5})
	require.NoError(t, err)
	require.NoError(t, tp.publisher().Publish(tp.name, event))

	q := tp.queue(func(c *dlq.Config) { c.MaxAttempts = 4 })
	var calls atomic.Int32
	runRouter(t, func(router *message.Router) {
		router.AddMiddleware(q.Middleware)
		processor, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
			Marshaler:              cqrs.JSONMarshaler{},
			GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return tp.name, nil },
			SubscriberConstructor: func(cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				sub, _ := newSubscriber(t, tp.config(plain))
				return sub, nil
			},
		})
		require.NoError(t, err)
		require.NoError(t, processor.AddHandlers(cqrs.NewEventHandler("invoice", func(context.Context, *orderPlaced) error {
			calls.Add(1)
			panic("no ink")
		})))
	})

	entry := q.awaitEntries(1)[0]
	require.Equal(t, []any{"invoice", 4, int32(4), false}, []any{entry.Handler, entry.Attempts, calls.Load(), entry.Replayable})
	require.Regexp(t, `(?s)^panic: no ink\n.*dlq_park_test\.go`, entry.Error)
}

func TestPermanentParksAtOnceAndTransientNever(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	q, h := tp.queue(), declining("0/0", "0/1")
	q.serve(tp.config(plain), func(msg *message.Message) error {
		if err := h.handle(msg); msg.UUID == "0/0" {
			return fmt.Errorf("charging: %w", dlq.Permanent(err))
		} else if h.callsOf(msg.UUID) < 10 {
			return dlq.Transient(err)
		}
		return dlq.Transient(nil)
	})
	tp.awaitCommits(2)
	entry := q.awaitEntries(1)[0]
	require.Equal(t, []any{"charging: card declined", 1, 1}, []any{entry.Error, entry.Attempts, h.callsOf("0/0")})
}

func TestFullQueueNacksUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 8)
	tp.publish(1)
	q := tp.queue(func(c *dlq.Config) { c.MaxPending, c.MaxAttempts = 5, 1 })
	var calls atomic.Int32
	q.serve(tp.config(plain), func(*message.Message) error {
		calls.Add(1)
		return errDeclined
	})
	q.awaitEntries(5)
	since := calls.Load()
	until(t, "the others have come again", func() bool { return calls.Load() > since+10 })
	require.Len(t, q.letters.records(), 5)
	require.ErrorContains(t, q.fail(message.NewMessage("x", nil), errDeclined), "MaxPending (5)")
	require.Equal(t, dlq.Result{Matched: 1, Failed: 1}, q.process(dlq.Query{Limit: 1}, waiting), "a replay needs no room")

	tp.queue().ignore(dlq.Query{Limit: 3})
	tp.awaitCommits(1, 1, 1, 1, 1, 1, 1, 1)
	q.awaitEntries(5)
}

func TestSourceOffsetStaysWhileTheQueueRefusesWrites(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	q, h := tp.queue(), declining("0/1")
	q.letters.create(1)
	allow := q.letters.refuseWrites()
	q.serve(tp.config(plain), h.handle)

	err := q.fail(message.NewMessage("x", nil), context.Canceled)
	require.ErrorIs(t, err, sarama.ErrTopicAuthorizationFailed)
	require.ErrorContains(t, err, q.letters.name)
	require.NotErrorIs(t, err, context.Canceled, "the Router would not log it")
	until(t, "the message has come again", func() bool { return h.callsOf("0/1") > 6 })
	tp.awaitCommits(1)

	allow()
	tp.awaitCommits(3)
	require.Equal(t, []string{"0/1"}, entryUUIDs(q.awaitEntries(1)))
}

func TestDiagnosticsShrinkAndThePayloadNever(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	q := tp.queue()
	q.letters.create(1, limitOf(10_000))
	fail := func(size int) error {
		return q.fail(message.NewMessage("x", make([]byte, size)), dlq.Permanent(errors.New(strings.Repeat("é", 25_000))))
	}
	sizes := []int{100, 9_000, 9_860}
	for _, size := range sizes {
		require.NoError(t, fail(size))
	}
	err := fail(9_950)
	require.ErrorIs(t, err, millrace.ErrMessageTooLarge)
	require.ErrorContains(t, err, "max.message.bytes")

	entries := q.awaitEntries(3)
	for i, entry := range entries {
		require.Len(t, entry.Record.Value, sizes[i])
		require.False(t, entry.FailedAt.IsZero())
	}
	require.Regexp(t, `^é{1000}é+…$`, entries[0].Error)
	require.Regexp(t, `^é{300,500}…$`, entries[1].Error)
	require.Empty(t, entries[2].Error)
}

func TestTopicsAreCreatedToLoseNothing(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	require.ErrorContains(t, tp.queue(func(c *dlq.Config) { c.DoNotCreateTopics = true }).fail(message.NewMessage("x", nil), errDeclined),
		`.dlq" does not exist, and DoNotCreateTopics is set`)

	q := tp.queue()
	require.NoError(t, q.fail(message.NewMessage("x", make([]byte, 1<<20)), errDeclined), "the largest that a usual topic holds")
	setting := func(tp *topic, name string) string {
		results, err := tp.admin.DescribeConfigs([]*sarama.ConfigResource{{Type: sarama.TopicResource, Name: tp.name, ConfigNames: []string{name}}},
			sarama.DescribeConfigsOptions{})
		require.NoError(t, err)
		return results[0].Configs[0].Value
	}
	require.Equal(t, "-1", setting(q.letters, "retention.ms"))
	require.Equal(t, "compact", setting(q.state, "cleanup.policy"))

	compacted := tp.missingTopic().queue()
	compacted.letters.create(1, "cleanup.policy=compact")
	require.ErrorContains(t, compacted.fail(message.NewMessage("x", nil), errDeclined), "cleanup.policy=compact")
}

func TestUndecodableRecordIsParkedRaw(t *testing.T) {
	each(t, andDirect(everyModel), withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(4)
		q, h, config := tp.queue(), declining(), tp.config(s)
		config.Unmarshaler = amending(func(msg *message.Message) (*message.Message, error) {
			if msg.UUID == "0/1" && string(msg.Payload) != "mended" {
				return nil, errUndecodable
			}
			return msg, nil
		})
		q.serve(config, h.handle)
		require.ElementsMatch(t, []string{"0/0", "0/2", "0/3"}, h.await(tp, 3))
		entry := q.awaitEntries(1)[0]
		require.Equal(t, []any{"cannot unmarshal: undecodable", int64(1), s.membership == eager}, []any{entry.Error, entry.Record.Offset, entry.Replayable})
		if s.membership == groupless {
			return
		}

		require.Equal(t, dlq.Result{Matched: 1, Failed: 1}, q.process(everything, waiting))
		require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(everything, dlq.ProcessOptions{Wait: true, Edit: withValue("mended")}))
		require.Equal(t, 1, h.callsOf("0/1"))
		require.Len(t, q.letters.records(), 1)
	})
}

func TestUnmarshalHookComesBeforeTheQueue(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	q, config := tp.queue(), tp.config(plain)
	config.Unmarshaler = rejecting("0/0", "0/1", "0/2")
	config.OnUnmarshalError = func(_ context.Context, record *sarama.ConsumerMessage, err error) error {
		return []error{nil, err, dlq.Transient(err)}[record.Offset]
	}
	q.serve(config, declining().handle).logs.await("offset 2: undecodable")
	tp.awaitCommits(2)
	require.Equal(t, []string{"0/1"}, entryUUIDs(q.awaitEntries(1)))
}

func TestMiddlewareWorksOnOtherSubscribers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start  func(*topic, *message.Message) message.Subscriber
		key    []byte
		offset int64
	}{
		"watermill-kafka": {key: []byte("customer"), start: func(tp *topic, msg *message.Message) message.Subscriber {
			millrace.SetKey(msg, []byte("customer"))
			require.NoError(tp.t, tp.publisher().Publish(tp.name, msg))
			sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{
				Brokers: tp.brokers, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: tp.config(plain).OverwriteSaramaConfig,
			}, nil)
			require.NoError(tp.t, err)
			return sub
		}},
		"GoChannel": {offset: -1, start: func(tp *topic, msg *message.Message) message.Subscriber {
			channel := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
			require.NoError(tp.t, channel.Publish(tp.name, msg))
			return channel
		}},
		"GoChannel with the context of a Kafka message": {offset: -1, start: func(tp *topic, msg *message.Message) message.Subscriber {
			other := tp.missingTopic()
			other.create(1)
			other.publish(1)
			outer := other.subscribe(other.config(plain)).next()
			outer.Ack()
			msg.SetContext(context.WithoutCancel(outer.Context()))
			channel := gochannel.NewGoChannel(gochannel.Config{Persistent: true, PreserveContext: true}, nil)
			require.NoError(tp.t, channel.Publish(tp.name, msg))
			return channel
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp, sent := newTopic(t, 1), message.NewMessage("order", []byte("payload"))
			sent.Metadata.Set("tenant", "a")
			q := tp.queue()
			q.route(c.start(tp, sent), declining("order").handle)
			e := q.awaitEntries(1)[0]
			require.Equal(t, []any{tp.name, c.key, c.offset, "charge", 3}, []any{e.Record.Topic, e.Record.Key, e.Record.Offset, e.Handler, e.Attempts})

			_, err := q.Process(q.ctx(), everything, waiting)
			require.ErrorContains(t, err, "need Handler or ToTopic")
			require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(everything, dlq.ProcessOptions{Handler: func(msg *message.Message) error {
				require.Equal(t, []any{"order", "payload", message.Metadata{"tenant": "a"}}, []any{msg.UUID, string(msg.Payload), msg.Metadata})
				return nil
			}}))
		})
	}
}
