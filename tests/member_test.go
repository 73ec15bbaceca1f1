package tests

import (
	"context"
	"fmt"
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
)

// setup is one way to run a subscriber.
type setup struct {
	model        millrace.ConsumerModel
	perPartition bool
	membership   membership
	direct       bool // Consume calls the handler, with no Router or channel
}

type membership string

const (
	eager       membership = "eager"
	cooperative membership = "cooperative"
	groupless   membership = "groupless"
)

var (
	inGroup        = []membership{eager, cooperative}
	anyMembership  = []membership{eager, cooperative, groupless}
	withAndWithout = []membership{eager, groupless}

	models = []setup{
		{model: millrace.Default},
		{model: millrace.PartitionConcurrent},
		{model: millrace.Batch},
		{model: millrace.Batch, perPartition: true},
		{model: millrace.KeyConcurrent}, // records with no key keep their partition's order
	}
	// anyOrder are the models that finish a partition's records in any order.
	anyOrder = []setup{{model: millrace.KeyConcurrent}, {model: millrace.Unordered}}
	// everyModel is for tests that expect no order.
	everyModel = append(slices.Clip(models), anyOrder[1])
	// eachKind has no model twice.
	eachKind = slices.Concat(models[:3], anyOrder)
	plain    = setup{model: millrace.PartitionConcurrent, membership: eager}
)

func (s setup) String() string { return s.way() + "/" + string(s.membership) }

// way names how messages reach the handler.
func (s setup) way() string {
	name := s.model.String()
	if s.perPartition {
		name += "-per-partition"
	}
	if s.direct {
		name += "-direct"
	}
	return name
}

// eachModel runs test in parallel for every model under each membership.
func eachModel(t *testing.T, memberships []membership, test func(*testing.T, setup)) {
	t.Helper()
	each(t, models, memberships, test)
}

// each runs test in parallel for every setup under each membership. Direct setups take one membership each, in turn.
func each(t *testing.T, setups []setup, memberships []membership, test func(*testing.T, setup)) {
	t.Helper()
	t.Parallel()
	for i, s := range setups {
		own := memberships
		if s.direct {
			own = memberships[i%len(memberships):][:1]
		}
		for _, m := range own {
			s := s
			s.membership = m
			t.Run(s.String(), func(t *testing.T) {
				t.Parallel()
				test(t, s)
			})
		}
	}
}

// config starts at the oldest record, and shortens the pauses that only slow a test down.
func (s setup) config(brokers []string, group string) millrace.SubscriberConfig {
	saramaConfig := millrace.DefaultSaramaSubscriberConfig()
	saramaConfig.Consumer.Offsets.Initial = sarama.OffsetOldest
	saramaConfig.Consumer.Offsets.AutoCommit.Interval = 200 * time.Millisecond
	saramaConfig.Consumer.Group.Heartbeat.Interval = 100 * time.Millisecond
	saramaConfig.Consumer.Group.Session.Timeout = 2 * time.Minute // a member that fails to leave fails the test
	saramaConfig.Consumer.Group.Rebalance.Retry.Backoff = 100 * time.Millisecond
	saramaConfig.Consumer.Group.Rebalance.Retry.Max = 50
	saramaConfig.Consumer.MaxWaitTime = 100 * time.Millisecond
	saramaConfig.Consumer.Retry.Backoff = 200 * time.Millisecond
	saramaConfig.Metadata.AllowAutoTopicCreation = false
	saramaConfig.Admin.Timeout = patience
	if s.direct {
		saramaConfig.ClientID = directClient
	}

	config := millrace.SubscriberConfig{
		Brokers:               brokers,
		ConsumerGroup:         group,
		ConsumerModel:         s.model,
		CooperativeRebalance:  s.membership == cooperative,
		OverwriteSaramaConfig: saramaConfig,
		NackResendSleep:       10 * time.Millisecond,
		ReconnectRetrySleep:   200 * time.Millisecond,
	}
	if s.membership == groupless {
		config.ConsumerGroup = ""
	}
	if s.model == millrace.Batch {
		config.BatchConsumerConfig = &millrace.BatchConsumerConfig{PerPartition: s.perPartition}
	}
	return config
}

func (tp *topic) config(s setup) millrace.SubscriberConfig { return s.config(tp.brokers, tp.group) }

// member is a Subscriber with one subscription.
type member struct {
	*millrace.Subscriber
	t        testing.TB
	logs     *logs
	messages <-chan *message.Message
	handlers sync.WaitGroup
}

func newSubscriber(t testing.TB, config millrace.SubscriberConfig) (*millrace.Subscriber, *logs) {
	t.Helper()
	logs := newLogs(t)
	sub, err := millrace.NewSubscriber(config, logger{logs: logs})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sub.Close()) })
	return sub, logs
}

func (tp *topic) subscribe(config millrace.SubscriberConfig) *member {
	tp.t.Helper()
	return tp.subscribeWith(context.Background(), config)
}

