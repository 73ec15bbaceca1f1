package tests

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// wayToPark starts a batch handler under a queue's middleware.
type wayToPark func(q *queue, config millrace.SubscriberConfig, h millrace.BatchHandlerFunc) *member

func withBatchMiddleware(q *queue, config millrace.SubscriberConfig, h millrace.BatchHandlerFunc) *member {
	config.DeadLetters = q.Queue
	return q.source.consumeBacklog(config, q.BatchMiddleware(h))
}

func withRouterMiddleware(q *queue, config millrace.SubscriberConfig, h millrace.BatchHandlerFunc) *member {
	config.DeadLetters = q.Queue
	return q.source.consumeBacklog(config, h, q.Middleware, middleware.Timeout(patience))
}

func eachWayToParkByKey(t *testing.T, test func(*testing.T, wayToPark)) {
	t.Parallel()
	for name, way := range map[string]wayToPark{"BatchMiddleware": withBatchMiddleware, "Router": withRouterMiddleware} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, way)
		})
	}
}

func TestFailedMessageIsRetriedAloneOrParkedBeforeItsKeyGoesOn(t *testing.T) {
	eachWayToParkByKey(t, func(t *testing.T, start wayToPark) {
		tp, d := topicOfKeys(t, "abcabca"), newDesk(t)
		q := tp.queue()
		m := start(q, tp.config(byKey), d.handle)
		d.expect(0, 1, 2, 3, 4, 5, 6).answer(millrace.BatchError{0: errDeclined, 1: errDeclined, 3: dlq.Permanent(errUndecodable)})
		d.expect(0, 1).answer(millrace.BatchError{0: errDeclined})
		d.expect(0).answer(errDeclined)
		c := d.expect(3, 4, 6)
		require.Equal(t, []int{1, 1, 1}, attemptNumbers(c.msgs))
		c.answer(nil)
		tp.awaitCommits(7)

		entries := q.awaitEntries(1)
		require.Equal(t, []any{"0/0", 3, "card declined"}, []any{entryUUIDs(entries)[0], entries[0].Attempts, entries[0].Error})
		require.Empty(t, m.errorsOfCalls())
		require.Zero(t, m.Totals()[0].Nacked)
	})
}

func TestUnorderedCallParksItsFailureAndRepeatsNothingElse(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aaa"), newDesk(t)
	q := tp.queue(func(c *dlq.Config) { c.MaxAttempts = 2 })
	withBatchMiddleware(q, tp.config(inNoOrder), d.handle)
	d.expect(0, 1, 2).answer(millrace.BatchError{0: errDeclined})
	d.expect(0).answer(errDeclined)
	tp.awaitCommits(3)
	require.Equal(t, []string{"0/0 pending"}, q.states())
	require.Empty(t, d.calls)
}

func TestMessagesBehindAParkedOneOfTheirKeyAreHeldAndReleasedInOrder(t *testing.T) {
	eachWayToParkByKey(t, func(t *testing.T, start wayToPark) {
		tp, d := topicOfKeys(t, "aababa"), newDesk(t)
		q, config := tp.queue(holdKeys), tp.keyBatches(byKey, 6)
		start(q, config, d.handle)
		d.expect(0, 1, 2, 3, 4, 5).answer(millrace.BatchError{1: errDeclined})
		tp.awaitCommits(6)
		tp.publishKeys("ab")
		d.expect(7).answer(nil)
		tp.awaitCommits(8)
		require.Equal(t, []string{"0/1 pending", "0/3 held by 0-0", "0/5 held by 0-0", "0/6 held by 0-0"}, q.states())

		q.process(dlq.Query{IDs: []dlq.ID{"0-0"}}, dlq.ProcessOptions{})
		for _, n := range []int{1, 3, 5, 6} {
			d.expect(n).answer(nil)
		}
		q.awaitEntries(0)
	})
}

