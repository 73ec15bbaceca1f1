package tests

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

var byKeySeed = flag.Uint64("bykey.seed", 1, "the seed of the random test of batches by key")

// fickleStore is a batch handler for all members of a group. It fails in every way, and notes each promise that is broken.
type fickleStore struct {
	keyOrder bool // no key is in two calls, and a key's live records succeed in order
	holds    bool // its replays do too
	poisoned bool // some records fail until they are replayed
	size     int

	mu      sync.Mutex
	dice    *rand.Rand
	healed  bool
	running map[string]bool
	last    map[string]int // the number of each key's latest message that is stored
	stored  map[id]bool
	replays int
	faults  []string
}

func (s *fickleStore) fault(format string, args ...any) {
	s.faults = append(s.faults, fmt.Sprintf(format, args...))
}

func lineOf(msg *message.Message) string { return fmt.Sprint(idOf(msg).partition, "/", keyOf(msg)) }

func isReplayed(msg *message.Message) bool {
	info, _ := millrace.MessageInfoFromCtx(msg.Context())
	return info.Replay
}

func (s *fickleStore) handle(ctx context.Context, msgs []*message.Message) error {
	lines, takes := s.begin(ctx, msgs)
	time.Sleep(takes)

	s.mu.Lock()
	defer s.mu.Unlock()
	for line := range lines {
		delete(s.running, line)
	}
	switch roll := s.dice.IntN(20); {
	case s.healed:
	case roll == 0:
		panic("no ink")
	case roll == 1:
		return dlq.Transient(errDeclined)
	case roll == 2:
		return dlq.Permanent(errDeclined)
	case roll < 5:
		return errDeclined
	}
	return s.storeSome(msgs)
}

// begin checks the shape of a call. It returns the call's keys, and how long it is to take.
func (s *fickleStore) begin(ctx context.Context, msgs []*message.Message) (lines map[string]bool, takes time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	partition, _ := millrace.MessagePartitionFromCtx(ctx)
	live := msgs
	for len(live) > 0 && isReplayed(live[0]) {
		live = live[1:]
		s.replays++
	}
	foreign := func(msg *message.Message) bool { return idOf(msg).partition != partition }
	if len(msgs) > s.size || slices.ContainsFunc(msgs, foreign) || slices.ContainsFunc(live, isReplayed) || !slices.IsSorted(numbersOf(live)) {
		s.fault("a call of partition %d has %v", partition, uuids(msgs))
	}
	lines = map[string]bool{}
	for _, msg := range msgs {
		lines[lineOf(msg)] = true
	}
	for line := range lines {
		if s.keyOrder && s.running[line] {
			s.fault("key %s is in two calls; one has %v", line, uuids(msgs))
		}
		s.running[line] = true
	}
	return lines, time.Duration(s.dice.IntN(3000)) * time.Microsecond
}

// storeSome fails some messages singly, and stores the others. It skips those behind a failed one of their key, and names only a few of them.
func (s *fickleStore) storeSome(msgs []*message.Message) error {
	failed, failedLines := millrace.BatchError{}, map[string]bool{}
	for i, msg := range msgs {
		line, roll := lineOf(msg), s.dice.IntN(30)
		switch {
		case s.keyOrder && failedLines[line]:
			if roll < 10 {
				failed[i] = dlq.Permanent(errUndecodable)
			}
			continue
		case deliveryIsNacked(msg): // An earlier call has nacked it, which cannot be taken back.
		case s.poisoned && idOf(msg).n%23 == 5 && !isReplayed(msg):
			failed[i] = errUndecodable
		case s.healed || roll > 3:
			s.store(msg)
			continue
		case roll == 0:
			msg.Nack()
		case roll == 1:
			failed[i] = dlq.Transient(errDeclined)
		default:
			failed[i] = errDeclined
		}
		failedLines[line] = true
	}
	return failed
}

func deliveryIsNacked(msg *message.Message) bool {
	select {
	case <-msg.Nacked():
		return true
	default:
		return false
	}
}

func (s *fickleStore) store(msg *message.Message) {
	i, line := idOf(msg), lineOf(msg)
	if s.stored[i] {
		s.fault("%v is stored twice", i)
	}
	s.stored[i] = true
	if s.keyOrder && (s.holds || !isReplayed(msg)) {
		if i.n < s.last[line] {
			s.fault("%v of key %s is stored after %d", i, line, s.last[line])
		}
		s.last[line] = i.n
	}
}

func (s *fickleStore) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.stored)
}

func (s *fickleStore) heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.healed = true
}

