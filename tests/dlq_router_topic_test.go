package tests

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// passOnACopy is middleware that gives the handler another message with the same context.
func passOnACopy(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		copied := msg.Copy()
		copied.SetContext(msg.Context())
		return h(copied)
	}
}

// onlyTopic subscribes to one topic, whatever name the Router has for its handler's topics.
type onlyTopic struct {
	message.Subscriber
	topic string
}

func (s onlyTopic) Subscribe(ctx context.Context, _ string) (<-chan *message.Message, error) {
	return s.Subscriber.Subscribe(ctx, s.topic)
}

func TestCopyOfAMessageFromAListOrPatternIsParkedUnderItsRealTopic(t *testing.T) {
	t.Parallel()
	for name, topicsOf := range map[string]func(a, b string) string{
		"list":    func(a, b string) string { return a + ", " + b },
		"pattern": func(a, b string) string { return "^(" + a + "|" + b + ")$" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := newTopic(t, 1)
			second := first.missingTopic()
			second.create(1)
			first.publish(1)
			second.publish(1)
			q, h := first.queue(), declining("0/0")
			config := first.config(plain)
			config.DeadLetters = q.Queue
			sub, _ := newSubscriber(t, config)
			replayed := make(chan string, 2)
			handler := func(msg *message.Message) error {
				err := h.handle(msg)
				if record, ok := millrace.MessageRecordFromCtx(msg.Context()); ok && err == nil {
					replayed <- record.Topic
				}
				return err
			}
			runRouter(t, func(router *message.Router) {
				router.AddMiddleware(passOnACopy, q.Middleware)
				for _, topic := range []string{first.name, second.name} {
					router.AddConsumerHandler(topic, topicsOf(first.name, second.name), onlyTopic{sub, topic}, handler)
				}
			})

			entries, want := q.awaitEntries(2), []string{first.name, second.name}
			require.ElementsMatch(t, want, []string{entries[0].Record.Topic, entries[1].Record.Topic})
			h.decline()
			require.Equal(t, dlq.Result{Matched: 2, Resolved: 2}, q.process(everything, waiting))
			require.ElementsMatch(t, want, []string{<-replayed, <-replayed})
		})
	}
}
