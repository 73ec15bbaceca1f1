package tests

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

var (
	firstStorm = flag.Int("storm.first", 0, "the first seed of TestBatchesLoseNothingInARandomStorm")
	storms     = flag.Int("storm.count", 10, "how many seeds it runs")
)

// storm is a program under the Batch model, and the faults that it meets. A seed fixes its settings, but not the timing.
type storm struct {
	partitions, rows, batchSize, maxAttempts int

	breaker, replays, rate bool
	rowByRow               bool // the batch handler returns a BatchError
	transient              bool // some failures are marked so, and the nack repeats what is behind them
	checkpoints            bool

	bad map[id]error

	mu     sync.Mutex
	random *rand.Rand
	outage int // how many more calls fail
}

var errPanics = errors.New("the handler panics")

func newStorm(seed int) *storm {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	s := &storm{
		partitions: 1 + random.IntN(4), rows: 40, batchSize: 1 + random.IntN(20), maxAttempts: 1 + random.IntN(3),
		breaker: !oneIn(5), replays: oneIn(2), rate: oneIn(4), rowByRow: oneIn(3), transient: oneIn(3), checkpoints: oneIn(4),
		bad: map[id]error{}, random: random,
	}
	causes := []error{errDeclined, errDeclined, errPanics, dlq.Permanent(errDeclined)}
	for range random.IntN(3 * s.partitions) {
		s.bad[id{int32(random.IntN(s.partitions)), random.IntN(s.rows)}] = causes[random.IntN(len(causes))]
	}
	return s
}

func (s *storm) roll(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

// fault decides how a call of the database ends.
func (s *storm) fault(ctx context.Context, c dbCall) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch n := s.random.IntN(100); {
	case s.outage > 0:
		s.outage--
		return errDown
	case n < 3:
		s.outage = s.random.IntN(16)
		return errDown
	case n < 7:
		millrace.PauseFor(ctx, 2*time.Millisecond)
		return errDown
	case n < 11 && s.transient:
		return dlq.Transient(errDown)
	}
	for _, row := range c.rows {
		if s.bad[row.id] != nil {
			return s.bad[row.id]
		}
	}
	return nil
}

func (s *storm) handler(r *rig) millrace.BatchHandlerFunc {
	return func(ctx context.Context, msgs []*message.Message) error {
		if s.rowByRow && r.style.whole {
			return r.insertEach(ctx, msgs)
		}
		err := r.db.insert(ctx, msgs...)
		if errors.Is(err, errPanics) {
			panic(err)
		}
		if err == nil && s.checkpoints && s.roll(8) == 0 {
			_ = millrace.Checkpoint(ctx, msgs...) // Only what it covers matters here.
		}
		return err
	}
}

// pauseAtRandom pauses and resumes partitions until the test ends.
func (s *storm) pauseAtRandom(t *testing.T, r *rig, m *member) {
	m.handlers.Go(func() {
		for t.Context().Err() == nil {
			time.Sleep(time.Duration(s.roll(60)) * time.Millisecond)
			m.Pause(r.name, int32(s.roll(s.partitions)))
			time.Sleep(time.Duration(s.roll(5)) * time.Millisecond)
			m.Resume("")
		}
	})
	t.Cleanup(m.handlers.Wait)
}

func TestBatchesLoseNothingInARandomStorm(t *testing.T) {
	t.Parallel()
	styles := reacting(slices.Concat(batchHandlers, batchHandlers[:1], oneByOneBatches), parks)
	for seed := *firstStorm; seed < *firstStorm+*storms; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			s, style := newStorm(seed), styles[seed%len(styles)]
			t.Logf("%v %+v", style, s)
			r := newRig(t, style, s.partitions, func(c *dlq.Config) {
				c.MaxAttempts = s.maxAttempts
				if s.replays {
					c.RetrySchedule = []time.Duration{time.Millisecond, time.Millisecond}
				}
			})
			r.settings.BatchConsumerConfig.MaxBatchSize, r.settings.BatchConsumerConfig.MaxWaitTime = s.batchSize, 2*time.Millisecond
			if s.breaker { // ParkAfter ends the stalls that the contract admits.
				r.settings.Breaker = &millrace.BreakerConfig{
					Failures: 2 + s.roll(9), MinWait: time.Millisecond, MaxWait: 10 * time.Millisecond, ParkAfter: 300 * time.Millisecond,
				}
			}
			if s.rate {
				r.settings.MaxRate = 2000
			}
			r.fill(s.rows)
			r.db.onCall(s.fault)

			m, h := r.newMember(), s.handler(r)
			runRouter(t, func(router *message.Router) {
				router.AddMiddleware(r.dlq.Middleware)
				if style.whole {
					millrace.AddBatchHandler(router, "insert", r.name, m.Subscriber, h)
					return
				}
				router.AddConsumerHandler("insert", r.name, m.Subscriber, func(msg *message.Message) error {
					return h(msg.Context(), []*message.Message{msg})
				})
			})
			s.pauseAtRandom(t, r, m)
			r.awaitAllCommitted()
			s.check(t, r)
		})
	}
}

func (s *storm) check(t *testing.T, r *rig) {
	var parked []string // The queue is read first, since a replay is stored before its entry goes.
	if r.parked() > 0 {
		parked = entryUUIDs(r.dlq.preview(dlq.Query{}))
	}
	inOrder := r.style.whole && !s.rowByRow
	stored, lastStored, furthest := map[id]bool{}, map[int32]int{}, map[int32]int{}
	for _, c := range r.db.history() {
		for _, row := range c.rows {
			succeeded := c.err == nil && !c.ended.IsZero()
			if inOrder || !s.transient {
				require.False(t, stored[row.id], "call %d runs %v after its success", c.number, row.id)
			}
			stored[row.id] = stored[row.id] || succeeded
			if row.info.Replay {
				continue
			}
			require.Less(t, furthest[row.partition]-row.n, s.batchSize, "call %d: a record has run a whole batch ahead of %v", c.number, row.id)
			furthest[row.partition] = max(furthest[row.partition], row.n)
			if inOrder && succeeded {
				require.GreaterOrEqual(t, row.n, lastStored[row.partition], "call %d stores %v out of order", c.number, row.id)
				lastStored[row.partition] = row.n
			}
		}
	}
	require.Empty(t, r.publishedIDs(func(i id) bool { return !stored[i] && !slices.Contains(parked, i.String()) }), "lost")
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(parked))), len(parked), "parked twice")
}
