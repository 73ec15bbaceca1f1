// Package suite tests package inbox through its public API, against a broker and a database. The database is SQLite,
// or with the tag postgres the one in MILLRACE_TEST_POSTGRES. The broker is kfake, or the one in MILLRACE_TEST_BROKERS.
package suite

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/inbox"
	"github.com/millrace/millrace/millracetest"
)

const patience = 45 * time.Second

var errDeclined = errors.New("declined")

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil { // The tests mostly wait.
		panic(err)
	}
	m.Run()
}

// shop is a service under test: a topic, a group, and a database with a ledger and an inbox.
type shop struct {
	*millracetest.Broker
	t            testing.TB
	topic, group string
	address      string
	db           *sql.DB
	box          *inbox.Inbox
}

func newShop(t testing.TB, partitions int) *shop {
	t.Helper()
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	s := &shop{t: t, topic: "orders-" + rand.Text(), group: "billing-" + rand.Text(), address: newDatabase(t)}
	if brokers := os.Getenv("MILLRACE_TEST_BROKERS"); brokers != "" {
		s.Broker = millracetest.Connect(t, strings.Split(brokers, ",")...)
	} else {
		s.Broker = millracetest.Start(t)
	}
	s.CreateTopic(s.topic, partitions, map[string]string{"retention.ms": "-1"})
	s.db = open(t, s.address)
	s.exec(`CREATE TABLE ledger (seq ` + serial + ` PRIMARY KEY, entry TEXT NOT NULL CHECK (entry <> 'unlawful'))`)
	s.box = s.inbox(inbox.Config{})
	require.NoError(t, s.box.CreateTable(t.Context()))
	return s
}

func open(t testing.TB, address string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driverName, address)
	require.NoError(t, err)
	db.SetMaxIdleConns(16)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func (s *shop) inbox(config inbox.Config) *inbox.Inbox {
	s.t.Helper()
	config.Dialect = dialect
	box, err := inbox.New(s.db, config)
	require.NoError(s.t, err)
	return box
}

func byPayload(msg *message.Message) (string, error) { return string(msg.Payload), nil }

func (s *shop) exec(statement string, args ...any) {
	s.t.Helper()
	_, err := s.db.ExecContext(s.t.Context(), statement, args...)
	require.NoError(s.t, err)
}

func (s *shop) number(query string) (n int) {
	s.t.Helper()
	require.NoError(s.t, s.db.QueryRowContext(s.t.Context(), query).Scan(&n))
	return n
}

func (s *shop) texts(query string) (texts []string) {
	s.t.Helper()
	rows, err := s.db.QueryContext(s.t.Context(), query)
	require.NoError(s.t, err)
	defer func() { require.NoError(s.t, rows.Close()) }()
	for rows.Next() {
		var text string
		require.NoError(s.t, rows.Scan(&text))
		texts = append(texts, text)
	}
	require.NoError(s.t, rows.Err())
	return texts
}

// ledger returns the effects in their order, with spaces between.
func (s *shop) ledger() string {
	s.t.Helper()
	return strings.Join(s.texts(`SELECT entry FROM ledger ORDER BY seq`), " ")
}

// ledgerOf returns the effects of one key.
func (s *shop) ledgerOf(key string) string {
	s.t.Helper()
	return strings.Join(slices.DeleteFunc(strings.Fields(s.ledger()), func(entry string) bool { return !strings.HasPrefix(entry, key) }), " ")
}

