package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// Of six partitions, Java's client puts this key in 2, and sarama in 5.
const twoWayKey = "order-5"

const (
	listenerFailed = "org.springframework.kafka.listener.ListenerExecutionFailedException"
	undeserialised = "org.springframework.kafka.support.serializer.DeserializationException"
)

// springHeaders are those of one failure. family is "kafka_dlt-", or "kafka_" for retry topics.
func springHeaders(family, topic string, partition byte, causes ...string) []string {
	return []string{
		family + "exception-fqcn", listenerFailed, family + "exception-message", "Listener failed; whatever",
		family + "exception-stacktrace", listenerFailed + ": Listener failed\n\tat a.B.c(B.java:1)\nCaused by: " + strings.Join(causes, "\n\tat a.B.d(B.java:2)\nCaused by: "),
		family + "original-topic", topic, family + "original-partition", "\x00\x00\x00" + string(partition), family + "original-offset", "\x00\x00\x00\x00\x00\x00\x00\x07",
		family + "original-timestamp", "\x00\x00\x01\x00\x00\x00\x00\x00", family + "original-timestamp-type", "CreateTime", "kafka_dlt-original-consumer-group", "billing",
	}
}

func connectHeaders(topic, partition, message string) []string {
	const p = "__connect.errors."
	return []string{
		p + "topic", topic, p + "partition", partition, p + "offset", "7", p + "connector.name", "sink", p + "task.id", "0", p + "stage", "TASK_PUT",
		p + "class.name", "SinkTask", p + "exception.class.name", "SQLException", p + "exception.message", message,
	}
}

func streamsHeaders(topic, partition string) []string {
	const p = "__streams.errors."
	return []string{p + "exception", "StreamsFailure", p + "message", "no", p + "topic", topic, p + "partition", partition, p + "offset", "7"}
}

func hexkitHeaders(topic string) []string {
	return []string{
		"exc_class", "ValueError", "exc_msg", "no", "original_topic", topic, "original_event_id", "own", "service", "files",
		"type", "placed", "event_id", "the letter's", "correlation_id", "c",
	}
}

func poisonHeaders(topic string) []string {
	return []string{"topic_poisoned", topic, "reason_poisoned", "poisoned", "handler_poisoned", "charge", "subscriber_poisoned", "kafka.Subscriber"}
}

// foreignLetter has the key twoWayKey, and the sets of headers in turn.
func (q *queue) foreignLetter(sets ...[]string) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{Topic: q.letters.name, Key: sarama.StringEncoder(twoWayKey), Value: sarama.StringEncoder("v"), Headers: headers(slices.Concat(sets...)...)}
}

// placeAndHeaders returns a record's partition, and its headers.
func placeAndHeaders(record *sarama.ConsumerMessage) string {
	text := fmt.Sprint(record.Partition)
	for _, h := range record.Headers {
		text += fmt.Sprintf(" %s=%s", h.Key, h.Value)
	}
	return text
}

