package tests

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

func failsOnceInSeven(input id, run int) error {
	if input.n%7 == 3 && run == 1 {
		return errDeclined
	}
	return nil
}

func TestOutputsAreWrittenOnceThroughFailuresRebalancesAndRestarts(t *testing.T) {
	eachTxnStyle(t, txnStyles, func(t *testing.T, s txnStyle) {
		p := newPipeline(t, s, 3)
		p.onRun(failsOnceInSeven)
		p.fill(30)
		first := p.start()
		first.awaitAcks(10)
		p.fill(30)
		second := p.start()
		second.awaitClaims(1)
		p.fill(30)
		first.stop()
		p.requireExact(nil)
	})
}

func TestHandlersDoNotWaitForACommitAndAStopMakesOne(t *testing.T) {
	eachTxnStyle(t, fewTxnStyles, func(t *testing.T, s txnStyle) {
		p := newPipeline(t, s, 1)
		p.settings.Transactions.Interval = time.Hour
		p.settings.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Enable = false
		m := p.start()
		p.awaitCommits(0)
		p.fill(50)
		m.awaitAcks(50)
		require.Empty(t, p.out.committedRecords())
		require.Positive(t, m.transactions().StagedBytes)
		m.stop()
		p.requireExact(nil)
		stats := m.transactions()
		require.Equal(t, millrace.TransactionStats{Group: p.group, Committed: stats.Committed}, stats)
	})
}

func TestOutputsCommitAheadOfAStuckMessageAndAreNotMadeAgain(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{anyOrder[1], returned}, 1)
	p.fill(40)
	p.decline(id{0, 2})
	first := p.start()
	until(t, "the other outputs are committed", func() bool { return len(p.out.committedRecords()) == 39*outputsPerInput })
	first.stop()
	p.decline()
	p.start()
	p.requireExact(nil)
}

func TestTransactionsReadOnlyCommittedInput(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, keyedTxn, 1)
	require.NoError(t, p.transaction(p.nextRecord(0, nil)).AbortTxn())
	p.awaitEnd(0, 2)
	p.fill(1)
	p.start()
	p.awaitCommits(3)
	inputs, _ := p.ran()
	require.Equal(t, 1, inputs)
}

func TestPublishRefusesWhatBelongsToNoUnansweredMessage(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{plain, published}, 1)
	p.fill(1)
	m := p.subscribe(p.settings)
	msg, pub := m.next(), m.TransactionalPublisher()
	output := func(ctx context.Context) *message.Message {
		return message.NewMessageWithContext(ctx, "out", []byte("kept"))
	}

	require.ErrorContains(t, pub.Publish(p.out.name, output(msg.Context()), output(context.Background())), "SetContext")
	require.ErrorContains(t, pub.Publish(p.out.name, nil), "nil")
	other, _ := newSubscriber(t, p.settings)
	require.ErrorContains(t, other.TransactionalPublisher().Publish(p.out.name, output(msg.Context())), "not of this Subscriber's")
	without, _ := newSubscriber(t, p.config(plain))
	require.ErrorContains(t, without.TransactionalPublisher().Publish(p.out.name, output(msg.Context())), "Transactions is nil")
	_, has := without.TransactionStats()
	require.False(t, has)

	kept := output(msg.Context())
	require.NoError(t, pub.Publish(p.out.name, kept))
	copy(kept.Payload, "lost")
	require.ErrorContains(t, millrace.Checkpoint(msg.Context(), msg), "Transactions")
	msg.Ack()
	require.ErrorContains(t, pub.Publish(p.out.name, output(msg.Context())), "already acked")
	p.awaitCommits(1)
	records := p.out.committedRecords()
	require.Len(t, records, 1)
	require.Equal(t, "kept", string(records[0].Value))
}

func TestIdleCallCannotPublishInATransaction(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{models[2], perBatch}, 1)
	p.settings.IdleInterval = 10 * time.Millisecond
	sub, _ := newSubscriber(t, p.settings)
	results := make(chan error, 1)
	runRouter(t, func(router *message.Router) {
		millrace.AddBatchHandler(router, "idle", p.name, sub, func(ctx context.Context, _ []*message.Message) error {
			select {
			case results <- sub.TransactionalPublisher().Publish(p.out.name, message.NewMessageWithContext(ctx, "out", nil)):
			default:
			}
			return nil
		})
	})
	require.ErrorContains(t, await(t, "an idle call publishes", results), "idle call")
}

func TestCheckpointCommitsATransactionAtOnce(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{plain, published}, 1)
	p.settings.Transactions.Interval = time.Hour
	p.fill(2)
	m := p.subscribe(p.settings)
	first := m.next()
	require.NoError(t, p.publishing(first.Context(), m.TransactionalPublisher(), first))
	first.Ack()
	second := m.next()
	require.NoError(t, p.publishing(second.Context(), m.TransactionalPublisher(), second))
	require.NoError(t, millrace.Checkpoint(second.Context()))
	require.Len(t, p.out.committedRecords(), outputsPerInput)
	second.Ack()
}

