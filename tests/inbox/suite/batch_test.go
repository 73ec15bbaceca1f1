package suite

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/inbox"
)

var inBatches = batchesUnder(millrace.Batch)

func batchesUnder(model millrace.ConsumerModel) millrace.SubscriberConfig {
	config := millrace.SubscriberConfig{ConsumerModel: model, BatchConsumerConfig: &millrace.BatchConsumerConfig{MaxBatchSize: 500}}
	if model != millrace.Batch {
		config.MaxInFlight = 1 // The test's few records then meet in one call.
	}
	return config
}

// batchJob runs a batch handler behind the shop's inbox, and behind the queue unless that is nil.
type batchJob func(queue *dlq.Queue, h millrace.BatchHandlerFunc)

// eachWayToBatch runs a test under each model, with and without a Router.
func eachWayToBatch(t *testing.T, test func(*testing.T, *shop, batchJob), models ...millrace.ConsumerModel) {
	t.Parallel()
	for _, model := range models {
		config := batchesUnder(model)
		t.Run(model.String(), func(t *testing.T) {
			s := newShop(t, 1)
			test(t, s, func(queue *dlq.Queue, h millrace.BatchHandlerFunc) {
				if h = s.box.BatchMiddleware(h); queue != nil {
					h = queue.BatchMiddleware(h)
				}
				s.consumeBatches(config, h)
			})
		})
		t.Run(model.String()+" on a Router", func(t *testing.T) {
			s := newShop(t, 1)
			test(t, s, func(queue *dlq.Queue, h millrace.BatchHandlerFunc) {
				chain := []message.HandlerMiddleware{s.box.Middleware, middleware.Timeout(patience)}
				if queue != nil {
					chain = append([]message.HandlerMiddleware{queue.Middleware}, chain...)
				}
				s.route(config, s.batchHandler(h), chain...)
			})
		})
	}
}

func (s *shop) batchHandler(h millrace.BatchHandlerFunc) func(*message.Router, *millrace.Subscriber) {
	return func(router *message.Router, job *millrace.Subscriber) {
		millrace.AddBatchHandler(router, "load", s.topic, job, h)
	}
}

// failing books every message, and then lets fail answer the first runs of those with the given payloads.
func failing(runs int, fail message.NoPublishHandlerFunc, payloads string) message.NoPublishHandlerFunc {
	var seen tally
	return func(msg *message.Message) error {
		if err := book(msg); err != nil || !strings.Contains(payloads, string(msg.Payload)) || seen.add(msg) > runs {
			return err
		}
		return fail(msg)
	}
}

func decline(*message.Message) error { return errDeclined }

func TestBatchThatFailsInPartNeitherLosesNorDoublesNorReorders(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]message.NoPublishHandlerFunc{
		"BatchError": decline,
		"nack":       func(msg *message.Message) error { msg.Nack(); return nil },
		"panic":      func(*message.Message) error { panic("oh") },
	} {
		t.Run(name, func(t *testing.T) {
			eachWayToBatch(t, func(t *testing.T, s *shop, run batchJob) {
				s.publish("a1 b1 a2 c1 b2 a3 b3")
				h := each(failing(2, fail, "a2 b2"))
				for range 2 {
					run(nil, h)
					require.Equal(t, []string{"a1 a2 a3", "b1 b2 b3", "c1"}, []string{s.ledgerOf("a"), s.ledgerOf("b"), s.ledgerOf("c")})
				}
			}, millrace.Batch, millrace.KeyConcurrent)
		})
	}
}

func TestFailedMessageHoldsUpOnlyThoseThatMustFollowIt(t *testing.T) {
	t.Parallel()
	for model, want := range map[millrace.ConsumerModel]string{
		millrace.Batch: "a1 a2 b1 a3", millrace.KeyConcurrent: "a1 b1 a2 a3", millrace.Unordered: "a1 b1 a3 a2",
	} {
		t.Run(model.String(), func(t *testing.T) {
			s := newShop(t, 1)
			s.publish("a1 a2 b1 a3")
			var attempts []string
			h := failing(1, decline, "a2")
			s.consumeBatches(batchesUnder(model), s.box.BatchMiddleware(each(func(msg *message.Message) error {
				if info, _ := millrace.MessageInfoFromCtx(msg.Context()); info.Attempt > 1 {
					attempts = append(attempts, string(msg.Payload))
				}
				return h(msg)
			})))
			require.Equal(t, want, s.ledger())
			require.Equal(t, []string{"a2"}, attempts, "only the message that failed has spent an attempt")
		})
	}
}

