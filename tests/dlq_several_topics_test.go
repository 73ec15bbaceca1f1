package tests

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// serveTopics runs the till on a list or a pattern, under the queue's middleware. The till knows each message by its label.
func (q *queue) serveTopics(config millrace.SubscriberConfig, topics string, h *till) {
	t := q.source.t
	t.Helper()
	config.DeadLetters = q.Queue
	sub, _ := newSubscriber(t, config)
	runRouter(t, func(router *message.Router) {
		router.AddMiddleware(q.Middleware)
		router.AddConsumerHandler("charge", topics, sub, func(msg *message.Message) error {
			return h.handle(message.NewMessage(labels(msg)[0], nil))
		})
	})
}

// Both letters have the same partition and offset.
func TestDeadLetterAndItsReplayKeepTheirRealTopic(t *testing.T) {
	each(t, eachKind, []membership{eager}, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		publishToEach(1, orders, refunds)
		q, h := orders.queue(), declining("orders 0/0", "refunds 0/0")
		q.serveTopics(f.config(s), f.pattern(), h)
		entries := q.awaitEntries(2)
		require.ElementsMatch(t, topicNames(orders, refunds), []string{entries[0].Record.Topic, entries[1].Record.Topic})
		orders.awaitCommits(1)
		refunds.awaitCommits(1)

		h.decline()
		require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(dlq.Query{Topic: refunds.name, All: true}, waiting))
		require.Equal(t, []string{"refunds 0/0"}, h.successes())
		require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(everything, waiting))
		require.Equal(t, []string{"refunds 0/0", "orders 0/0"}, h.successes())
	})
}

func TestTopicThatComesToMatchHasDeadLettersAndReplays(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	q, h := f.add("orders", 1).queue(), declining("refunds 0/0")
	q.serveTopics(f.config(plain), f.pattern(), h)
	f.add("refunds", 1).publish(1)
	q.awaitEntries(1)
	h.decline()
	require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(everything, waiting))
	require.Equal(t, []string{"refunds 0/0"}, h.successes())
}

func TestKeyHeldInOneTopicOfAListIsLiveInAnother(t *testing.T) {
	each(t, holdingModels, []membership{eager}, func(t *testing.T, s setup) {
		f := newFamily(t)
		orders, refunds := f.pair(1)
		q, h := orders.queue(holdKeys), declining("orders 0/0")
		q.serveTopics(f.config(s), listOf(orders, refunds), h)
		orders.publishKeys("aa")
		orders.awaitCommits(2)
		refunds.publishKeys("aa")
		require.Equal(t, []string{"refunds 0/0", "refunds 0/1"}, h.await(refunds, 2))
		require.Equal(t, []string{"0/0 pending", "0/1 held by 0-0"}, q.states())

		h.decline()
		q.process(everything, waiting)
		require.Equal(t, []string{"orders 0/0", "orders 0/1"}, h.await(orders, 4)[2:])
	})
}

func TestRecordThatCannotBeUnmarshalledIsParkedUnderItsRealTopic(t *testing.T) {
	t.Parallel()
	f := newFamily(t)
	orders, refunds := f.pair(1)
	orders.publish(1)
	refunds.publish(2)
	q, config := orders.queue(), f.config(plain)
	config.Unmarshaler = rejecting("0/1")
	q.serveTopics(config, listOf(orders, refunds), declining())
	require.Equal(t, refunds.name, q.awaitEntries(1)[0].Record.Topic)
	refunds.awaitCommits(2)
}
