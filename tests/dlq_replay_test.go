package tests

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func withValue(value string) func(dlq.Entry) (*sarama.ConsumerMessage, error) {
	return func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		e.Record.Value = []byte(value)
		return e.Record, nil
	}
}

// replaysOnly subscribes to a queue's replays without its middleware.
func (q *queue) replaysOnly(config millrace.SubscriberConfig) *member {
	config.DeadLetters = q.Queue
	return q.source.subscribe(config)
}

func TestHundredFailedReplaysLeaveOneEntryOfConstantSize(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	q := tp.queue()
	q.serve(tp.config(plain), func(*message.Message) error { return errors.New(strings.Repeat("x", 50_000)) })
	first := q.awaitEntries(1)[0]
	for range 100 {
		require.Equal(t, dlq.Result{Matched: 1, Failed: 1}, q.process(everything, waiting))
	}

	first.Attempts, first.Replays = 103, 100
	require.Equal(t, []dlq.Entry{first}, q.preview(dlq.Query{}))
	require.Len(t, q.letters.records(), 1)
	keys := map[string]bool{}
	for _, record := range q.facts() {
		keys[string(record.Key)] = true
		require.Less(t, len(record.Value), 2200)
	}
	require.Len(t, keys, 2, "what compaction leaves")
}

func TestOnlyTheGroupThatFailedSeesTheReplay(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(2)
	billing, shipping := declining("1/0"), declining()
	q, other := tp.queue(), tp.config(plain)
	other.ConsumerGroup += "-shipping"
	q.serve(tp.config(plain), billing.handle)
	q.serve(other, shipping.handle)
	q.awaitEntries(1)
	shipping.await(tp, 4)

	billing.decline()
	require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(everything, waiting))
	time.Sleep(quiet)
	require.Len(t, billing.successes(), 4)
	require.Len(t, shipping.successes(), 4)
}

func TestRequestRunsWhenAnotherMemberComesAndGoesFirst(t *testing.T) {
	eachModel(t, inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(3)
		first := tp.queue()
		router := first.serve(tp.config(s), declining("0/0", "0/1", "0/2").handle)
		parked := entryUUIDs(first.awaitEntries(3))
		tp.awaitCommits(3)
		require.NoError(t, errors.Join(router.Close(), first.Close()))

		operator := tp.queue()
		require.Equal(t, dlq.Result{Matched: 3, Queued: 3}, operator.process(everything, dlq.ProcessOptions{}))
		require.Zero(t, operator.process(everything, dlq.ProcessOptions{}), "already queued")
		require.Equal(t, dlq.Queued, operator.awaitEntries(3)[2].State)
		operator.ignore(dlq.Query{IDs: []dlq.ID{"0-1"}})
		tp.publish(2)

		h := declining()
		tp.queue().replaysOnly(tp.config(s)).handle(func(msg *message.Message) {
			assert.NoError(t, h.handle(msg))
			msg.Ack()
		})
		require.Equal(t, []string{parked[0], parked[2], "0/3", "0/4"}, h.await(tp, 4))
		operator.awaitEntries(0)
	})
}

func TestReplayGoesAheadOfARecordInBackOffAndANackIsNotRedelivered(t *testing.T) {
	each(t, andDirect(everyModel), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(2)
		tp.commit(0, 1, "")
		q, config := tp.queue(), tp.config(s)
		q.fill(1, 10)
		config.NackResendSleep = time.Hour
		m := q.replaysOnly(config)
		m.next().Nack()

		q.process(everything, dlq.ProcessOptions{})
		msg := m.next()
		require.Equal(t, "0/0", msg.UUID)
		msg.Nack()
		until(t, "the entry is pending again", func() bool { return q.awaitEntries(1)[0].Replays == 1 })
		require.Equal(t, "the replay was nacked", q.awaitEntries(1)[0].Error)
		m.expectNothing()
	})
}

func TestReplayCountsAgainstTheModelsLimit(t *testing.T) {
	each(t, andDirect(append(models[:2:2], anyOrder[0])), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(3)
		tp.commit(0, 1, "")
		q := tp.queue()
		q.fill(1, 10)
		m := q.replaysOnly(tp.config(s))
		live := m.next()
		q.process(everything, dlq.ProcessOptions{})
		m.expectNothing()
		live.Ack()

		// The request may be seen only after the next record.
		got := []string{}
		for range 2 {
			msg := m.takeExactly(1)[0]
			got = append(got, msg.UUID)
			msg.Ack()
		}
		require.ElementsMatch(t, []string{"0/0", "0/2"}, got)
	})
}

