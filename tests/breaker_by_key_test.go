package tests

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func TestLoneFailureInAnOutageWaitsForAnotherCallOfItsPartition(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(2, strconv.Itoa)
	q := tp.queue()
	config := tp.config(byKey)
	config.DeadLetters, config.Breaker = q.Queue, &millrace.BreakerConfig{Failures: 4, MaxWait: patience}
	config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: 1}
	sub, logs := newSubscriber(t, config)

	var failures atomic.Int32
	slowCallBegun, slowCallFails := make(chan struct{}), make(chan struct{})
	noteSlowCall := sync.OnceFunc(func() { close(slowCallBegun) })
	var consuming sync.WaitGroup
	consuming.Go(func() {
		assert.NoError(t, sub.ConsumeBatches(t.Context(), tp.name, q.BatchMiddleware(func(ctx context.Context, msgs []*message.Message) error {
			wait := slowCallBegun
			if idOf(msgs[0]).n == 1 {
				noteSlowCall()
				wait = slowCallFails
			}
			select {
			case <-wait:
			case <-ctx.Done():
			}
			failures.Add(1)
			return errors.New("the database is down")
		})))
	})
	t.Cleanup(consuming.Wait)

	until(t, "the first message has one attempt left", func() bool { return failures.Load() >= 2 })
	time.Sleep(quiet)
	close(slowCallFails)
	logs.await("The breaker is open")
	entries, err := q.Preview(t.Context(), dlq.Query{})
	require.NoError(t, err)
	require.Empty(t, entries)
}