func TestRecordGoesBackAsItsOwnSystemExpectsIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 6)
	q, src, own := tp.queue(), tp.name, []string{"tenant", "acme", "service", "mine"}
	q.letters.create(1)
	const kept = " tenant=acme service=mine"
	attempts := []string{"retry_topic-original-timestamp", "t", "retry_topic-attempts", "\x00\x00\x00\x03", "retry_topic-backoff-timestamp", "t"}
	springLeftover, connectLeftover := []string{"kafka_dlt-original-timestamp-type", "CreateTime"}, []string{"__connect.errors.task.id", "0", "__connect.errors.stage", "X"}
	ours := []string{"millrace-dlq-version", "1", "millrace-dlq-topic", src, "millrace-dlq-partition", "5", "millrace-dlq-offset", "1", "millrace-dlq-error", "ours"}
	cases := []struct {
		name, errorBegins, want string
		sets                    [][]string
	}{
		{"hexkit", "ValueError: no", "2 type=placed correlation_id=c event_id=own", [][]string{hexkitHeaders(src)}},
		{"Spring", "a.Timeout", "2" + kept, [][]string{own, springHeaders("kafka_dlt-", src, 2, "a.Timeout")}},
		{"Spring behind a Go producer", "a.Timeout", "5" + kept, [][]string{own, springHeaders("kafka_dlt-", src, 5, "a.Timeout")}},
		{"Spring's retry topics", "a.Timeout", "2" + kept, [][]string{own, attempts, springHeaders("kafka_", src, 2, "a.Timeout"), attempts}},
		{"Spring twice", "a.Second", "2" + kept, [][]string{own, springHeaders("kafka_dlt-", src, 2, "a.First"), springHeaders("kafka_dlt-", "dlt", 0, "a.Second")}},
		{"Spring after its retry topics", "a.Timeout", "2" + kept, [][]string{own, {"kafka_original-timestamp-type", "CreateTime"}, attempts, springHeaders("kafka_dlt-", src, 2, "a.Timeout")}},
		{"Connect", "SQLException: no", "3" + kept, [][]string{own, connectHeaders(src, "3", "no")}},
		{"Connect twice", "SQLException: second", "4" + kept, [][]string{own, connectHeaders("other", "1", "first"), connectHeaders(src, "4", "second")}},
		{"Connect after its own leftovers", "SQLException: no", "5" + kept, [][]string{own, connectLeftover, connectHeaders(src, "5", "no")}},
		{"Connect after a move from Spring by FNV", "SQLException: no", "2" + kept, [][]string{own, springLeftover, connectHeaders(src, "5", "no")}},
		{"Connect with a partition that is gone", "SQLException: no", "2" + kept, [][]string{own, connectHeaders(src, "9", "no")}},
		{"Streams after Connect", "StreamsFailure: no", "2" + kept, [][]string{own, connectLeftover, streamsHeaders(src, "2")}},
		{"Streams after PoisonQueue", "StreamsFailure: no", "2" + kept, [][]string{poisonHeaders(src), own, streamsHeaders(src, "2")}},
		{"Streams after Millrace", "StreamsFailure: no", "5" + kept, [][]string{own, ours, streamsHeaders(src, "5")}},
		{"PoisonQueue amid Connect's", "poisoned", "5" + kept, [][]string{connectHeaders(src, "2", "no")[:4], poisonHeaders(src), own, connectHeaders(src, "2", "no")[4:]}},
		{"Millrace after Spring's leftovers", "ours", "5" + kept, [][]string{own, springLeftover, attempts, ours}},
		{"Millrace on PoisonQueue's topic", "ours", "5 topic_poisoned=other", [][]string{{"topic_poisoned", "other"}, ours}},
	}
	var records []*sarama.ProducerMessage
	for _, c := range cases {
		record := q.foreignLetter(c.sets...)
		record.Value = sarama.StringEncoder(c.name)
		records = append(records, record)
	}
	q.letters.send(records...)
	for i, e := range q.awaitEntries(len(cases)) {
		require.Equal(t, src, e.Record.Topic, cases[i].name)
		require.True(t, strings.HasPrefix(e.Error, cases[i].errorBegins), "%s: %s", cases[i].name, e.Error)
	}

	require.Equal(t, len(cases), q.process(everything, dlq.ProcessOptions{ToSource: true}).Resolved)
	want, got := map[string]string{}, map[string]string{}
	for _, c := range cases {
		want[c.name] = c.want
	}
	for _, record := range tp.records() {
		got[string(record.Value)] = placeAndHeaders(record)
	}
	require.Equal(t, want, got)
}

func TestRecordForAnotherTopicGoesWhereItsSystemLooksForIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	retry := tp.missingTopic()
	retry.name = "retry-" + retry.name
	tp.deleteLater(retry.name)
	retry.create(6)
	q := tp.queue()
	q.letters.create(1)
	q.letters.send(q.foreignLetter(hexkitHeaders("orders")), q.foreignLetter(connectHeaders("orders", "0", "no")), q.foreignLetter(poisonHeaders("orders")),
		q.foreignLetter(streamsHeaders("orders", "0")))
	q.process(dlq.Query{Limit: 3}, dlq.ProcessOptions{ToTopic: retry.name})
	tp.queue(func(c *dlq.Config) {
		c.OverwriteSaramaConfig = sarama.NewConfig()
		c.OverwriteSaramaConfig.Producer.Partitioner = sarama.NewManualPartitioner
	}).process(everything, dlq.ProcessOptions{ToTopic: retry.name})

	var got []string
	for _, record := range retry.records() {
		got = append(got, placeAndHeaders(record))
	}
	require.ElementsMatch(t, []string{"2 type=placed correlation_id=c event_id=own original_topic=orders", "2", "5", "0"}, got)
}

