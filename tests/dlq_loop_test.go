package tests

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

const feedsItself = "the queue would feed itself"

// reading returns the queue as a service sees it whose source is another topic.
func (q *queue) reading(source *topic) *queue {
	other := *q
	other.source = source
	source.group = uniqueName()
	return &other
}

// Each way starts a consumer of q.source that fails, by calling fail, until that returns nil.
var waysToFail = map[string]func(q *queue, fail func() error){
	"Router": func(q *queue, fail func() error) {
		config := q.source.config(plain)
		config.NackResendSleep = millrace.NoSleep
		q.serve(config, func(*message.Message) error { return fail() })
	},
	"ConsumeBatches": func(q *queue, fail func() error) {
		q.source.consumeBatches(q.source.config(inBatches), q.BatchMiddleware(func(context.Context, []*message.Message) error { return fail() }))
	},
	"AddBatchHandler": func(q *queue, fail func() error) {
		q.source.routeBatches(q.source.config(inBatches), func(context.Context, []*message.Message) error { return fail() }, q.Middleware)
	},
	"watermill-kafka": func(q *queue, fail func() error) {
		sub, err := q.source.peer()
		require.NoError(q.source.t, err)
		q.route(sub, func(*message.Message) error { return fail() })
	},
}

func TestQueueParksNothingThatWasReadFromItsOwnTopics(t *testing.T) {
	t.Parallel()
	for name, start := range waysToFail {
		eitherWay(t, name+"/state", func(t *testing.T, state bool) {
			q := newTopic(t, 1).queue()
			q.park("x")
			q.state.put(q.letters.id()+"/0-0/resolved", `{"version":1}`) // Each topic has one record, so each call is a delivery of it.
			var (
				calls           atomic.Int32
				healed, handled atomic.Bool
			)
			began := time.Now()
			start(q.reading(map[bool]*topic{false: q.letters, true: q.state}[state]), func() error {
				if calls.Add(1); healed.Load() {
					handled.Store(true)
					return nil
				}
				return dlq.Permanent(errDeclined)
			})
			until(t, "it has come again", func() bool { return calls.Load() >= 3 })
			healed.Store(true)
			require.Greater(t, time.Since(began), 2*time.Second, "each nack follows a pause")
			require.Len(t, q.letters.records(), 1)
			q.logs.await(feedsItself)
			until(t, "it is not lost", handled.Load)
		})
	}
}

func TestQueueParksNoRecordOfItsOwnThatCannotBeUnmarshalled(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.park("x")
	q = q.reading(q.letters)
	config := q.source.config(plain)
	config.Unmarshaler = rejecting("x")
	q.replaysOnly(config).logs.await(feedsItself)
	require.Len(t, q.letters.records(), 1)
}

func TestQueuesThatFeedEachOtherStopAfterOneRound(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"Router", "watermill-kafka"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			ring := []*queue{c.missingTopic().queue(), c.missingTopic().queue(), c.missingTopic().queue(), c.missingTopic().queue()}
			for _, q := range ring {
				q.letters.create(1)
			}
			ring[0].park("x")
			for i, q := range ring {
				waysToFail[way](ring[(i+1)%len(ring)].reading(q.letters), func() error { return dlq.Permanent(errDeclined) })
			}
			ring[0].logs.await(feedsItself)
			for _, q := range ring {
				require.Len(t, q.letters.records(), 1)
			}
		})
	}
}

func TestDeadLetterFromAnUnknownTopicIsParkedOnlySoOften(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	msg := message.NewMessage("x", nil)
	for round := 0; ; round++ {
		require.Less(t, round, 20)
		if err := q.fail(msg, dlq.Permanent(errDeclined)); err != nil {
			require.ErrorContains(t, err, feedsItself)
			return
		}
		msg = q.letters.written()[round].Copy() // without its context
	}
}

func TestDeadLetterThatWasCopiedBackToItsSourceIsParkedAgain(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	copied := q.letter(0, 7, nil)
	copied.Topic = tp.name
	tp.send(copied)
	q.serve(tp.config(plain), declining("0/7").handle)
	q.awaitEntries(1)
}