func TestHalvingKeepsKeyOrderAndRunsNothingBehindAHeldKey(t *testing.T) {
	eachWayToParkByKey(t, func(t *testing.T, start wayToPark) {
		for name, c := range map[string]struct {
			holds  bool
			stored []int
			states []string
		}{
			"free": {false, []int{0, 1, 3, 4, 5, 6, 7}, []string{"0/2 pending"}},
			"held": {true, []int{0, 1, 4, 6}, []string{"0/2 pending", "0/3 held by 0-0", "0/5 held by 0-0", "0/7 held by 0-0"}},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				tp := topicOfKeys(t, "abaababa")
				q := tp.queue(func(config *dlq.Config) { config.HoldKeys = c.holds })
				stored := make(chan []int, 100)
				start(q, tp.config(byKey), func(_ context.Context, msgs []*message.Message) error {
					if slices.Contains(numbersOf(msgs), 2) {
						return errDeclined
					}
					stored <- numbersOf(msgs)
					return nil
				})
				tp.awaitCommits(8)
				var all []int
				for len(stored) > 0 {
					all = append(all, <-stored...)
				}
				require.Equal(t, c.stored, all)
				require.Equal(t, c.states, q.states())
			})
		}
	})
}

func TestSecondHalfRunsNothingBehindAMessageThatTheFirstHasSkipped(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aabab"), newDesk(t)
	withBatchMiddleware(tp.queue(), tp.config(byKey), d.handle)
	d.expect(0, 1, 2, 3, 4).answer(dlq.Permanent(errDeclined))
	d.expect(0, 1).answer(millrace.BatchError{0: errDeclined})
	d.expect(0).answer(nil)
	d.expect(2, 4).answer(nil)
	d.expect(1, 3).answer(nil)
	tp.awaitCommits(5)
}

func TestQueuesRetryOfAWholeCallRunsNothingBehindANackedMessage(t *testing.T) {
	t.Parallel()
	for _, onRouter := range []bool{true, false} {
		tp, d := topicOfKeys(t, "aab"), newDesk(t)
		q, config := tp.queue(func(c *dlq.Config) { c.MaxAttempts = 3 }), tp.config(byKey)
		config.DeadLetters = q.Queue
		if onRouter {
			tp.consumeBacklog(config, d.handle, q.Middleware)
		} else {
			tp.consumeBacklog(config, q.BatchMiddleware(d.handle))
		}
		c := d.expect(0, 1, 2)
		c.msgs[0].Nack()
		c.answer(errDeclined)
		d.expect(2).answer(nil)
		d.expect(0, 1).answer(nil)
		tp.awaitCommits(3)
	}
}

func TestRetryAroundTheQueueRunsNothingBehindAHeldKey(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "abab"), newDesk(t)
	q, config := tp.queue(holdKeys), tp.config(byKey)
	config.DeadLetters = q.Queue
	tp.consumeBacklog(config, d.handle, middleware.Retry{MaxRetries: 3}.Middleware, q.Middleware)
	d.expect(0, 1, 2, 3).answer(millrace.BatchError{0: errDeclined, 1: dlq.Transient(errDeclined)})
	d.expect(1, 3).answer(nil)
	tp.awaitCommits(4)
	require.Equal(t, []string{"0/0 pending", "0/2 held by 0-0"}, q.states())
	require.Empty(t, d.calls)
}

func TestCheckpointInARetryAroundTheQueueCoversTheMessagesThatWereBehind(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aaa"), newDesk(t)
	q, config := tp.queue(), manual(tp.config(byKey))
	config.DeadLetters = q.Queue
	tp.consumeBacklog(config, d.handle, middleware.Retry{MaxRetries: 1}.Middleware, q.Middleware)
	d.expect(0, 1, 2).answer(millrace.BatchError{0: errDeclined})
	d.expect(0).answer(nil)
	c := d.expect(1, 2)
	require.NoError(t, millrace.Checkpoint(c.ctx, c.msgs[1]))
	require.Equal(t, []int64{3}, tp.commits())
}

func TestFailureThatIsNotParkedIsLoggedThoughMessagesAreBehindIt(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aab"), newDesk(t)
	m := withBatchMiddleware(tp.queue(), tp.config(byKey), d.handle)
	d.expect(0, 1, 2).answer(millrace.BatchError{0: dlq.Transient(errDeclined)})
	c := d.expect(0, 1)
	require.Equal(t, []int{2, 1}, attemptNumbers(c.msgs))
	c.answer(nil)
	m.stop()
	require.Contains(t, m.errorsOfCalls(), "1 of the batch failed; message 0: card declined")
}

