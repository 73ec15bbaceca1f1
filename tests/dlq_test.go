package tests

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

var (
	errDeclined = errors.New("card declined")
	everything  = dlq.Query{All: true}
	waiting     = dlq.ProcessOptions{Wait: true}
)

// queue is one process's dead-letter queue for a topic.
type queue struct {
	*dlq.Queue
	source, letters, state *topic
	logs                   *logs
}

// queue returns a new Queue, always on the same two topics, which it does not create.
func (tp *topic) queue(changes ...func(*dlq.Config)) *queue {
	tp.t.Helper()
	q := &queue{source: tp, letters: tp.sibling(".dlq"), state: tp.sibling(".dlq.state"), logs: newLogs(tp.t)}
	config := dlq.Config{Brokers: tp.brokers, Topic: q.letters.name, RetryInterval: time.Millisecond}
	for _, change := range changes {
		change(&config)
	}
	var err error
	q.Queue, err = dlq.New(config, logger{logs: q.logs})
	require.NoError(tp.t, err)
	tp.t.Cleanup(func() { require.NoError(tp.t, q.Close()) })
	return q
}

func (tp *topic) sibling(suffix string) *topic {
	tp.deleteLater(tp.name + suffix)
	return &topic{cluster: tp.cluster, name: tp.name + suffix, partitions: 1, published: map[int32]int{}}
}

func (q *queue) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	q.source.t.Cleanup(cancel)
	return ctx
}

func (q *queue) preview(query dlq.Query) []dlq.Entry {
	q.source.t.Helper()
	entries, err := q.Preview(q.ctx(), query)
	require.NoError(q.source.t, err)
	return entries
}

func (q *queue) ignore(query dlq.Query) dlq.Result {
	q.source.t.Helper()
	result, err := q.Ignore(q.ctx(), query)
	require.NoError(q.source.t, err)
	return result
}

func (q *queue) process(query dlq.Query, o dlq.ProcessOptions) dlq.Result {
	q.source.t.Helper()
	result, err := q.Process(q.ctx(), query, o)
	require.NoError(q.source.t, err)
	return result
}

func (q *queue) prune() int {
	q.source.t.Helper()
	result, err := q.Prune(q.ctx())
	require.NoError(q.source.t, err)
	return result.Resolved
}

// awaitEntries waits until there are just n.
func (q *queue) awaitEntries(n int) (entries []dlq.Entry) {
	q.source.t.Helper()
	until(q.source.t, fmt.Sprintf("the queue has %d entries", n), func() bool {
		entries = q.preview(dlq.Query{})
		return len(entries) == n
	})
	return entries
}

// park parks messages that come from no subscriber. Their UUIDs are the given ones.
func (q *queue) park(uuids ...string) {
	q.source.t.Helper()
	for _, uuid := range uuids {
		require.NoError(q.source.t, q.fail(message.NewMessage(uuid, []byte("payload "+uuid)), dlq.Permanent(errDeclined)))
	}
}

func (q *queue) fail(msg *message.Message, cause error) error {
	_, err := q.Middleware(func(*message.Message) ([]*message.Message, error) { return nil, cause })(msg)
	return err
}

// letter is a record in format 1, written from its documentation, for the source's partition and offset.
func (q *queue) letter(partition int32, offset int, value []byte, more ...string) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{Topic: q.letters.name, Value: sarama.ByteEncoder(value), Headers: headers(append([]string{
		millrace.UUIDHeaderKey, id{partition, offset}.String(),
		"millrace-dlq-version", "1", "millrace-dlq-topic", q.source.name,
		"millrace-dlq-partition", strconv.Itoa(int(partition)), "millrace-dlq-offset", strconv.Itoa(offset),
		"millrace-dlq-group", q.source.group, "millrace-dlq-handler", "charge", "millrace-dlq-replayable", "true",
		"millrace-dlq-attempts", "3", "millrace-dlq-error", errDeclined.Error(),
	}, more...)...)}
}

// fill creates the queue's topic with n letters, from the source's partitions in turn.
func (q *queue) fill(n, size int) {
	q.fillWith(n, make([]byte, size), func(int) string { return errDeclined.Error() })
}

func headers(pairs ...string) (all []sarama.RecordHeader) {
	for pair := range slices.Chunk(pairs, 2) {
		all = append(all, sarama.RecordHeader{Key: []byte(pair[0]), Value: []byte(pair[1])})
	}
	return all
}

func ids(entries []dlq.Entry) (all []dlq.ID) {
	for _, entry := range entries {
		all = append(all, entry.ID)
	}
	return all
}

func entryUUIDs(entries []dlq.Entry) (all []string) {
	for _, entry := range entries {
		all = append(all, string(entry.Record.Headers[0].Value))
	}
	return all
}

// records returns all that the topic holds.
func (tp *topic) records() (all []*sarama.ConsumerMessage) {
	for _, msg := range tp.written() {
		record, _ := millrace.MessageRecordFromCtx(msg.Context())
		all = append(all, record)
	}
	return all
}

// refuseWrites lets the topic be read, but not written to, until allow is called.
func (tp *topic) refuseWrites() (allow func()) {
	if tp.fake == nil {
		return tp.denyByACL(sarama.AclResourceTopic, sarama.AclOperationWrite)
	}
	return tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: tp.name, Err: kerr.TopicAuthorizationFailed, Count: -1}).Remove
}

// service is a Router with the queue's middleware, and one handler named "charge". For a direct setup it is a call of Consume.
type service struct {
	io.Closer
	logs *logs
}

func (q *queue) serve(config millrace.SubscriberConfig, handler message.NoPublishHandlerFunc, inner ...message.HandlerMiddleware) service {
	t := q.source.t
	t.Helper()
	config.DeadLetters = q.Queue
	if isDirect(config) {
		m := q.source.consume(config, handler, append([]message.HandlerMiddleware{q.Middleware}, inner...)...)
		return service{m, m.logs}
	}
	sub, logs := newSubscriber(t, config)
	return service{q.route(sub, handler, inner...), logs}
}

func (q *queue) route(sub message.Subscriber, handler message.NoPublishHandlerFunc, inner ...message.HandlerMiddleware) *message.Router {
	return runRouter(q.source.t, func(router *message.Router) {
		router.AddMiddleware(q.Middleware)
		router.AddMiddleware(inner...)
		router.AddConsumerHandler("charge", q.source.name, sub, handler)
	})
}

// till is a handler that fails for some UUIDs, and notes its calls.
type till struct {
	mu      sync.Mutex
	failing []string
	calls   []string
	paid    []string
}

func declining(uuids ...string) *till { return &till{failing: uuids} }

func (h *till) handle(msg *message.Message) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, msg.UUID)
	if slices.Contains(h.failing, msg.UUID) {
		return errDeclined
	}
	h.paid = append(h.paid, msg.UUID)
	return nil
}

func (h *till) decline(uuids ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failing = uuids
}

func (h *till) callsOf(uuid string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(h.calls), func(other string) bool { return other != uuid }))
}

func (h *till) successes() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.paid)
}

func (h *till) await(tp *topic, n int) []string {
	tp.t.Helper()
	until(tp.t, fmt.Sprintf("%d messages have succeeded", n), func() bool { return len(h.successes()) >= n })
	return h.successes()
}