func TestReturnedOutputsPassMiddlewareAndOutliveAnEarlyAck(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, keyedTxn, 1)
	p.settings.OverwriteSaramaConfig.Producer.Partitioner = sarama.NewRoundRobinPartitioner
	p.fill(1)
	sub, _ := newSubscriber(t, p.settings)
	runRouter(t, func(router *message.Router) {
		router.AddMiddleware(middleware.Timeout(patience), func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				outputs, err := h(msg)
				outputs[0].Payload = []byte("changed")
				return append(outputs, message.NewMessage("added", []byte("added"))), err
			}
		})
		millrace.AddTransactionalHandler(router, "book", p.name, sub, p.out.name, func(msg *message.Message) ([]*message.Message, error) {
			msg.Ack()
			return []*message.Message{message.NewMessage("returned", nil)}, nil
		})
	})
	p.awaitCommits(1)
	byPartition := map[int32]string{}
	for _, r := range p.out.committedRecords() {
		byPartition[r.Partition] += string(r.Value)
	}
	require.Equal(t, map[int32]string{0: "changed", 1: "added"}, byPartition)
}

type (
	paymentMade struct{ N int }
	entryBooked struct{ N, Run int }
)

func TestCQRSBusUnderRetryPublishesOnlyTheRunThatSucceeds(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, keyedTxn, 1)
	sub, _ := newSubscriber(t, p.settings)
	bus := func(pub message.Publisher, topic string) *cqrs.EventBus {
		bus, err := cqrs.NewEventBusWithConfig(pub, cqrs.EventBusConfig{
			GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return topic, nil }, Marshaler: cqrs.JSONMarshaler{},
		})
		require.NoError(t, err)
		return bus
	}
	require.NoError(t, bus(p.publisher(), p.name).Publish(t.Context(), paymentMade{7}))
	entries := bus(sub.TransactionalPublisher(), p.out.name)
	var runs atomic.Int32
	runRouter(t, func(router *message.Router) {
		router.AddMiddleware(middleware.Retry{MaxRetries: 5}.Middleware, middleware.Recoverer, millrace.DiscardOutputsOnError)
		processor, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
			GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return p.name, nil },
			SubscriberConstructor:  func(cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) { return sub, nil },
			Marshaler:              cqrs.JSONMarshaler{},
		})
		require.NoError(t, err)
		require.NoError(t, processor.AddHandlers(cqrs.NewEventHandler("book", func(ctx context.Context, e *paymentMade) error {
			run := int(runs.Add(1))
			assert.NoError(t, entries.Publish(ctx, entryBooked{e.N, run}))
			switch run {
			case 1:
				return errDeclined
			case 2:
				panic("the ledger is on fire")
			}
			return nil
		})))
	})
	p.awaitCommits(1)
	records := p.out.committedRecords()
	require.Len(t, records, 1)
	require.JSONEq(t, `{"N":7,"Run":3}`, string(records[0].Value))
}

func TestConsumeUnderRetryPublishesOnlyTheRunThatSucceeds(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{directStyles[1].setup, published}, 1)
	p.onRun(failsOnceInSeven)
	p.fill(20)
	m := &member{t: t}
	m.Subscriber, m.logs = newSubscriber(t, p.settings)
	m.consume(context.Background(), p.name, func(msg *message.Message) error {
		return p.publishing(msg.Context(), m.TransactionalPublisher(), msg)
	}, middleware.Retry{MaxRetries: 2}.Middleware, failingOnceAfterSuccess("0/5"))
	p.requireExact(nil)
}

func failingOnceAfterSuccess(uuid string) message.HandlerMiddleware {
	var failed atomic.Bool
	return func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			outputs, err := h(msg)
			if err == nil && msg.UUID == uuid && !failed.Swap(true) {
				return nil, errDeclined
			}
			return outputs, err
		}
	}
}

func TestErrorUndoesAHandlersOwnAckUnderConsume(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{directStyles[1].setup, published}, 1)
	p.onRun(failsOnceInSeven)
	p.fill(10)
	m := &member{t: t}
	m.Subscriber, m.logs = newSubscriber(t, p.settings)
	m.consume(context.Background(), p.name, func(msg *message.Message) error {
		defer msg.Ack()
		return p.publishing(msg.Context(), m.TransactionalPublisher(), msg)
	}, middleware.Recoverer)
	p.requireExact(nil)
}

func TestTransactionalHandlerNeedsTransactions(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	sub, _ := newSubscriber(t, tp.config(plain))
	runRouter(t, func(router *message.Router) {
		// A Router whose Run has failed leaves a goroutine behind, so this one gets a subscriber that works.
		router.AddSubscriberDecorators(func(handlers message.Subscriber) (message.Subscriber, error) {
			_, err := handlers.Subscribe(t.Context(), tp.name)
			assert.ErrorContains(t, err, "Transactions is nil")
			return sub, nil
		})
		millrace.AddTransactionalHandler(router, "book", tp.name, sub, "entries", message.PassthroughHandler)
	})
}

func TestTransactionsThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	type config = millrace.SubscriberConfig
	for cause, change := range map[string]func(*config){
		"ConsumerGroup":               func(c *config) { c.ConsumerGroup = "" },
		"Kafka 2.5":                   func(c *config) { c.OverwriteSaramaConfig.Version = sarama.V2_4_0_0 },
		"ManualCheckpoint":            func(c *config) { c.ManualCheckpoint = true },
		"Producer.Transaction.ID":     func(c *config) { c.OverwriteSaramaConfig.Producer.Transaction.ID = "id" },
		"Producer.Interceptors":       func(c *config) { c.OverwriteSaramaConfig.Producer.Interceptors = make([]sarama.ProducerInterceptor, 1) },
		"Transactions.Interval":       func(c *config) { c.Transactions.Interval = -1 },
		"Transactions.Timeout":        func(c *config) { c.Transactions.Timeout = 10 },
		"Transactions.MaxStagedBytes": func(c *config) { c.Transactions.MaxStagedBytes = -1 },
		"Transactions.IDPrefix":       func(c *config) { c.Transactions.IDPrefix = strings.Repeat("x", 1<<15) },
	} {
		c := plain.config([]string{"127.0.0.1:1"}, "group")
		c.Transactions = &millrace.TransactionConfig{}
		require.NoError(t, c.Validate())
		change(&c)
		assert.ErrorContains(t, c.Validate(), cause)
	}
}

func TestJobEndsOnlyOnceItsOutputsAreCommitted(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{directStyles[1].setup, published}, 2)
	p.settings.StopAtEnd, p.settings.Transactions.Interval = true, time.Hour
	w := tap(&p.settings)
	w.setBroken(kmsg.Produce, true)
	p.fill(10)
	m := p.start()
	m.awaitAcks(20)
	require.Never(t, m.ReachedEnd, quiet, quiet/10)
	w.setBroken(kmsg.Produce, false)
	until(t, "the job ends", m.ReachedEnd)
	require.Len(t, p.out.committedRecords(), 20*outputsPerInput)
}

func TestOutputsOfABatchAreAllOrNothingThoughItsErrorNamesOneMessage(t *testing.T) {
	eachTxnStyle(t, []txnStyle{{models[2], perBatch}, {anyOrder[0], perBatch}, {anyOrder[1], perBatch}}, func(t *testing.T, s txnStyle) {
		p := newPipeline(t, s, 2).withQueue()
		bad := []id{{0, 3}, {1, 9}}
		p.onRun(func(input id, run int) error {
			if input == bad[0] || input == bad[1] {
				return fmt.Errorf("row %v: %w", input, errDeclined)
			}
			return failsOnceInSeven(input, run)
		})
		p.fill(20)
		p.start()
		p.requireExact(bad)
		for _, entry := range p.dlq.awaitEntries(len(bad)) {
			firstLine, _, _ := strings.Cut(entry.Error, "\n")
			require.Contains(t, firstLine, errDeclined.Error(), "the breaker tells causes apart by this line")
		}
	})
}

func TestTransactionsHaveMetrics(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, keyedTxn, 1)
	p.settings.Transactions.Interval = time.Hour
	m, _ := p.startTapped()
	p.fill(1)
	m.awaitAcks(1)
	without, _ := newSubscriber(t, p.config(plain))
	sums := scrape(t, registryOf(m.Subscriber))
	require.Positive(t, sums["subscriber_staged_bytes"])
	require.EqualValues(t, m.transactions().StagedBytes, sums["subscriber_staged_bytes"])
	require.EqualValues(t, 1, sums["subscriber_transactions_total"])
	require.Empty(t, scrape(t, registryOf(without)))
}

func TestLedgerExampleBooksEachPaymentOnceThoughItIsKilled(t *testing.T) {
	t.Parallel()
	const kills, each = 3, 4000
	tp := newTopic(t, 1)
	q, entries := tp.queue(), tp.sibling(".entries")
	entries.create(1)
	pay := func() {
		records := []*sarama.ProducerMessage{tp.nextRecord(0, []byte("nonsense"))}
		for i := range each {
			record := tp.nextRecord(0, fmt.Appendf(nil, `{"from":"a%d","to":"b%[1]d","cents":5}`, i%100))
			record.Key = sarama.StringEncoder(fmt.Sprint(i % 100))
			records = append(records, record)
		}
		tp.send(records...)
	}
	written := func() int64 {
		end, err := tp.client.GetOffset(entries.name, 0, sarama.OffsetNewest)
		require.NoError(t, err)
		return end
	}
	pay()
	program := tp.runExample(t, "ledger", entries.name)
	for before, killed := int64(0), 0; killed < kills; killed++ {
		until(t, "entries are written", func() bool { return written() > before+1 }) // One more may be only a marker.
		program.kill()
		before = written()
		pay()
		program = program.again()
	}
	until(t, "all is committed", func() bool { return tp.Commits(tp.name+".ledger", tp.name)[0] == int64(tp.total()) })
	program.stop()
	booked := map[string]bool{}
	for _, r := range entries.committedRecords() {
		require.False(t, booked[string(r.Value)], "%s is booked twice", r.Value)
		booked[string(r.Value)] = true
	}
	require.Len(t, booked, 2*(kills+1)*each)
	q.awaitEntries(kills + 1)
}