// enter writes an entry in the inbox's transaction.
func enter(ctx context.Context, entry string) error {
	tx, ok := inbox.TxFromCtx(ctx)
	if !ok {
		return errors.New("the context has no transaction")
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO ledger (entry) VALUES ($1)`, entry)
	return err
}

// book is the handler of most tests. Its effect is an entry with the payload.
func book(msg *message.Message) error { return enter(msg.Context(), string(msg.Payload)) }

// bookBut books every message, and then fails those with the given payloads.
func bookBut(declined ...string) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		if err := book(msg); err != nil || !slices.Contains(declined, string(msg.Payload)) {
			return err
		}
		return errDeclined
	}
}

// each makes a batch handler that runs h on every message, also after a failure.
func each(h message.NoPublishHandlerFunc) millrace.BatchHandlerFunc {
	return func(_ context.Context, msgs []*message.Message) error {
		failed := millrace.BatchError{}
		for i, msg := range msgs {
			failed[i] = h(msg)
		}
		return failed
	}
}

// through returns h behind the inbox, as Queue.Process wants a Handler.
func through(box *inbox.Inbox, h message.NoPublishHandlerFunc) message.NoPublishHandlerFunc {
	wrapped := box.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, h(msg) })
	return func(msg *message.Message) error {
		_, err := wrapped(msg)
		return err
	}
}

// record is what a test writes. Its key is the value's first letter.
type record struct {
	value, uuid string
	topic       string // empty for the shop's
	partition   int32
	at          time.Time // zero for now
}

// publish writes a record with a new UUID for each word, to the first partition.
func (s *shop) publish(words string) {
	s.t.Helper()
	s.write(recordsOf(words, record{})...)
}

// recordsOf returns a record for each word, which has a new UUID and is otherwise like the model.
func recordsOf(words string, model record) (records []record) {
	for word := range strings.FieldsSeq(words) {
		model.value, model.uuid = word, watermill.NewUUID()
		records = append(records, model)
	}
	return records
}

func (s *shop) write(records ...record) {
	s.t.Helper()
	config := millrace.DefaultSaramaSyncPublisherConfig()
	config.Producer.Partitioner, config.Net.MaxOpenRequests, config.Producer.Idempotent = sarama.NewManualPartitioner, 1, true
	config.Metadata.Retry.Backoff = 100 * time.Millisecond
	producer, err := sarama.NewSyncProducer(s.Addrs(), config)
	require.NoError(s.t, err)
	var out []*sarama.ProducerMessage
	for _, r := range records {
		m := &sarama.ProducerMessage{
			Topic: cmp.Or(r.topic, s.topic), Partition: r.partition, Timestamp: r.at,
			Key: sarama.StringEncoder(r.value[:1]), Value: sarama.StringEncoder(r.value),
		}
		if r.uuid != "" {
			m.Headers = []sarama.RecordHeader{{Key: []byte("_watermill_message_uuid"), Value: []byte(r.uuid)}}
		}
		out = append(out, m)
	}
	require.NoError(s.t, errors.Join(producer.SendMessages(out), producer.Close()))
}

// recreate gives the shop an empty topic of the same name, with one partition.
func (s *shop) recreate() {
	s.t.Helper()
	admin, err := sarama.NewClusterAdmin(s.Addrs(), sarama.NewConfig())
	require.NoError(s.t, err)
	require.NoError(s.t, errors.Join(admin.DeleteTopic(s.topic), admin.Close()))
	s.CreateTopic(s.topic, 1, map[string]string{"retention.ms": "-1"})
}

func (s *shop) queue(config dlq.Config) *dlq.Queue {
	s.t.Helper()
	config.Brokers, config.Topic, config.RetryInterval = s.Addrs(), s.topic+".dlq", millrace.NoSleep
	queue, err := dlq.New(config, nil)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, queue.Close()) })
	return queue
}

// parked returns the values of the unresolved dead letters, with spaces between, and their errors.
func (s *shop) parked() (values, causes string) {
	s.t.Helper()
	for _, entry := range s.Parked(s.topic + ".dlq") {
		values, causes = values+" "+string(entry.Record.Value), causes+entry.Error+"\n"
	}
	return strings.TrimSpace(values), causes
}

func (s *shop) requireParked(values, cause string) {
	s.t.Helper()
	have, causes := s.parked()
	require.Equal(s.t, values, have, causes)
	require.Contains(s.t, causes, cause)
}

func (s *shop) process(queue *dlq.Queue, options dlq.ProcessOptions) dlq.Result {
	s.t.Helper()
	result, err := queue.Process(s.t.Context(), dlq.Query{All: true}, options)
	require.NoError(s.t, err)
	return result
}

// job returns a subscriber that reads to the topic's end and commits nothing, so each job is a rewind to the beginning.
func (s *shop) job(config millrace.SubscriberConfig) *millrace.Subscriber {
	config.ConsumerGroup, config.ManualCheckpoint = cmp.Or(config.ConsumerGroup, s.group), true
	return s.jobAsGiven(config)
}

func (s *shop) jobAsGiven(config millrace.SubscriberConfig) *millrace.Subscriber {
	s.t.Helper()
	config.Brokers, config.StopAtEnd, config.NackResendSleep = s.Addrs(), true, time.Millisecond
	subscriber, err := millrace.NewSubscriber(config, nil)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, subscriber.Close()) })
	return subscriber
}

// finish runs a job to its end.
func (s *shop) finish(job *millrace.Subscriber, run func(context.Context) error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	require.NoError(s.t, run(ctx))
	require.NoError(s.t, ctx.Err(), "the job has not reached its end")
	require.NoError(s.t, job.Close())
}

func (s *shop) consume(config millrace.SubscriberConfig, h message.NoPublishHandlerFunc, middleware ...message.HandlerMiddleware) {
	s.t.Helper()
	job := s.job(config)
	s.finish(job, func(ctx context.Context) error { return job.Consume(ctx, s.topic, h, middleware...) })
}

func (s *shop) consumeBatches(config millrace.SubscriberConfig, h millrace.BatchHandlerFunc) {
	s.t.Helper()
	job := s.job(config)
	s.finish(job, func(ctx context.Context) error { return job.ConsumeBatches(ctx, s.topic, h) })
}

// route runs a Router with what add puts into it.
func (s *shop) route(config millrace.SubscriberConfig, add func(*message.Router, *millrace.Subscriber), middleware ...message.HandlerMiddleware) {
	s.t.Helper()
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(s.t, err)
	router.AddMiddleware(middleware...)
	job := s.job(config)
	add(router, job)
	s.finish(job, router.Run)
}

// handler is for route, and adds h under a name.
func (s *shop) handler(name string, h message.NoPublishHandlerFunc) func(*message.Router, *millrace.Subscriber) {
	return func(router *message.Router, job *millrace.Subscriber) {
		router.AddConsumerHandler(name, s.topic, job, h)
	}
}

// plain is the default subscriber.
var plain millrace.SubscriberConfig

// tally counts what happens to each payload. Its zero value is ready.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
	causes []string
}

// add returns how often it has been called with the message's payload, including this call.
func (c *tally) add(msg *message.Message) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[string]int{}
	}
	c.counts[string(msg.Payload)]++
	return c.counts[string(msg.Payload)]
}

// middleware counts deliveries, and keeps their errors.
func (c *tally) middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		c.add(msg)
		produced, err := h(msg)
		if err != nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.causes = append(c.causes, err.Error())
		}
		return produced, err
	}
}
