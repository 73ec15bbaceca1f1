package suite

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/inbox"
)

const day = 24 * time.Hour

// passTwoDays makes the present notes old.
func (s *shop) passTwoDays() {
	s.exec(`UPDATE millrace_inbox SET noted_at = noted_at - $1`, int(2*day/time.Second))
}

func (s *shop) prune(olderThan time.Duration) int {
	s.t.Helper()
	n, err := s.box.Prune(s.t.Context(), olderThan)
	require.NoError(s.t, err)
	return n
}

func numbered(key string, n int) string {
	var words strings.Builder
	for i := range n {
		fmt.Fprintf(&words, "%s%d ", key, i)
	}
	return strings.TrimSpace(words.String())
}

func TestRewindPastPruneNeitherDoublesNorSkipsSilently(t *testing.T) {
	eachWayToBatch(t, func(t *testing.T, s *shop, run batchJob) {
		s.publish("a1 a2")
		run(nil, each(book))
		s.passTwoDays()
		s.publish("a3")
		run(nil, each(book))
		require.Equal(t, 0, s.prune(3*day))
		require.Equal(t, 2, s.prune(day))
		require.Equal(t, 1, s.number(`SELECT count(*) FROM millrace_inbox`))

		s.write(recordsOf("a4", record{at: newYear})...) // An old timestamp alone does not make a record doubtful.
		run(s.queue(dlq.Config{}), each(book))
		require.Equal(t, "a1 a2 a3 a4", s.ledger())
		s.requireParked("a1 a2", "is pruned")
	}, millrace.Batch)
}

func TestDeadLetterIsReplayedAfterItsNeighboursArePruned(t *testing.T) {
	s := newShop(t, 1)
	queue := s.queue(dlq.Config{})
	s.publish("a1 a2 a3 a4")
	s.serve(queue, bookBut("a2", "a3"))
	s.liveOnly(queue, bookBut("a2")) // a3 takes effect, and its dead letter stays.
	s.passTwoDays()
	require.Equal(t, 3, s.prune(day))

	result := s.process(queue, dlq.ProcessOptions{Handler: through(s.box, book)})
	require.Equal(t, dlq.Result{Matched: 2, Resolved: 1, Failed: 1}, result)
	require.Equal(t, "a1 a4 a3 a2", s.ledger())
	s.requireParked("a3", "is pruned")
}

func TestPrunedOffsetsDoNotHideARecreatedTopic(t *testing.T) {
	s := newShop(t, 1)
	s.write(recordsOf("a1 a2", record{at: newYear})...)
	s.consume(plain, book, s.box.Middleware)
	s.passTwoDays()
	require.Equal(t, 2, s.prune(day))

	s.recreate()
	s.write(record{value: "b1", at: newYear.Add(time.Millisecond)}, record{value: "b2", at: newYear})
	s.consume(plain, book, s.queue(dlq.Config{}).Middleware, s.box.Middleware)
	require.Equal(t, "a1 a2 b1", s.ledger())
	s.requireParked("b2", "is pruned")
}

func TestPruneKeepsNotesByKey(t *testing.T) {
	s := newShop(t, 1)
	s.box = s.inbox(inbox.Config{Key: byPayload})
	long := strings.Repeat("b", 300)
	s.publish("orders/0@0/0 " + long)
	s.consume(plain, book, s.box.Middleware)
	s.passTwoDays()
	require.Equal(t, 0, s.prune(day))
	s.consume(plain, book, s.box.Middleware)
	require.Equal(t, "orders/0@0/0 "+long, s.ledger())
}

func TestPrunesBesideARewindLetNothingRunAgain(t *testing.T) {
	const n = 8500 // more than a block, and than several of Prune's transactions
	s := newShop(t, 1)
	s.publish(numbered("a", n))
	runs := 0
	h := s.box.BatchMiddleware(func(_ context.Context, msgs []*message.Message) error { runs += len(msgs); return nil })
	config := batchesUnder(millrace.Unordered)
	s.consumeBatches(config, h)
	s.passTwoDays()

	var (
		prunes errgroup.Group
		pruned [2]int
		began  bool
	)
	refused := 0
	rewound := func(ctx context.Context, msgs []*message.Message) error {
		for i := 0; i < len(pruned) && !began; i++ {
			prunes.Go(func() (err error) {
				pruned[i], err = s.box.Prune(t.Context(), day)
				return err
			})
		}
		began = true
		refused += refusals(h(ctx, msgs))
		return nil
	}
	s.consumeBatches(config, rewound)
	require.NoError(t, prunes.Wait())
	require.Equal(t, n, pruned[0]+pruned[1])
	require.Equal(t, n, runs)

	refused = 0
	s.consumeBatches(config, rewound)
	require.Equal(t, n, refused)
	require.Equal(t, n, runs)
	require.Equal(t, 0, s.number(`SELECT count(*) FROM millrace_inbox`))
	require.Equal(t, 2, s.number(`SELECT count(*) FROM millrace_inbox_pruned`))
}

// refusals counts the messages that a batch's error says to be pruned.
func refusals(err error) (n int) {
	failed, _ := errors.AsType[millrace.BatchError](err)
	for _, failure := range failed {
		if strings.Contains(failure.Error(), "is pruned") {
			n++
		}
	}
	return n
}