func (tp *topic) subscribeWith(ctx context.Context, config millrace.SubscriberConfig) *member {
	tp.t.Helper()
	m := &member{t: tp.t}
	tp.t.Cleanup(m.handlers.Wait)
	m.Subscriber, m.logs = newSubscriber(tp.t, config)
	if isDirect(config) {
		m.messages = m.consumeToChannel(ctx, tp.name)
		return m
	}
	var err error
	m.messages, err = m.Subscribe(ctx, tp.name)
	require.NoError(tp.t, err)
	return m
}

// handle passes each message to handler as it is received. handler must answer it.
func (m *member) handle(handler func(*message.Message)) *member {
	m.handlers.Go(func() {
		for msg := range m.messages {
			handler(msg)
		}
	})
	return m
}

func (m *member) stop() {
	m.t.Helper()
	await(m.t, "Close returns", m.stopSoon())
	m.handlers.Wait()
}

// stopSoon begins to close the member. The channel is closed when Close has returned.
func (m *member) stopSoon() <-chan struct{} {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = m.Close() // newSubscriber checks the result
	}()
	return closed
}

func (m *member) awaitClaims(n int) {
	m.t.Helper()
	until(m.t, fmt.Sprintf("%d partitions are claimed", n), func() bool { return len(m.logs.matching("Claimed a partition")) >= n })
}

func (m *member) next() *message.Message {
	m.t.Helper()
	msg := await(m.t, "a message arrives", m.messages)
	require.NotNil(m.t, msg, "the channel is closed")
	return msg
}

func (m *member) take(n int) []*message.Message {
	m.t.Helper()
	msgs := make([]*message.Message, n)
	for i := range msgs {
		msgs[i] = m.next()
	}
	return msgs
}

// takeExactly also checks that no further message comes while these are unanswered.
func (m *member) takeExactly(n int) []*message.Message {
	m.t.Helper()
	msgs := m.take(n)
	m.expectNothing()
	return msgs
}

func (m *member) expectNothing() {
	m.t.Helper()
	select {
	case msg, open := <-m.messages:
		if open {
			m.t.Fatalf("message %s arrived, though none should", msg.UUID)
		}
	case <-time.After(quiet):
	}
}

func await[T any](t testing.TB, what string, events <-chan T) T {
	t.Helper()
	select {
	case event := <-events:
		return event
	case <-time.After(patience):
		t.Fatalf("timed out waiting until %s", what)
		panic("unreachable")
	}
}

func ackAll(msgs ...*message.Message) {
	for _, msg := range msgs {
		msg.Ack()
	}
}

func uuids(msgs []*message.Message) []string { return message.Messages(msgs).IDs() }

// runRouter runs a Router with the handlers that add gives it.
func runRouter(t testing.TB, add func(*message.Router)) *message.Router {
	t.Helper()
	return runLoggedRouter(t, nil, add)
}

func runLoggedRouter(t testing.TB, log watermill.LoggerAdapter, add func(*message.Router)) *message.Router {
	t.Helper()
	router, err := message.NewRouter(message.RouterConfig{}, log)
	require.NoError(t, err)
	add(router)
	done := make(chan error, 1)
	go func() { done <- router.Run(context.Background()) }()
	t.Cleanup(func() {
		require.NoError(t, router.Close())
		require.NoError(t, <-done)
	})
	await(t, "the Router runs", router.Running())
	return router
}

// logs keeps what a subscriber logs, and prints it if the test fails.
type logs struct {
	t     testing.TB
	mu    sync.Mutex
	lines []string
}

func newLogs(t testing.TB) *logs {
	l := &logs{t: t}
	t.Cleanup(func() {
		if lines := l.matching(""); t.Failed() {
			t.Logf("a subscriber's log:\n%s", strings.Join(lines[max(0, len(lines)-40):], "\n"))
		}
	})
	return l
}

func (l *logs) matching(text string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.lines), func(line string) bool { return !strings.Contains(line, text) })
}

// await returns the first line that holds text.
func (l *logs) await(text string) string {
	l.t.Helper()
	until(l.t, "the log says "+text, func() bool { return len(l.matching(text)) > 0 })
	return l.matching(text)[0]
}

type logger struct {
	logs   *logs
	fields watermill.LogFields
}

func (l logger) write(level, text string, fields watermill.LogFields) {
	line := fmt.Sprint(time.Now().Format("04:05.000 "), level, " ", text, " ", l.fields.Add(fields))
	l.logs.mu.Lock()
	defer l.logs.mu.Unlock()
	l.logs.lines = append(l.logs.lines, line)
}

func (l logger) Error(text string, err error, fields watermill.LogFields) {
	l.write("ERROR", fmt.Sprint(text, ": ", err), fields)
}
func (l logger) Info(text string, fields watermill.LogFields)  { l.write("INFO", text, fields) }
func (l logger) Debug(text string, fields watermill.LogFields) { l.write("DEBUG", text, fields) }
func (l logger) Trace(string, watermill.LogFields)             {}

func (l logger) With(fields watermill.LogFields) watermill.LoggerAdapter {
	return logger{l.logs, l.fields.Add(fields)}
}