func TestEachEntryReturnsToItsOwnSource(t *testing.T) {
	t.Parallel()
	orders := newTopic(t, 1)
	refunds, q := orders.sibling(".refunds"), orders.queue()
	q.letters.create(1)
	written := time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	for i := range 12 {
		q.letters.send(q.letter(0, i, []byte{byte(i)}, "millrace-dlq-timestamp", fmt.Sprint(written.UnixMilli())))
	}
	q.letters.send(q.letter(0, 0, nil, "millrace-dlq-topic", refunds.name), q.foreignLetter(), q.letter(0, 0, nil, "millrace-dlq-topic", q.letters.name))

	asked := q.command(0, "process", "--limit", "13", "--to-topic", orders.name, "--dry-run")
	require.Contains(t, asked, fmt.Sprintf("gets entries that came from another topic (12 from %s, 1 from %s)", orders.name, refunds.name))
	require.Regexp(t, `(?m)^0-12 +pending +\S+ +`+refunds.name[:39], asked)
	require.Contains(t, q.command(1, "process", "--limit", "13", "--to-topic", orders.name), "add --yes")
	require.Contains(t, q.command(1, "process", "0-14", "--to-source"), "which is the queue's own topic")
	require.Contains(t, q.command(1, "process", "--limit", "13", "--to-source", "--yes"), fmt.Sprintf("topic %q does not exist", refunds.name))
	require.Contains(t, q.command(1, "process", "0-0", "--to-source", "--to-topic", orders.name), "not both")
	require.ErrorContains(t, second(q.Process(q.ctx(), everything, dlq.ProcessOptions{KeepTimestamp: true})), "KeepTimestamp needs")
	require.Empty(t, orders.records())

	refunds.create(1)
	q.command(0, "process", "0-0", "--to-source", "--keep-timestamp")
	require.Contains(t, q.command(0, "process", "--limit", "12", "--to-source", "--dry-run"), fmt.Sprintf("(11 to %s, 1 to %s)", orders.name, refunds.name))
	require.Contains(t, q.command(1, "process", "--limit", "13", "--to-source", "--yes"), "no source topic is known for 1 entry, first 0-13")
	require.ErrorContains(t, second(q.Process(q.ctx(), named("0-13"), dlq.ProcessOptions{ToSource: true})), "first 0-13, name no source topic")
	require.Equal(t, []dlq.ID{"0-13", "0-14"}, ids(q.preview(dlq.Query{})))
	require.Len(t, refunds.records(), 1)
	back := orders.records()
	require.Len(t, back, 12)
	for i, record := range back {
		require.Equal(t, []byte{byte(i)}, record.Value)
		require.Equal(t, i == 0, record.Timestamp.Equal(written))
	}
}

func TestFilterByTimeSaysWhatItCannotKnow(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1, "retention.ms=-1")
	old, fresh := q.foreignLetter(connectHeaders("orders", "0", "no")), q.foreignLetter(streamsHeaders("orders", "0"))
	old.Timestamp = time.Now().Add(-24 * time.Hour)
	q.letters.send(old, fresh)

	for _, e := range q.awaitEntries(2) {
		require.Zero(t, e.FailedAt)
	}
	require.Zero(t, q.causes(dlq.Query{})[0].First)
	require.Contains(t, q.command(0, "preview", "--json"), `"failed_at": null`)
	require.Contains(t, q.command(0, "show", "0-0"), "unknown: its writer records no time")

	const doubt = `records no time of failure \(entries left out: 1\)`
	require.Regexp(t, `(?s)^ID .*\n0-1 .*`+doubt, q.command(0, "preview", "--since", "10m"))
	require.Regexp(t, `(?s)^Nothing to ignore.*`+doubt, q.command(0, "ignore", "--all", "--yes", "--until", "1h"))
	require.NotContains(t, q.command(0, "preview", "--since", "2d"), "left out")
	require.Len(t, q.preview(dlq.Query{Since: time.Now().Add(-48 * time.Hour), Until: time.Now().Add(time.Hour)}), 2)
}