// fickleProgram is one way to run a fickleStore.
type fickleProgram struct {
	setup
	parks, holds, router, breaker bool
}

// join starts a member, and returns a function that stops it.
func (p fickleProgram) join(tp *topic, store *fickleStore, dice *rand.Rand) (leave func()) {
	config := tp.keyBatches(p.setup, 1+dice.IntN(store.size))
	config.MaxInFlight, config.NackResendSleep = 1+dice.IntN(6), 2*time.Millisecond
	config.BatchConsumerConfig.MaxWaitTime = time.Duration(dice.IntN(2)) * 5 * time.Millisecond
	config.IdleInterval = time.Duration(dice.IntN(2)) * 50 * time.Millisecond
	if p.breaker {
		config.Breaker = &millrace.BreakerConfig{Failures: 4, MinWait: time.Millisecond, MaxWait: 20 * time.Millisecond}
	}
	h, closeQueue := millrace.BatchHandlerFunc(store.handle), func() error { return nil }
	chain := []message.HandlerMiddleware{middleware.Retry{MaxRetries: 1}.Middleware}
	if p.parks {
		q := tp.queue(func(c *dlq.Config) {
			c.HoldKeys, c.MaxAttempts, c.RetrySchedule = p.holds, 1+dice.IntN(2), []time.Duration{10 * time.Millisecond}
		})
		config.DeadLetters, closeQueue = q.Queue, q.Close
		chain = slices.Insert(chain, dice.IntN(2), q.Middleware)
		if !p.router {
			h = q.BatchMiddleware(h)
		}
	}
	if !p.router {
		m := tp.consumeBatches(config, h)
		return func() {
			m.stop()
			require.NoError(tp.t, closeQueue())
		}
	}
	sub, logs := newSubscriber(tp.t, config)
	router := runRouter(tp.t, func(router *message.Router) {
		millrace.AddBatchHandler(router, "load", tp.name, sub, h).AddMiddleware(chain...)
	})
	logs.await("Joined")
	return func() { require.NoError(tp.t, errors.Join(router.Close(), sub.Close(), closeQueue())) }
}

func TestBatchesByKeyLoseNothingAndKeepOrderThroughFailuresReplaysRebalancesAndRestarts(t *testing.T) {
	t.Parallel()
	cooperating := setup{model: millrace.KeyConcurrent, membership: cooperative}
	for name, p := range map[string]fickleProgram{
		"nacks":                      {setup: byKey},
		"Retry":                      {setup: cooperating, router: true},
		"parks":                      {setup: cooperating, parks: true},
		"parks on a Router, breaker": {setup: byKey, parks: true, router: true, breaker: true},
		"holds, breaker":             {setup: byKey, parks: true, holds: true, breaker: true},
		"holds on a Router":          {setup: cooperating, parks: true, holds: true, router: true},
		"unordered, parks":           {setup: inNoOrder, parks: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p.run(t, *byKeySeed)
		})
	}
}

func (p fickleProgram) run(t *testing.T, seed uint64) {
	const rounds, perRound = 6, 25
	tp, dice := newTopic(t, 2), rand.New(rand.NewPCG(seed, 1))
	store := &fickleStore{
		keyOrder: p.model == millrace.KeyConcurrent, holds: p.holds, poisoned: p.parks, size: 12, dice: rand.New(rand.NewPCG(seed, 2)),
		running: map[string]bool{}, last: map[string]int{}, stored: map[id]bool{},
	}
	operator := tp.queue()
	replayAll := func() (drained bool) {
		return !p.parks || operator.process(everything, dlq.ProcessOptions{}).Matched == 0 && len(operator.preview(dlq.Query{Limit: 1})) == 0
	}

	leave := []func(){p.join(tp, store, dice)}
	for round := range rounds {
		before := store.count()
		tp.publishKeyed(perRound, func(int) string { return strconv.Itoa(max(0, dice.IntN(12)-4)) }) // Key 0 is hot.
		until(t, "the round has begun", func() bool {
			replayAll()
			return store.count() > before
		})
		if round%3 != 0 {
			leave[0]()
			leave = leave[1:]
		}
		if round%3 != 1 {
			leave = append(leave, p.join(tp, store, dice))
		}
	}
	tp.awaitCommits(rounds*perRound, rounds*perRound)
	store.heal()
	until(t, "nothing is parked", replayAll)
	leave[0]()

	require.Empty(t, store.faults)
	require.Equal(t, tp.total(), store.count())
	require.Equal(t, p.parks, store.replays > 0, "whether there were replays")
}
