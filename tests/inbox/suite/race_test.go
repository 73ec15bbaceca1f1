//go:build postgres

package suite

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/inbox"
)

// race runs consumers side by side. Having no group, each gets every record and all share their notes, as two members do that both take a partition for theirs.
func (s *shop) race(config millrace.SubscriberConfig, consumers ...func(context.Context, *millrace.Subscriber) error) (wait func()) {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	var all errgroup.Group
	for _, consume := range consumers {
		job := s.jobAsGiven(config)
		all.Go(func() error { return consume(ctx, job) })
	}
	return func() {
		defer cancel()
		require.NoError(s.t, all.Wait())
		require.NoError(s.t, ctx.Err())
	}
}

func TestSecondMemberWaitsForTheFirstOnesOutcome(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read%20committed", "serializable"} {
		for outcome, want := range map[error]string{nil: "first", errDeclined: "later"} {
			t.Run(isolation+"/"+want, func(t *testing.T) {
				s := newShop(t, 1)
				s.db = open(t, s.address+"&default_transaction_isolation="+isolation)
				s.publish("a1")
				var runs tally
				release := make(chan struct{})
				member := func(ctx context.Context, job *millrace.Subscriber) error {
					return job.Consume(ctx, s.topic, func(msg *message.Message) error {
						if runs.add(msg) > 1 {
							return enter(msg.Context(), "later")
						}
						err := enter(msg.Context(), "first")
						<-release
						return errors.Join(err, outcome)
					}, s.inbox(inbox.Config{}).Middleware)
				}
				wait := s.race(plain, member, member)
				s.await("the first member runs", func() bool { return runs.of("a1") > 0 })
				s.awaitWaiters(1)
				close(release)
				wait()
				require.Equal(t, want, s.ledger())
			})
		}
	}
}

func TestMembersThatRaceThroughATopicBookEachRecordOnce(t *testing.T) {
	s := newShop(t, 2)
	want := numbered("a", 300) + " " + numbered("b", 300)
	s.write(slices.Concat(recordsOf(numbered("a", 300), record{}), recordsOf(numbered("b", 300), record{partition: 1}))...)
	var all sync.WaitGroup
	all.Add(3)
	together := func() func() { return sync.OnceFunc(func() { all.Done(); all.Wait() }) }
	singly := func(ctx context.Context, job *millrace.Subscriber) error {
		meet, h := together(), through(s.box, book)
		return job.Consume(ctx, s.topic, func(msg *message.Message) error { meet(); return h(msg) })
	}
	batches := func(ctx context.Context, job *millrace.Subscriber) error {
		meet, h := together(), s.box.BatchMiddleware(each(book))
		return job.ConsumeBatches(ctx, s.topic, func(ctx context.Context, msgs []*message.Message) error { meet(); return h(ctx, msgs) })
	}
	s.race(millrace.SubscriberConfig{ConsumerModel: millrace.Batch, BatchConsumerConfig: &millrace.BatchConsumerConfig{MaxBatchSize: 7}}, singly, singly, batches)()
	require.Equal(t, want, s.ledgerOf("a")+" "+s.ledgerOf("b"))
}

// A third transaction holds the middle key, so that each batch stops with the notes that it makes before that one.
func TestOverlappingBatchesDoNotDeadlock(t *testing.T) {
	s := newShop(t, 1)
	s.CreateTopic(s.topic+".reversed", 1, nil)
	s.write(slices.Concat(recordsOf("a1 a2 a3", record{}), recordsOf("a3 a2 a1", record{topic: s.topic + ".reversed"}))...)
	box := s.inbox(inbox.Config{Key: byPayload})
	h := box.BatchMiddleware(each(book))
	failures := make(chan error, 2)
	member := func(topic string) func(context.Context, *millrace.Subscriber) error {
		return func(ctx context.Context, job *millrace.Subscriber) error {
			return job.ConsumeBatches(ctx, topic, func(ctx context.Context, msgs []*message.Message) error {
				failures <- h(ctx, msgs)
				return nil
			})
		}
	}
	var wait func()
	require.NoError(t, through(box, func(msg *message.Message) error {
		wait = s.race(inBatches, member(s.topic), member(s.topic+".reversed"))
		s.awaitWaiters(2)
		return book(msg)
	})(message.NewMessage("", []byte("a2"))))
	wait()
	require.NoError(t, errors.Join(<-failures, <-failures))
	require.ElementsMatch(t, strings.Fields("a1 a2 a3"), strings.Fields(s.ledger()))
}

// Prune has deleted the note and waits for the block, so the message comes while the note is on its way from the one table to the other.
func TestMessageThatMeetsPruneHalfwayDoesNotRunAgain(t *testing.T) {
	s := newShop(t, 1)
	s.publish("a1")
	s.consume(plain, book, s.box.Middleware)
	s.passTwoDays()
	holder, err := s.db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = holder.ExecContext(t.Context(), `LOCK TABLE millrace_inbox_pruned IN SHARE MODE`)
	require.NoError(t, err)
	var both errgroup.Group
	both.Go(func() error {
		_, err := s.box.Prune(t.Context(), day)
		return err
	})
	s.awaitWaiters(1)

	var seen tally
	job, ended := s.job(plain), make(chan struct{})
	both.Go(func() error {
		defer close(ended)
		return job.Consume(t.Context(), s.topic, book, seen.middleware, s.box.Middleware)
	})
	s.await("the message is done with, or waits for Prune", func() bool { return isClosed(ended) || s.waiters() > 1 })
	require.NoError(t, holder.Rollback())
	require.NoError(t, both.Wait())
	require.Equal(t, 1, seen.of("a1"))
	require.Equal(t, "a1", s.ledger())
}
