package source

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// The ends are asked for every watchedPoll until watchFor after someone has looked, and otherwise every unwatchedPoll.
	watchedPoll, unwatchedPoll = time.Second, 5 * time.Second
	watchFor                   = 2 * time.Minute
	// slowAnswer is how long that request may take before the brokers count as lost.
	slowAnswer = 5 * time.Second
)

// Counters may be shared by several Sources.
type Counters struct {
	Rebalances, CommitFailures atomic.Uint64
}

// health is what keeps a Source from consuming.
type health struct {
	poll chan struct{} // signalled when someone begins to look

	mu            sync.Mutex
	membership    error          // why it has no assignment
	started       bool           // it has claimed all of its first assignment
	unclaimed     map[int32]bool // of that
	generation    int32
	claims        map[*Claim]struct{}
	faults        map[*Claim]fault
	ends, commits error
	askingSince   time.Time // zero between requests
	lookedAt      time.Time
}

// fault is one of fetching.
type fault struct {
	err   error
	until time.Time
}

func newHealth() *health {
	return &health{
		poll: make(chan struct{}, 1), membership: errors.New("no partitions are assigned yet"), generation: -1,
		claims: map[*Claim]struct{}{}, faults: map[*Claim]fault{},
	}
}

func (h *health) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *health) unassigned(err error) { h.update(func() { h.membership = err }) }

func (h *health) assigned(partitions []int32) {
	h.update(func() {
		h.membership, h.unclaimed = nil, map[int32]bool{}
		for _, partition := range partitions {
			h.unclaimed[partition] = true
		}
		h.started = h.started || len(partitions) == 0
	})
}

// Serving says that the claim's records are now being delivered.
func (c *Claim) Serving() {
	h := c.health
	h.update(func() {
		h.claims[c] = struct{}{}
		delete(h.faults, c)
		delete(h.unclaimed, c.partition)
		h.started = h.started || len(h.unclaimed) == 0
	})
}

// released takes whether the session goes on, as after a cooperative revocation.
func (h *health) released(c *Claim, sameSession bool) {
	h.update(func() {
		if sameSession {
			delete(h.unclaimed, c.partition)
			h.started = h.started || len(h.unclaimed) == 0
		}
		delete(h.claims, c)
		delete(h.faults, c)
	})
}

// fail notes a fault that counts until the claim next gets a record, or it has not recurred after a retry.
func (s *Source) fail(c *Claim, err error, retryAfter time.Duration) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		retryAfter += s.config.Sarama.Net.ReadTimeout // the next try takes as long to fail
	}
	s.health.update(func() {
		if !retry.Stopped(c.Draining()) {
			s.health.faults[c] = fault{err, time.Now().Add(retryAfter + 2*time.Second)}
			c.faulty.Store(true)
		}
	})
}

func (h *health) recovered(c *Claim) {
	if c.faulty.Load() && c.faulty.Swap(false) {
		h.update(func() { delete(h.faults, c) })
	}
}

// inGeneration counts a rebalance, which a cooperative member sees only as a claim that comes or goes.
func (s *Source) inGeneration(generation int32) {
	s.health.update(func() {
		if generation != s.health.generation {
			s.health.generation = generation
			s.config.Counters.Rebalances.Add(1)
		}
	})
}

func (h *health) committing(err error) { h.update(func() { h.commits = err }) }

// look needs mu.
func (h *health) look() {
	if time.Since(h.lookedAt) > watchFor {
		retry.Signal(h.poll)
	}
	h.lookedAt = time.Now()
}

// Ready returns nil if the Source is consuming, and otherwise why not.
func (s *Source) Ready() error {
	var lease error
	if s.group != nil {
		lease = s.group.heartbeats.err()
	}
	h := s.health
	h.mu.Lock()
	defer h.mu.Unlock()
	h.look()
	switch {
	case lease != nil:
		return fmt.Errorf("cannot be sure of its place in group %q, on %w", s.config.Group, conn.NameBrokers(s.config.Brokers, lease))
	case h.membership != nil:
		return h.membership
	case h.ends != nil:
		return conn.NameBrokers(s.config.Brokers, h.ends)
	case h.commits != nil:
		return fmt.Errorf("cannot commit: %w", h.commits)
	case !h.askingSince.IsZero() && time.Since(h.askingSince) > slowAnswer:
		return conn.NameBrokers(s.config.Brokers, fmt.Errorf("no answer for %v", slowAnswer))
	}
	for c, f := range h.faults {
		if time.Now().Before(f.until) {
			return fmt.Errorf("partition %d: %w", c.partition, f.err)
		}
	}
	if !h.started {
		return fmt.Errorf("partitions %v are not claimed yet", slices.Sorted(maps.Keys(h.unclaimed)))
	}
	return nil
}

// watchEnds keeps the claims' ends fresh, since a full claim fetches nothing. That also tests the brokers.
func (s *Source) watchEnds() {
	h, failures := s.health, 0
	for pause := watchedPoll; ; {
		select {
		case <-time.After(pause):
		case <-h.poll:
		case <-s.stop.Done():
			return
		}
		var (
			claims   []*Claim
			assigned bool
			err      error
		)
		h.update(func() {
			claims, assigned, h.askingSince = slices.Collect(maps.Keys(h.claims)), h.membership == nil, time.Now()
		})
		if assigned || len(claims) > 0 {
			err = s.refreshEnds(claims)
		}
		if failures++; err == nil {
			failures = 0
		}
		h.update(func() {
			if h.askingSince = (time.Time{}); failures != 1 { // one may be a leader that has moved
				h.ends = err
			}
			if pause = watchedPoll; err == nil && time.Since(h.lookedAt) > watchFor {
				pause = unwatchedPoll
			}
		})
	}
}

func (s *Source) refreshEnds(claims []*Claim) error {
	if len(claims) == 0 {
		return s.control.RefreshMetadata(s.config.Topic)
	}
	partitions := make([]int32, len(claims))
	for i, c := range claims {
		partitions[i] = c.partition
	}
	ends, err := logread.Ends(s.control, s.config.Topic, partitions...)
	for _, c := range claims {
		if end, ok := ends[c.partition]; ok {
			c.polledEnd.Store(end)
		}
	}
	if err == nil {
		s.checkLogs(claims)
	}
	return err
}
