package tests

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/dlq"
)

// tappedQueue returns a queue behind a wire. sarama's own timeouts outlast the test.
func (tp *topic) tappedQueue(bound time.Duration) (*queue, *wire) {
	config := sarama.NewConfig()
	config.Metadata.Timeout, config.Net.ReadTimeout = bound, time.Hour
	w := tapSarama(config)
	return tp.queue(func(c *dlq.Config) { c.OverwriteSaramaConfig = config }), w
}

// silenceFrom makes the first request of a kind vanish, and all that follow it. The channel is closed then.
func (w *wire) silenceFrom(first kmsg.Key) <-chan struct{} {
	began := make(chan struct{})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unanswered = func(key kmsg.Key, _ int) bool {
		if key == first && !w.silent {
			w.silent = true
			close(began)
		}
		return false
	}
	return began
}

func second[T any](_ T, err error) error { return err }

// queueCalls has each call of a Queue that asks the brokers, and the kinds of request at which they may go silent.
var queueCalls = map[string]struct {
	call func(*queue) error
	at   []kmsg.Key
}{
	"Preview": {func(q *queue) error { return second(q.Preview(context.Background(), dlq.Query{})) }, []kmsg.Key{kmsg.Metadata, kmsg.ListOffsets, kmsg.Fetch}},
	"Summary": {func(q *queue) error { return second(q.Summary(context.Background(), dlq.Query{})) }, []kmsg.Key{kmsg.Fetch}},
	"Len":     {func(q *queue) error { return second(q.Len(context.Background())) }, []kmsg.Key{kmsg.ApiVersions, kmsg.Fetch}},
	"Ignore": {
		func(q *queue) error { return second(q.Ignore(context.Background(), everything)) },
		[]kmsg.Key{kmsg.DescribeConfigs, kmsg.InitProducerID, kmsg.Produce},
	},
	"Process": {func(q *queue) error { return second(q.Process(context.Background(), everything, waiting)) }, []kmsg.Key{kmsg.Produce}},
	"Republish": {func(q *queue) error {
		return second(q.Process(context.Background(), everything, dlq.ProcessOptions{ToTopic: q.source.name}))
	}, []kmsg.Key{kmsg.Produce}},
	"PlanPrune": {func(q *queue) error { return second(q.PlanPrune(context.Background())) }, []kmsg.Key{kmsg.Fetch}},
	"Prune":     {func(q *queue) error { return second(q.Prune(context.Background())) }, []kmsg.Key{kmsg.DeleteRecords, kmsg.Produce}},
	"Middleware": {
		func(q *queue) error { return q.fail(message.NewMessage("x", nil), errDeclined) },
		[]kmsg.Key{kmsg.Metadata, kmsg.InitProducerID, kmsg.Produce},
	},
}

func eachQueueCallIntoSilence(t *testing.T, bound time.Duration, test func(t *testing.T, q *queue, result <-chan error)) {
	t.Parallel()
	for name, c := range queueCalls {
		for _, key := range c.at {
			t.Run(name+"/"+key.Name(), func(t *testing.T) {
				t.Parallel()
				tp := newTopic(t, 1)
				operator := tp.queue()
				operator.fill(2, 10)
				operator.ignore(dlq.Query{Limit: 1})
				q, w := tp.tappedQueue(bound)
				began, result := w.silenceFrom(key), make(chan error, 1)
				go func() { result <- c.call(q) }()
				await(t, "the brokers go silent", began)
				test(t, q, result)
			})
		}
	}
}

func TestQueueCallsGiveUpOnSilentBrokers(t *testing.T) {
	eachQueueCallIntoSilence(t, 5*time.Second, func(t *testing.T, _ *queue, result <-chan error) {
		require.ErrorIs(t, await(t, "the call gives up", result), context.DeadlineExceeded)
	})
}

func TestClosingAQueueEndsItsCallsToSilentBrokers(t *testing.T) {
	eachQueueCallIntoSilence(t, time.Hour, func(t *testing.T, q *queue, result <-chan error) {
		closed := make(chan error, 1)
		go func() { closed <- q.Close() }()
		require.ErrorContains(t, await(t, "the call ends", result), "closed")
		require.NoError(t, await(t, "Close returns", closed))
	})
}

func TestWaitForOutcomesOutlastsTheBoundUntilTheBrokersGoSilent(t *testing.T) {
	t.Parallel()
	const bound = 5 * time.Second // the least
	q, w := newTopic(t, 1).tappedQueue(bound)
	q.fill(1, 10)
	q.state.create(1, "cleanup.policy=compact")
	result := make(chan error, 1)
	go func() { result <- second(q.Process(context.Background(), everything, waiting)) }()
	select {
	case err := <-result:
		t.Fatalf("it ended while the brokers answered: %v", err)
	case <-time.After(2 * bound):
	}
	w.setSilent()
	require.ErrorIs(t, await(t, "it gives up", result), context.DeadlineExceeded)
}

func TestConsumerServesReplaysAgainAfterASilence(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	operator, h := tp.queue(), declining()
	operator.fill(2, 10)
	operator.ignore(dlq.Query{Limit: 1})
	q, w := tp.tappedQueue(5 * time.Second)
	q.serve(tp.config(plain), h.handle)
	until(t, "the queue is read", func() bool { return w.count(kmsg.Fetch) > 1 })

	w.setSilent()
	require.Contains(t, q.logs.await("Cannot read the dead-letter queue"), "no answer within 5s")
	var counting sync.WaitGroup
	for range 30 { // one after another, they would outlast their contexts
		ctx := q.ctx()
		counting.Go(func() {
			if _, err := q.Len(ctx); err == nil || ctx.Err() != nil {
				t.Errorf("Len did not give up by itself: %v", err)
			}
		})
	}
	counting.Wait()
	w.mu.Lock()
	w.silent = false
	w.mu.Unlock()
	require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, operator.process(everything, waiting))
}