func TestTwoOperatorsRequestsRunOnce(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, h := tp.queue(), declining("0/0")
	q.fill(1, 10)
	q.serve(tp.config(plain), h.handle)

	// The second operator has read the state before the first asks, and asks after the replay has failed.
	result := tp.queue().process(everything, dlq.ProcessOptions{Wait: true, Edit: func(dlq.Entry) (*sarama.ConsumerMessage, error) {
		require.Equal(t, dlq.Result{Matched: 1, Failed: 1}, tp.queue().process(everything, waiting))
		return nil, nil
	}})
	require.Contains(t, []dlq.Result{{Matched: 1, Failed: 1}, {}}, result, "it shares the outcome, or has seen it and does not ask")
	time.Sleep(quiet)
	require.Equal(t, 1, h.callsOf("0/0"))
}

func TestRebalancesRepeatNoReplay(t *testing.T) {
	each(t, andDirect(models), inGroup, func(t *testing.T, s setup) {
		const n = 600
		tp := newTopic(t, 4)
		q := tp.queue()
		q.fill(n, 10)
		q.process(everything, dlq.ProcessOptions{})

		var l ledger
		gate := make(chan struct{})
		join := func() *member {
			return tp.queue().replaysOnly(tp.config(s)).handle(func(msg *message.Message) {
				select {
				case <-gate:
				case <-time.After(5 * time.Millisecond):
				}
				l.ack(msg)
			})
		}
		last := join()
		for range 3 {
			l.await(tp, min(n, l.count()+5))
			next := join()
			next.awaitClaims(1)
			last.stop()
			last = next
		}
		close(gate)
		q.awaitEntries(0)
		last.stop()
		require.Equal(t, n, l.count())
		require.Empty(t, l.repeated)
		require.Empty(t, l.early)
	})
}

func TestReplayCutShortByAStopStaysQueued(t *testing.T) {
	each(t, andDirect(everyModel), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		q, config := tp.queue(), tp.config(s)
		q.fill(1, 10)
		q.process(everything, dlq.ProcessOptions{})
		config.DrainTimeout = 50 * time.Millisecond

		m := q.replaysOnly(config)
		msg := m.next()
		m.stop()
		msg.Ack() // too late
		entry := q.awaitEntries(1)[0]
		require.Equal(t, []any{dlq.Queued, 0}, []any{entry.State, entry.Replays})

		q.replaysOnly(config).next().Ack()
		q.awaitEntries(0)
	})
}

// Middleware around the queue's, such as Retry, sees a replay's failure only during a drain.
func TestReplayThatFailsInADrainIsResolvedOnlyByASuccessAfterThat(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		batch   bool
		results []error
		entries int
	}{
		"retried":          {false, []error{errDeclined, nil}, 0},
		"retried in vain":  {false, []error{errDeclined, errDeclined}, 1},
		"swallowed":        {false, []error{errDeclined}, 1},
		"a batch, retried": {true, []error{errDeclined, nil}, 0},
		"a batch, in vain": {true, []error{errDeclined, errDeclined}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			q, config := tp.queue(), tp.config(plain)
			q.fill(1, 10)
			q.process(everything, dlq.ProcessOptions{})
			config.DeadLetters = q.Queue
			ctx, stop := context.WithCancel(t.Context())
			m := tp.subscribeWith(ctx, config)
			msg := m.next()
			stop()

			for _, result := range c.results {
				if c.batch {
					h := q.BatchMiddleware(func(context.Context, []*message.Message) error { return result })
					require.Equal(t, result != nil, h(msg.Context(), []*message.Message{msg}) != nil)
				} else {
					require.ErrorIs(t, q.fail(msg, result), result)
				}
			}
			msg.Ack()
			m.stop()
			require.Len(t, tp.queue().preview(dlq.Query{}), c.entries)
		})
	}
}

func TestBatchOfReplaysThatFailsAsAWholeKeepsItsEntriesThoughTheErrorIsSwallowed(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q, config := tp.queue(), tp.config(inNoOrder)
	q.fill(2, 10)
	q.process(everything, dlq.ProcessOptions{})
	m := q.replaysOnly(config)
	msgs := m.take(2)
	h := q.BatchMiddleware(func(context.Context, []*message.Message) error { return dlq.Transient(errDeclined) })
	require.Error(t, h(msgs[0].Context(), msgs))
	for _, msg := range msgs {
		msg.Ack()
	}
	m.stop()
	require.Len(t, tp.queue().preview(dlq.Query{}), 2)
}

func TestProcessKeepsAnEntryThatFailsAfterItsCancellationThoughTheErrorIsSwallowed(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.fill(1, 10)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h := q.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		cancel()
		<-msg.Context().Done()
		return nil, errDeclined
	})
	_, err := q.Process(ctx, everything, dlq.ProcessOptions{Handler: func(msg *message.Message) error {
		_, _ = h(msg)
		return nil
	}})
	require.ErrorIs(t, err, context.Canceled)
	require.Len(t, tp.queue().preview(dlq.Query{}), 1)
}

