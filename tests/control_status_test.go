package tests

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
)

// rejectingUnmarshaler makes no message of a record that has the stuck key.
type rejectingUnmarshaler struct{}

func (rejectingUnmarshaler) Unmarshal(record *sarama.ConsumerMessage) (*message.Message, error) {
	if string(record.Key) == stuckKey {
		return nil, errDeclined
	}
	return millrace.DefaultMarshaler{}.Unmarshal(record)
}

func TestStatusGivesAStuckRecordsErrorHoweverItFails(t *testing.T) {
	t.Parallel()
	decline := new(ledger).declineStuck
	route := func(tp *topic, config millrace.SubscriberConfig, h message.NoPublishHandlerFunc, middleware ...message.HandlerMiddleware) {
		sub, _ := newSubscriber(tp.t, config)
		runRouter(tp.t, func(r *message.Router) {
			r.AddConsumerHandler("handler", tp.name, sub, h).AddMiddleware(middleware...)
		})
	}
	batches := func(model millrace.ConsumerModel) func(*topic) {
		return func(tp *topic) {
			sub, _ := newSubscriber(tp.t, tp.steered(setup{model: model, membership: eager}))
			runRouter(tp.t, func(r *message.Router) {
				millrace.AddBatchHandler(r, "handler", tp.name, sub, func(_ context.Context, msgs []*message.Message) error {
					failed := millrace.BatchError{}
					for i, msg := range msgs {
						failed[i] = decline(msg)
					}
					return failed
				})
			})
		}
	}
	for name, c := range map[string]struct {
		start func(*topic)
		want  string
	}{
		"a bare Router":      {func(tp *topic) { route(tp, tp.steered(plain), decline) }, ""},
		"control.Middleware": {func(tp *topic) { route(tp, tp.steered(plain), decline, control.Middleware) }, "card declined"},
		"a batch handler":    {batches(millrace.Batch), "card declined"},
		"batches by key":     {batches(millrace.KeyConcurrent), "card declined"},
		"a panic":            {func(tp *topic) { tp.consume(tp.steered(plain), panicAtStuck) }, "panic: " + strings.Repeat("long ", 70)},
		"a missing queue": {func(tp *topic) {
			q := tp.queue(func(c *dlq.Config) { c.DoNotCreateTopics = true })
			route(tp, tp.steered(plain), func(msg *message.Message) error { return dlq.Permanent(decline(msg)) }, q.Middleware)
		}, "cannot park the message"},
		"an Unmarshaler": {func(tp *topic) {
			config := tp.steered(byKey)
			config.Unmarshaler = rejectingUnmarshaler{}
			route(tp, config, decline)
		}, "offset 1: card declined"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			tp.publishKeyed(3, stuckAt(func(n int) bool { return n == 1 }))
			c.start(tp)
			operator := tp.steerer()
			operator.awaitStuck(1)
			status := operator.awaitStatus("the error is reported", func(s control.Status) bool { return strings.Contains(s.Partitions[0].Oldest.Error, c.want) })
			got := status.Partitions[0].Oldest.Error
			require.Equal(t, c.want == "", got == "")
			require.LessOrEqual(t, len(got), 400)
			require.Equal(t, status.Members[0].ID, status.Partitions[0].Owner)
		})
	}
}

func panicAtStuck(msg *message.Message) error {
	if keyOf(msg) == stuckKey {
		panic(strings.Repeat("long ", 1000))
	}
	return nil
}

func TestStatusShowsTheBreakerTheRateAndWhatIsInFlight(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	config := tp.steered(setup{model: millrace.Unordered, membership: eager})
	config.Breaker = quickBreaker()
	operator, m := tp.steerer(), tp.subscribe(config)
	tp.publish(30)
	held := m.take(30)
	ackAll(held[:10]...)
	status := operator.awaitStatus("the acks are reported", func(s control.Status) bool { return len(s.Partitions) > 0 && s.Partitions[0].Rate > 0 })
	require.Equal(t, 20, status.Partitions[0].InFlight)
	require.Equal(t, millrace.BreakerClosed, status.Partitions[0].Breaker)

	for _, msg := range held[10:] {
		msg.Nack()
	}
	m.handle(func(msg *message.Message) { msg.Nack() })
	status = operator.awaitStatus("the breaker is open", func(s control.Status) bool { return s.Partitions[0].Breaker == millrace.BreakerOpen })
	require.Equal(t, millrace.Pauses{Breaker: true}, status.Partitions[0].PausedBy)
}

func TestStatusShowsAnOldReportAsOld(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	operator, own := tp.steerer(), tp.steerer()
	config := tp.config(plain)
	config.Control = own.Client
	m := tp.subscribe(config)
	fresh := operator.awaitReports(1)
	require.False(t, fresh.Members[0].Old || fresh.Partitions[0].Old)

	require.NoError(t, own.Close())
	m.next().Ack()
	defer m.next().Ack()
	tp.awaitCommits(1)
	old := operator.awaitStatus("the report is old", func(s control.Status) bool { return s.Members[0].Old && s.Partitions[0].Old })
	require.Equal(t, &control.Record{Offset: 1}, old.Partitions[0].Oldest, "the commit is newer than the report")
	groups, err := operator.List(operator.ctx())
	require.NoError(t, err)
	require.Contains(t, groups, control.Group{Name: tp.group, State: "Stable", Members: 1, Topics: []string{tp.name}, Lag: 1})
}

// A new client may know only the one broker that it has found as a coordinator, and each broker lists only its own groups.
func TestMisspeltGroupIsAnsweredWithTheGroupsOfEveryBroker(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.commit(0, 0, "")
	for i := range 10 {
		operator := tp.steerer()
		_, err := operator.Status(operator.ctx(), tp.group+strconv.Itoa(i))
		require.ErrorContains(t, err, strconv.Quote(tp.group))
	}
}
