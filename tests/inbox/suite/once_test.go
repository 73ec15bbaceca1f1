package suite

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/inbox"
)

func TestRedeliveredMessageTakesEffectOnce(t *testing.T) {
	t.Parallel()
	for _, model := range []millrace.ConsumerModel{millrace.Default, millrace.Batch, millrace.PartitionConcurrent, millrace.KeyConcurrent, millrace.Unordered} {
		t.Run(model.String(), func(t *testing.T) {
			s, config := newShop(t, 2), millrace.SubscriberConfig{ConsumerModel: model}
			s.write(append(recordsOf("a1 a1 b1", record{}), recordsOf("c1 d1", record{partition: 1})...)...)
			var seen tally
			for range 2 {
				s.consume(config, book, seen.middleware, s.box.Middleware)
			}
			require.Equal(t, map[string]int{"a1": 4, "b1": 2, "c1": 2, "d1": 2}, seen.counts)
			require.Empty(t, seen.causes)
			require.ElementsMatch(t, strings.Fields("a1 a1 b1 c1 d1"), strings.Fields(s.ledger()))
		})
	}
}

func TestRunThatFailsLeavesNeitherEffectNorNote(t *testing.T) {
	t.Parallel()
	failures := map[string]func(*message.Message) error{
		"error":             func(*message.Message) error { return errDeclined },
		"panic":             func(*message.Message) error { panic("oh") },
		"nack":              func(msg *message.Message) error { msg.Nack(); return nil },
		"ack and then fail": func(msg *message.Message) error { msg.Ack(); return errDeclined },
		"ack, and then the commit fails": func(msg *message.Message) error {
			msg.Ack()
			tx, _ := inbox.TxFromCtx(msg.Context())
			return tx.Rollback()
		},
		"checkpoint": func(msg *message.Message) error {
			return errors.Join(millrace.Checkpoint(msg.Context(), msg), errDeclined)
		},
		"payload changed in place": func(msg *message.Message) error { msg.Payload[1] = '9'; return errDeclined },
	}
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, 1)
			s.publish("a1 a2")
			var runs tally
			h := func(msg *message.Message) error {
				run := runs.add(msg)
				if err := enter(msg.Context(), fmt.Sprintf("%s/%d", msg.Payload, run)); err != nil || run > 1 {
					return err
				}
				return fail(msg)
			}
			for range 2 {
				s.route(plain, s.handler("charge", h), s.box.Middleware)
				require.Equal(t, "a1/2 a2/2", s.ledger())
			}
		})
	}
}

func TestHandlersAckReachesTheSubscriberAfterTheCommit(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1")
	job := s.job(plain)
	messages, err := job.Subscribe(t.Context(), s.topic)
	require.NoError(t, err)
	delivered := <-messages
	require.NoError(t, through(s.box, func(msg *message.Message) error {
		msg.Ack()
		assert.False(t, isClosed(delivered.Acked()))
		return book(msg)
	})(delivered))
	require.True(t, isClosed(delivered.Acked()))
	require.Equal(t, "a1", s.ledger())
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func TestHandlerThatCommitsByItselfIsToldAndNotRunAgain(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1")
	var seen tally
	s.consume(plain, func(msg *message.Message) error {
		tx, _ := inbox.TxFromCtx(msg.Context())
		return errors.Join(book(msg), tx.Commit())
	}, seen.middleware, s.box.Middleware)
	require.Equal(t, "a1", s.ledger())
	require.Len(t, seen.causes, 1)
	require.Contains(t, seen.causes[0], "the handler has ended the transaction")
}

func TestWatermillsRetryGivesEachAttemptItsOwnTransaction(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1")
	var runs tally
	s.consume(plain, func(msg *message.Message) error {
		if runs.add(msg) < 3 {
			return errors.Join(enter(msg.Context(), "failed"), errDeclined)
		}
		return book(msg)
	}, middleware.Retry{MaxRetries: 5}.Middleware, s.box.Middleware)
	require.Equal(t, "a1", s.ledger())
}

type paid struct{ Entry string }

func TestEventHandlerOfCQRSGetsTheTransaction(t *testing.T) {
	s := newShop(t, 1)
	event, err := cqrs.JSONMarshaler{}.Marshal(paid{"a1"})
	require.NoError(t, err)
	s.Publish(s.topic, event)
	for range 2 {
		s.route(plain, func(router *message.Router, job *millrace.Subscriber) {
			processor, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
				GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return s.topic, nil },
				SubscriberConstructor:  func(cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) { return job, nil },
				Marshaler:              cqrs.JSONMarshaler{},
			})
			require.NoError(t, err)
			require.NoError(t, processor.AddHandlers(cqrs.NewEventHandler("book", func(ctx context.Context, e *paid) error { return enter(ctx, e.Entry) })))
		}, s.box.Middleware)
	}
	require.Equal(t, "a1", s.ledger())
}

func TestHandlerThatReturnsMessagesIsRefused(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1")
	s.route(plain, func(router *message.Router, job *millrace.Subscriber) {
		publisher, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: s.Addrs()}, nil)
		require.NoError(t, err)
		router.AddHandler("charge", s.topic, job, s.topic+".out", publisher, func(msg *message.Message) ([]*message.Message, error) {
			return []*message.Message{message.NewMessage("receipt", nil)}, book(msg)
		})
	}, s.queue(dlq.Config{}).Middleware, s.box.Middleware)
	require.Empty(t, s.ledger())
	s.requireParked("a1", "has returned messages")
}

// firstError runs the handler on the topic's first message, and returns its error.
func (s *shop) firstError(h message.NoPublishHandlerFunc) error {
	s.t.Helper()
	job := s.job(plain)
	messages, err := job.Subscribe(s.t.Context(), s.topic)
	require.NoError(s.t, err)
	msg := <-messages
	ctx, cancel := context.WithTimeout(msg.Context(), patience)
	defer cancel()
	msg.SetContext(ctx)
	failure := h(msg)
	msg.Nack()
	require.NoError(s.t, job.Close())
	return failure
}

func TestHandlerCannotPublishInAKafkaTransactionFromWithinTheInbox(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1")
	job := s.jobAsGiven(millrace.SubscriberConfig{ConsumerGroup: s.group, Transactions: &millrace.TransactionConfig{}})
	s.finish(job, func(ctx context.Context) error {
		return job.Consume(ctx, s.topic, func(msg *message.Message) error {
			assert.ErrorContains(t, job.TransactionalPublisher().Publish(s.topic, msg), "outbox")
			return book(msg)
		}, s.box.Middleware)
	})
	require.Equal(t, "a1", s.ledger())
}

func TestMistakesInTheSetUpAreNamed(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1")
	require.ErrorContains(t, s.firstError(through(s.box, through(s.box, book))), "add the middleware once")
	require.ErrorContains(t, s.firstError(through(s.inbox(inbox.Config{Table: "missing"}), book)), "CreateTable")
	require.ErrorContains(t, through(s.box, book)(message.NewMessage("1", []byte("a1"))), "set Config.Key")
	require.ErrorContains(t, s.firstError(func(msg *message.Message) error {
		return through(s.box, book)(message.NewMessageWithContext(msg.Context(), "a part of it", msg.Payload))
	}), "set Config.Key")
	require.ErrorContains(t, s.firstError(through(s.box, func(msg *message.Message) error {
		return millrace.Checkpoint(msg.Context(), msg)
	})), "before its inbox has committed")
	require.Empty(t, s.ledger())

	_, ok := inbox.TxFromCtx(t.Context())
	require.False(t, ok)
}