func TestUndecodableRecordIsParkedOnlyAsTheOldestOfItsKey(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aaab"), newDesk(t)
	q, config := tp.queue(holdKeys), tp.config(byKey)
	config.Unmarshaler = rejecting("0/1")
	withBatchMiddleware(q, config, d.handle)
	c := d.expect(0, 3)
	require.Zero(t, q.Totals().Parked)
	c.answer(nil)
	tp.awaitCommits(4)
	require.Equal(t, []string{"0/1 pending", "0/2 held by 0-0"}, q.states())
	require.Empty(t, d.calls)
}

// requestReplays parks a message for each letter, which is its key, and asks for their replay. Their numbers begin at 100.
func (q *queue) requestReplays(keys string) {
	q.letters.create(1)
	var letters []*sarama.ProducerMessage
	for i, key := range strings.Split(keys, "") {
		letters = append(letters, q.letter(0, 100+i, nil))
		letters[i].Key = sarama.StringEncoder(key)
	}
	q.letters.send(letters...)
	q.process(everything, dlq.ProcessOptions{})
}

func TestReplaysGoFirstInTheirCallAndBeforeTheLiveRecordsOfTheirKeys(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "zzzzzzzzzz"+"acacc"), newDesk(t)
	q, w := tp.tappedQueue(patience)
	config := tp.keyBatches(byKey, 10)
	config.DeadLetters, config.BatchConsumerConfig.MaxWaitTime = q.Queue, time.Hour
	tp.consumeBatches(config, d.handle).awaitBuffered(15)
	d.next().answer(nil) // This full call shows that the member has read the queue, and so takes live records into their lanes.
	tp.awaitCommits(10)

	release := w.hold(kmsg.ListOffsets, kmsg.Fetch) // The requests may be written one by one, and the member must read them together.
	defer release()
	tp.queue().requestReplays("aba")
	release()
	d.expect(100, 101, 102, 11, 13, 14).answer(nil)
	tp.publishKeys("aaaaaaaa")
	d.expect(10, 12, 15, 16, 17, 18, 19, 20, 21, 22)
}

func TestReplayBehindAFailedOneOfItsKeyComesAgainAndIsNotCountedAsFailed(t *testing.T) {
	t.Parallel()
	bare := func(q *queue, config millrace.SubscriberConfig, h millrace.BatchHandlerFunc) *member {
		config.DeadLetters = q.Queue
		return q.source.consumeBacklog(config, h)
	}
	for name, start := range map[string]wayToPark{"with the middleware": withBatchMiddleware, "without": bare} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp, d := newTopic(t, 1), newDesk(t)
			q, config := tp.queue(), tp.keyBatches(byKey, 100)
			config.BatchConsumerConfig.MaxWaitTime = time.Hour // Replays have waited already.
			q.requestReplays("ababa")
			start(q, config, d.handle)
			d.expect(100, 101, 102, 103, 104).answer(millrace.BatchError{0: errUndecodable, 2: errUndecodable, 4: errDeclined})
			d.expect(102, 104).answer(millrace.BatchError{0: errDeclined})
			d.expect(104).answer(nil)
			var entries []dlq.Entry
			until(t, "the failures are stored", func() bool {
				entries = q.awaitEntries(2)
				return entries[0].Replays == 1 && entries[1].Replays == 1
			})
			require.Equal(t, []string{"0/100", "0/102"}, entryUUIDs(entries))
			require.Equal(t, []string{"undecodable", "card declined"}, []string{entries[0].Error, entries[1].Error})
		})
	}
}

func TestReplayBehindOneThatIsNackedInAHalfRunsOnlyOnce(t *testing.T) {
	t.Parallel()
	tp, d := newTopic(t, 1), newDesk(t)
	q := tp.queue()
	q.requestReplays("aa")
	m := withBatchMiddleware(q, tp.config(byKey), d.handle)
	d.expect(100, 101).answer(dlq.Permanent(errDeclined))
	c := d.expect(100)
	c.msgs[0].Nack()
	c.answer(nil)
	d.expect(101).answer(nil)
	m.awaitNothingInFlight()
	d.expectNone()
	require.Equal(t, []string{"0/100"}, entryUUIDs(q.awaitEntries(1)))
}