func TestJavasCauseLeadsItsError(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	var partition byte
	spring := func(causes ...string) *sarama.ProducerMessage {
		partition++
		return q.foreignLetter(springHeaders("kafka_dlt-", "orders", partition, causes...))
	}
	q.letters.send(
		spring("java.lang.IllegalStateException: gateway failed", "java.net.SocketTimeoutException: Read timed out"),
		spring("java.lang.IllegalStateException: gateway failed", "java.net.ConnectException: Connection refused"),
		spring("org.springframework.kafka.listener.TimestampedException: Exception thrown at 2026-03-01T12:00:00Z", listenerFailed+": again", "java.lang.NullPointerException"),
		q.foreignLetter([]string{
			"kafka_dlt-exception-fqcn", listenerFailed, "kafka_dlt-exception-cause-fqcn", "java.lang.IllegalArgumentException",
			"kafka_dlt-exception-message", "Listener failed; unknown currency\nsecond line", "kafka_dlt-original-topic", "orders",
		}),
		q.foreignLetter([]string{
			"kafka_dlt-key-exception-fqcn", undeserialised, "kafka_dlt-exception-cause-fqcn", undeserialised, "kafka_dlt-key-exception-message", "failed to deserialize",
			"kafka_dlt-key-exception-stacktrace", undeserialised + ": failed to deserialize\nCaused by: a.b.SerializationException: Unknown magic byte!\n", "kafka_dlt-original-topic", "orders",
		}),
	)
	var got []string
	for _, e := range q.awaitEntries(5) {
		line, _, _ := strings.Cut(e.Error, "\n")
		got = append(got, line)
	}
	require.Equal(t, []string{
		"java.lang.IllegalStateException: gateway failed; caused by java.net.SocketTimeoutException: Read timed out",
		"java.lang.IllegalStateException: gateway failed; caused by java.net.ConnectException: Connection refused",
		"java.lang.NullPointerException",
		"java.lang.IllegalArgumentException: unknown currency",
		undeserialised + ": failed to deserialize; caused by a.b.SerializationException: Unknown magic byte! (in the key)",
	}, got)
	require.Len(t, q.causes(dlq.Query{}), 5)
	require.Len(t, q.preview(dlq.Query{ErrorContains: listenerFailed}), 4, "the wrapper is still there to be found")
	require.Regexp(t, `(?m)^0-2 .* orders +NullPointerException `, q.command(0, "preview"))
}

func TestRecordWhoseKeyIsEditedGoesToTheNewKeysPartition(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 6)
	q := tp.queue()
	q.letters.create(1)
	misspelt := q.foreignLetter(connectHeaders(tp.name, "0", "no"))
	misspelt.Key = sarama.StringEncoder("oder-5")
	q.letters.send(misspelt, q.letter(1, 0, nil), q.foreignLetter(connectHeaders(tp.name, "3", "no")))
	q.process(everything, dlq.ProcessOptions{ToSource: true, Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		e.Record.Key, e.Record.Value = []byte(twoWayKey), []byte(e.ID)
		return e.Record, nil
	}})

	got := map[string]int32{}
	for _, record := range tp.records() {
		got[string(record.Value)] = record.Partition
	}
	require.Equal(t, map[string]int32{"0-0": 2, "0-1": 5, "0-2": 3}, got)
}

func TestQueueThatStaysOpenRepublishesToPartitionsThatWereAddedSince(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.letters.create(1)
	q.letters.send(q.foreignLetter(connectHeaders(tp.name, "0", "no")), q.foreignLetter(hexkitHeaders(tp.name)), q.foreignLetter(connectHeaders(tp.name, "4", "no")))
	q.process(named("0-0"), dlq.ProcessOptions{ToSource: true})
	tp.grow(6)
	require.Equal(t, 2, q.process(everything, dlq.ProcessOptions{ToSource: true}).Resolved)

	var got []int32
	for _, record := range tp.records() {
		got = append(got, record.Partition)
	}
	require.ElementsMatch(t, []int32{0, 2, 4}, got)
}

func TestEventThatTwoServicesHaveParkedIsRepublishedOnce(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.letters.create(1)
	for _, sets := range [][][]string{
		{hexkitHeaders(tp.name)}, {hexkitHeaders(tp.name), {"service", "mail"}}, {hexkitHeaders(tp.name), {"original_event_id", "another"}},
		{{millrace.UUIDHeaderKey, "a"}, poisonHeaders(tp.name)}, {{millrace.UUIDHeaderKey, "a"}, poisonHeaders(tp.name), {"handler_poisoned", "mail"}},
		{{millrace.UUIDHeaderKey, ""}, poisonHeaders(tp.name)}, {{millrace.UUIDHeaderKey, ""}, poisonHeaders(tp.name)},
	} {
		q.letters.send(q.foreignLetter(sets...))
	}
	require.Equal(t, 7, q.process(everything, dlq.ProcessOptions{ToSource: true}).Resolved)
	require.Len(t, tp.records(), 5, "two events, one message with a UUID, and two without")
}