// On PostgreSQL, the bad row also fails every later statement of its transaction.
func TestOnlyTheRowThatTheDatabaseRefusesIsParked(t *testing.T) {
	eachWayToBatch(t, func(t *testing.T, s *shop, run batchJob) {
		s.publish("a1 unlawful a2 b1 unlawful a3")
		run(s.queue(dlq.Config{}), each(book))
		s.requireParked("unlawful unlawful", "constraint")
		require.ElementsMatch(t, strings.Fields("a1 a2 b1 a3"), strings.Fields(s.ledger()))
	}, millrace.Batch, millrace.KeyConcurrent, millrace.Unordered)
}

func TestHalvesOfABatchKeepTheirOrder(t *testing.T) {
	eachWayToBatch(t, func(t *testing.T, s *shop, run batchJob) {
		s.publish("a1 a2 a3 a4 a5 a6 a7 a8")
		h := each(failing(1, decline, "a2"))
		run(s.queue(dlq.Config{}), func(ctx context.Context, msgs []*message.Message) error {
			if len(msgs) == 8 {
				return errors.New("too many")
			}
			return h(ctx, msgs)
		})
		require.Equal(t, "a1 a2 a3 a4 a5 a6 a7 a8", s.ledger())
	}, millrace.Batch, millrace.KeyConcurrent)
}

func TestMarkAroundABatchErrorCounts(t *testing.T) {
	eachWayToBatch(t, func(t *testing.T, s *shop, run batchJob) {
		s.publish("a1 b1 c1")
		outage := failing(5, decline, "a1")
		h := each(func(msg *message.Message) error {
			if string(msg.Payload) == "b1" {
				return dlq.Permanent(errDeclined)
			}
			return outage(msg)
		})
		run(s.queue(dlq.Config{}), func(ctx context.Context, msgs []*message.Message) error {
			return fmt.Errorf("load: %w", dlq.Transient(h(ctx, msgs)))
		})
		s.requireParked("b1", "declined")
		require.ElementsMatch(t, []string{"a1", "c1"}, strings.Fields(s.ledger()))
	}, millrace.Batch, millrace.KeyConcurrent)
}

func TestDuplicateInABatchDoesNotLetAFailedMessageGo(t *testing.T) {
	eachWayToBatch(t, func(t *testing.T, s *shop, run batchJob) {
		s.box = s.inbox(inbox.Config{Key: byPayload})
		s.publish("a1 b1 a1 b1 a1")
		run(nil, each(failing(4, decline, "a1")))
		require.ElementsMatch(t, []string{"a1", "b1"}, strings.Fields(s.ledger()))
	}, millrace.Batch, millrace.Unordered)
}

func TestMessageWithoutAKeyFailsAloneInItsBatch(t *testing.T) {
	eachWayToBatch(t, func(t *testing.T, s *shop, run batchJob) {
		s.box = s.inbox(inbox.Config{Key: func(msg *message.Message) (string, error) { return strings.Trim(string(msg.Payload), "-"), nil }})
		s.publish("a1 - a2")
		run(s.queue(dlq.Config{}), each(book))
		require.Equal(t, "a1 a2", s.ledger())
		s.requireParked("-", "empty key")
	}, millrace.Batch)
}

func TestRetryOfAnEnvelopeDoesNotOvertakeANackedMessage(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1 a2 a3")
	h := each(failing(1, func(msg *message.Message) error { msg.Nack(); return nil }, "a2"))
	s.route(inBatches, s.batchHandler(h), middleware.Retry{MaxRetries: 2}.Middleware, s.box.Middleware)
	require.Equal(t, "a1 a2 a3", s.ledger())
}

func TestMiddlewareInsideTheInboxCannotCommitWhatTheBatchHandlerDidNotFinish(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1 a2")
	calls := 0
	swallow := func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if calls++; calls > 1 {
				_, _ = h(msg)
			}
			return nil, nil
		}
	}
	s.route(inBatches, s.batchHandler(each(failing(1, decline, "a2"))), s.box.Middleware, swallow)
	require.Equal(t, "a1 a2", s.ledger())
}

func TestIdleCallHasATransaction(t *testing.T) {
	s := newShop(t, 1)
	subscriber, err := millrace.NewSubscriber(millrace.SubscriberConfig{Brokers: s.Addrs(), ConsumerModel: millrace.Batch, IdleInterval: time.Millisecond}, nil)
	require.NoError(t, err)
	calls := 0
	s.finish(subscriber, func(ctx context.Context) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		return subscriber.ConsumeBatches(ctx, s.topic, s.box.BatchMiddleware(func(ctx context.Context, _ []*message.Message) error {
			if calls++; calls != 2 {
				return errors.Join(enter(ctx, "failed"), errDeclined)
			}
			stop()
			return enter(ctx, "idle")
		}))
	})
	require.Equal(t, "idle", s.ledger())
}