func TestUnstoredOutcomeHoldsReplaysButNotLiveRecords(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	tp.commit(0, 2, "")
	q := tp.queue()
	q.fill(2, 10)
	q.process(dlq.Query{Limit: 1}, dlq.ProcessOptions{})
	allow := q.state.refuseWrites()

	h := declining()
	q.serve(tp.config(plain), h.handle)
	require.Equal(t, []string{"0/0", "0/2"}, h.await(tp, 2))
	q.logs.await("Cannot store the outcome")
	require.Equal(t, dlq.Queued, q.awaitEntries(2)[0].State)

	allow()
	q.awaitEntries(1)
	q.process(everything, waiting)
	require.Equal(t, []string{"0/0", "0/2", "0/1"}, h.successes())
}

func TestUnreachableQueueStallsNoHealthyMessage(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	var w *wire
	q, h := tp.queue(func(c *dlq.Config) {
		c.OverwriteSaramaConfig = sarama.NewConfig()
		w = tapSarama(c.OverwriteSaramaConfig)
	}), declining("0/2")
	w.setSilent()
	config := tp.config(plain)
	config.DrainTimeout = 50 * time.Millisecond
	router := q.serve(config, h.handle)
	tp.awaitCommits(2)

	closed := make(chan error)
	go func() { closed <- errors.Join(router.Close(), q.Close()) }()
	require.NoError(t, await(t, "both are closed", closed))
	require.Zero(t, w.sockets())
	require.Equal(t, []int64{2}, tp.commits())
}

func TestJobServesItsReplaysBeforeItEnds(t *testing.T) {
	each(t, andDirect(everyModel), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		q := tp.queue()
		q.fill(600, 10)
		q.process(everything, dlq.ProcessOptions{})

		var l ledger
		m := q.replaysOnly(tp.job(s)).handle(l.ack)
		until(t, "the job has ended", m.ReachedEnd)
		require.Equal(t, 600, l.count())
		require.Empty(t, q.preview(dlq.Query{}))
	})
}

func TestMaxFailuresLeavesTheRestAlone(t *testing.T) {
	t.Parallel()
	for _, inPlace := range []bool{false, true} {
		tp := newTopic(t, 1)
		q, h := tp.queue(), declining("0/1", "0/3", "0/4", "0/5")
		q.fill(8, 10)
		o := dlq.ProcessOptions{MaxFailures: 2}
		if inPlace {
			o.Handler = h.handle
		} else {
			q.serve(tp.config(plain), h.handle)
		}
		result, err := q.Process(q.ctx(), everything, o)
		require.ErrorContains(t, err, "MaxFailures (2), and left 4")
		require.Equal(t, dlq.Result{Matched: 8, Resolved: 2, Failed: 2}, result)
		require.Zero(t, h.callsOf("0/4"))
		require.Equal(t, []string{"0/1", "0/3", "0/4", "0/5", "0/6", "0/7"}, entryUUIDs(q.preview(dlq.Query{})))
	}
}

func TestWaitEndsWithItsContextAndTheRequestStays(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(2, 10)
	ctx, cancel := context.WithCancel(t.Context())
	result, err := q.Process(ctx, everything, dlq.ProcessOptions{Wait: true, OnProgress: func(r dlq.Result) {
		if r.Queued == 2 {
			time.AfterFunc(50*time.Millisecond, cancel)
		}
	}})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, err, "no outcome yet for 2")
	require.Equal(t, dlq.Result{Matched: 2, Queued: 2}, result)
	require.Equal(t, dlq.Queued, q.awaitEntries(2)[1].State)
}

func TestQueueClosesBesideAnyCall(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.fill(1, 10)
	var (
		callers sync.WaitGroup
		parked  atomic.Int32
	)
	for range 4 {
		callers.Go(func() {
			for q.fail(message.NewMessage("x", nil), dlq.Permanent(errDeclined)) == nil {
				parked.Add(1)
			}
		})
	}
	callers.Go(func() {
		_, err := q.Process(q.ctx(), dlq.Query{Limit: 1}, waiting)
		assert.ErrorContains(t, err, "closed")
	})
	until(t, "some are parked", func() bool { return parked.Load() > 20 })
	for range 3 {
		callers.Go(func() { assert.NoError(t, q.Close()) })
	}
	callers.Wait()
	_, err := q.Preview(t.Context(), dlq.Query{})
	require.ErrorContains(t, err, "closed")
	require.GreaterOrEqual(t, len(tp.queue().preview(dlq.Query{})), int(parked.Load())+1)
}
