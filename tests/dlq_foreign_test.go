package tests

import (
	"fmt"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
)

func TestQueueOfWatermillsPoisonQueueIsOperatedWithoutChangingTheService(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	q := tp.queue()
	q.letters.create(2)
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: tp.brokers, Marshaler: kafka.DefaultMarshaler{}}, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, pub.Close()) }()
	poison, err := middleware.PoisonQueue(pub, q.letters.name)
	require.NoError(t, err)
	sub, err := tp.peer()
	require.NoError(t, err)
	h := declining("0/0", "0/1", "0/2")
	router := runRouter(t, func(router *message.Router) {
		router.AddConsumerHandler("charge", tp.name, sub, h.handle).AddMiddleware(poison)
	})

	byUUID := map[string]dlq.ID{}
	for _, e := range q.awaitEntries(3) {
		require.Equal(t, []any{tp.name, "charge", "card declined", false}, []any{e.Record.Topic, e.Handler, e.Error, e.Replayable})
		require.Len(t, e.Record.Headers, 2, "the UUID and subscriber_poisoned")
		byUUID[string(e.Record.Headers[0].Value)] = e.ID
	}
	require.Regexp(t, `(?m)^3 .* charge +card declined\n\z`, q.command(0, "summary"))

	h.decline()
	q.command(0, "ignore", string(byUUID["0/0"]))
	require.Equal(t, 1, q.process(dlq.Query{IDs: []dlq.ID{byUUID["0/1"]}}, dlq.ProcessOptions{Handler: h.handle}).Resolved)
	q.command(0, "process", "--all", "--source-topic", tp.name, "--to-topic", tp.name)
	require.Equal(t, []string{"0/1", "0/2"}, h.await(tp, 2))
	require.NoError(t, router.Close())
	require.Empty(t, q.preview(dlq.Query{}))
	require.Len(t, q.letters.records(), 3)
	require.Contains(t, q.command(0, "prune", "--yes"), "Deleted 3")
}

func TestHeadersOfOtherSystems(t *testing.T) {
	t.Parallel()
	const one, seven = "\x00\x00\x00\x01", "\x00\x00\x00\x00\x00\x00\x00\x07"
	cases := []struct {
		want    string // place, group, handler, error, and the headers that are left
		headers []sarama.RecordHeader
	}{
		{`orders/1/7 "billing" "" "java.Failed: no\njava.Cause\nat a.b" [own kafka_dlt-original-topic kafka_dlt-original-offset]`, headers("own", "",
			"kafka_dlt-original-topic", "orders", "kafka_dlt-original-partition", one, "kafka_dlt-original-offset", seven,
			"kafka_dlt-original-timestamp", seven, "kafka_dlt-original-consumer-group", "billing",
			"kafka_dlt-original-topic", "orders.DLT", "kafka_dlt-original-offset", "\x00\x00\x00\x00\x00\x00\x00\x09",
			"kafka_dlt-exception-fqcn", "java.Failed", "kafka_dlt-exception-message", "no",
			"kafka_dlt-exception-cause-fqcn", "java.Cause", "kafka_dlt-exception-stacktrace", "at a.b")},
		{`orders/1/7 "shipping" "" "no" []`, headers("kafka_original-topic", "orders", "kafka_original-partition", one, "kafka_original-offset", seven,
			"kafka_dlt-original-consumer-group", "shipping", "kafka_exception-message", "no")},
		{`orders/-1/7 "" "" "" [kafka_dlt-original-partition]`, append(headers("kafka_dlt-original-topic", "orders",
			"kafka_dlt-original-partition", "1", "kafka_dlt-original-offset", seven), sarama.RecordHeader{Key: []byte("kafka_dlt-exception-message")})},
		{`orders/1/7 "" "s3-sink" "DataException: bad JSON\nat c.d" [__connect.errors.stage]`, headers(
			"__connect.errors.topic", "orders", "__connect.errors.partition", "1", "__connect.errors.offset", "7", "__connect.errors.stage", "VALUE_CONVERTER",
			"__connect.errors.connector.name", "s3-sink", "__connect.errors.exception.class.name", "DataException",
			"__connect.errors.exception.message", "bad JSON", "__connect.errors.exception.stacktrace", "at c.d")},
		{`orders/1/-1 "" "" "java.Failed: no\nat e.f" [__streams.errors.offset]`, headers(
			"__streams.errors.topic", "orders", "__streams.errors.partition", "1", "__streams.errors.offset", "seven",
			"__streams.errors.exception", "java.Failed", "__streams.errors.message", "no", "__streams.errors.stacktrace", "at e.f")},
		{`orders/-1/-1 "files" "" "KeyError: no" [type correlation_id event_id]`, headers("type", "placed", "correlation_id", "c", "event_id", "e",
			"original_topic", "orders", "service", "files", "exc_class", "KeyError", "exc_msg", "no")},
		{`/-1/-1 "" "" "" [original_topic service]`, headers("original_topic", "orders", "service", "files")},
		{`/-1/-1 "" "" "" []`, nil},
	}
	q := newCluster(t).missingTopic().queue()
	q.letters.create(1)
	var records []*sarama.ProducerMessage
	for _, c := range cases {
		records = append(records, &sarama.ProducerMessage{Topic: q.letters.name, Headers: c.headers})
	}
	q.letters.send(records...)

	entries := q.awaitEntries(len(cases))
	for i, e := range entries {
		left := []string{}
		for _, header := range e.Record.Headers {
			left = append(left, string(header.Key))
		}
		require.Equal(t, cases[i].want, fmt.Sprintf("%s/%d/%d %q %q %q %v", e.Record.Topic, e.Record.Partition, e.Record.Offset, e.Group, e.Handler, e.Error, left))
	}
	require.EqualValues(t, 7, entries[0].Record.Timestamp.UnixMilli())
	require.Equal(t, len(cases), q.process(everything, dlq.ProcessOptions{Handler: declining().handle}).Resolved)
}

func (tp *topic) peer() (message.Subscriber, error) {
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	return kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: tp.brokers, ConsumerGroup: uniqueName(), OverwriteSaramaConfig: config, Unmarshaler: kafka.DefaultMarshaler{},
	}, nil)
}
