package tests

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// keyBatches returns the settings for batches by key of up to size messages, which wait for nothing.
func (tp *topic) keyBatches(s setup, size int) millrace.SubscriberConfig {
	config := tp.config(s)
	config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: size}
	return config
}

// topicOfKeys returns a topic of one partition, with a record for each letter, which is its key.
func topicOfKeys(t *testing.T, keys string) *topic {
	t.Helper()
	tp := newTopic(t, 1)
	tp.publishKeys(keys)
	return tp
}

// consumeBacklog is consumeBatches, but makes no call until all that is published has been fetched.
// So the batches do not depend on the fetches. With middleware, the handler runs on a Router.
func (tp *topic) consumeBacklog(config millrace.SubscriberConfig, h millrace.BatchHandlerFunc, chain ...message.HandlerMiddleware) *member {
	tp.t.Helper()
	m := tp.pausedMember(config)
	if len(chain) > 0 {
		runRouter(tp.t, func(router *message.Router) {
			millrace.AddBatchHandler(router, "load", tp.name, m.Subscriber, h).AddMiddleware(chain...)
		})
	} else {
		m.consumeBatchesOf(tp.name, h)
	}
	m.awaitBuffered(tp.total())
	m.Resume("")
	return m
}

// pausedMember returns a member that has no subscription yet.
func (tp *topic) pausedMember(config millrace.SubscriberConfig) *member {
	m := &member{t: tp.t}
	tp.t.Cleanup(m.handlers.Wait)
	m.Subscriber, m.logs = newSubscriber(tp.t, config)
	m.Pause("")
	return m
}

func (m *member) consumeBatchesOf(topics string, h millrace.BatchHandlerFunc) {
	m.handlers.Go(func() { assert.NoError(m.t, m.ConsumeBatches(context.Background(), topics, h)) })
}

func (m *member) awaitBuffered(n int) {
	m.t.Helper()
	until(m.t, "the records are fetched", func() bool {
		return m.sumStats(func(p millrace.PartitionStats) int { return p.Buffered }) == n
	})
}

// numbersOf returns the number of each message in its partition.
func numbersOf(msgs []*message.Message) []int {
	numbers := make([]int, len(msgs))
	for i, msg := range msgs {
		numbers[i] = idOf(msg).n
	}
	return numbers
}

func attemptNumbers(msgs []*message.Message) (attempts []int) {
	for _, msg := range msgs {
		info, _ := millrace.MessageInfoFromCtx(msg.Context())
		attempts = append(attempts, info.Attempt)
	}
	return attempts
}

// desk is a batch handler whose calls last until the test answers them, or ends.
type desk struct {
	t     *testing.T
	calls chan openCall
}

type openCall struct {
	ctx    context.Context
	msgs   []*message.Message
	result chan error
}

func newDesk(t *testing.T) desk { return desk{t, make(chan openCall, 1000)} }

func (d desk) handle(ctx context.Context, msgs []*message.Message) error {
	c := openCall{ctx, msgs, make(chan error, 1)}
	select {
	case d.calls <- c:
	case <-d.t.Context().Done():
	}
	select {
	case err := <-c.result:
		return err
	case <-d.t.Context().Done():
		return nil
	}
}

func (c openCall) answer(err error) { c.result <- err }

func (d desk) next() openCall {
	d.t.Helper()
	return await(d.t, "the handler is called", d.calls)
}

// expect returns the next call, which must have the messages with these numbers.
func (d desk) expect(numbers ...int) openCall {
	d.t.Helper()
	return d.expectTogether(append([]int{}, numbers...))[0]
}

// expectTogether is expect for calls that may come in any order. They must be given by their first numbers, ascending.
func (d desk) expectTogether(want ...[]int) []openCall {
	d.t.Helper()
	calls, got := make([]openCall, len(want)), make([][]int, len(want))
	for i := range calls {
		calls[i] = d.next()
	}
	slices.SortFunc(calls, func(a, b openCall) int { return slices.Compare(numbersOf(a.msgs), numbersOf(b.msgs)) })
	for i, c := range calls {
		got[i] = numbersOf(c.msgs)
	}
	require.Equal(d.t, want, got)
	return calls
}

func (d desk) expectNone() {
	d.t.Helper()
	select {
	case c := <-d.calls:
		d.t.Fatalf("the handler is called with %v, though it should not be", uuids(c.msgs))
	case <-time.After(quiet):
	}
}

// callLog keeps the messages of each call of a batch handler.
type callLog struct {
	mu    sync.Mutex
	calls [][]*message.Message
}

// around returns a batch handler that notes each call, and passes it to h with its number, from 1.
func (l *callLog) around(h func(ctx context.Context, call int, msgs []*message.Message) error) millrace.BatchHandlerFunc {
	return func(ctx context.Context, msgs []*message.Message) error {
		l.mu.Lock()
		l.calls = append(l.calls, slices.Clone(msgs))
		call := len(l.calls)
		l.mu.Unlock()
		return h(ctx, call, msgs)
	}
}

func (l *callLog) all() [][]*message.Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.calls)
}

func (l *callLog) numbers() (calls [][]int) {
	for _, msgs := range l.all() {
		calls = append(calls, numbersOf(msgs))
	}
	return calls
}

func (l *callLog) sizes() (sizes []int) {
	for _, msgs := range l.all() {
		sizes = append(sizes, len(msgs))
	}
	return sizes
}

func succeedAlways(context.Context, int, []*message.Message) error { return nil }

// naming returns a BatchError that gives err to the messages with these numbers.
func naming(msgs []*message.Message, err error, numbers ...int) millrace.BatchError {
	failed := millrace.BatchError{}
	for i, n := range numbersOf(msgs) {
		if slices.Contains(numbers, n) {
			failed[i] = err
		}
	}
	return failed
}

// errorsOfCalls returns what ConsumeBatches has logged of its handler's errors.
func (m *member) errorsOfCalls() string {
	return strings.Join(m.logs.matching("The batch handler failed"), "\n")
}
