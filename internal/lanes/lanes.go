// Package lanes decides which message runs next when many may be in flight. It
// is pure: no goroutine, clock, lock or Kafka client.
package lanes

import (
	"hash/maphash"
	"iter"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/heap"
)

// Scheduler holds one partition's items in lanes. A lane runs its items in order: one at a time, or
// several in one call. Each key has a lane of its own, so no key waits for another.
//
// A key is known by a seeded hash of 64 bits, which spares a copy of it. Two keys that collide only share a lane, and keep their order.
type Scheduler[T any] struct {
	seed      maphash.Seed
	byKey     map[uint64]*Lane[T] // the lanes that have items; nil if each item has a lane of its own
	ready     queue[*Lane[T]]     // the lanes that can start an item, in the order in which they could
	resting   heap.Of[*Lane[T]]   // the lanes whose oldest item waits for a retry
	retryTurn bool                // a lane whose rest is over goes before the ready ones next time
	spare     []*Lane[T]          // empty lanes, to be used again
	load      int                 // how many items the ready lanes have
}

// mostSpare is how many empty lanes are kept.
const mostSpare = 512

// Lane is the queue of one key's items.
type Lane[T any] struct {
	key           uint64
	items, urgent queue[T]
	one           [1]T // the memory of items while it has just one, which saves an allocation

	running    int  // how many of its oldest items, or of its oldest urgent ones, are in flight
	runsUrgent bool // says which of the two
	ready      bool // it is in Scheduler.ready
	load       int  // its part of Scheduler.load
	restUntil  time.Time
}

// Before reports whether the lane's rest ends before the other's.
func (l *Lane[T]) Before(other *Lane[T]) bool { return l.restUntil.Before(other.restUntil) }

// NewScheduler returns a Scheduler that keeps each key in order if ordered is set, and otherwise ignores keys.
func NewScheduler[T any](ordered bool) *Scheduler[T] {
	if ordered {
		return &Scheduler[T]{seed: maphash.MakeSeed(), byKey: map[uint64]*Lane[T]{}}
	}
	return &Scheduler[T]{}
}

// lane returns the key's lane, which is new if the key has no items.
func (s *Scheduler[T]) lane(key []byte) *Lane[T] {
	var hash uint64
	if s.byKey != nil {
		hash = maphash.Bytes(s.seed, key)
	}
	l := s.byKey[hash]
	if l == nil {
		if last := len(s.spare) - 1; last >= 0 {
			l, s.spare[last], s.spare = s.spare[last], nil, s.spare[:last]
		} else {
			l = &Lane[T]{}
		}
		l.items = l.one[:0]
		if s.byKey != nil {
			l.key, s.byKey[hash] = hash, l
		}
	}
	return l
}

// Add puts an item last in its key's lane. If it is behind another there, Add returns its place, which is valid until the next call.
// blocked says that the lane is running or resting, so that the item cannot start together with those before it.
func (s *Scheduler[T]) Add(key []byte, item T) (waiting *T, blocked bool) {
	l := s.lane(key)
	l.items = append(l.items, item)
	if len(l.items) == 2 {
		clear(l.one[:]) // the items have moved
	}
	s.offer(l)
	if len(l.items) == 1 && len(l.urgent) == 0 {
		return nil, false
	}
	return &l.items[len(l.items)-1], !l.ready || len(l.urgent) > 0
}

// AddUrgent puts an item ahead of those that wait in its key's lane, also of an item that rests.
func (s *Scheduler[T]) AddUrgent(key []byte, item T) {
	l := s.lane(key)
	l.urgent = append(l.urgent, item)
	s.offer(l)
}

// offer puts the lane among the ready ones, if it can start an item.
func (s *Scheduler[T]) offer(l *Lane[T]) {
	if !l.ready && l.running == 0 && (len(l.urgent) > 0 || len(l.items) > 0 && l.restUntil.IsZero()) {
		l.ready = true
		s.ready = append(s.ready, l)
	}
	s.recount(l)
}

// recount must follow each change to a lane that is or was ready.
func (s *Scheduler[T]) recount(l *Lane[T]) {
	s.load -= l.load
	l.load = 0
	if l.ready {
		l.load = len(l.front())
	}
	s.load += l.load
}

// front returns the items that the lane starts next.
func (l *Lane[T]) front() []T {
	if len(l.urgent) > 0 {
		return l.urgent
	}
	return l.items
}

// Load returns how many items could start now, if each ready lane started several. It leaves out the lanes that have rested.
func (s *Scheduler[T]) Load() int { return s.load }

// Ready yields the items that Load counts.
func (s *Scheduler[T]) Ready() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, l := range s.ready {
			for _, item := range l.front() {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// Next starts an item, or returns a nil lane. Done or Retry must follow. While no lane is ready it
// calls more, which adds one item or returns false. Retries and other items take turns, so neither starves.
func (s *Scheduler[T]) Next(now time.Time, more func() bool) (l *Lane[T], item T) {
	if s.retryTurn {
		l = s.rested(now)
	}
	s.retryTurn = l == nil
	if l == nil {
		for added := true; added; {
			added = len(s.ready) == 0 && more()
		}
		if len(s.ready) > 0 {
			l = s.ready.pop()
		} else {
			l = s.rested(now)
		}
		if l == nil {
			return nil, item
		}
	}
	return s.start(l)
}

// Probe is Next for an item that is to show whether anything can succeed. It takes the lane that became ready
// last, which is the likeliest to be past a run of bad items. Before that it calls more until that returns false, or most lanes are ready.
func (s *Scheduler[T]) Probe(now time.Time, more func() bool, most int) (l *Lane[T], item T) {
	if s.retryTurn {
		l = s.rested(now)
	}
	s.retryTurn = l == nil
	if l != nil {
		return s.start(l)
	}
	for added := true; added; {
		added = len(s.ready) < most && more()
	}
	last := len(s.ready) - 1
	if last < 0 {
		return s.Next(now, more)
	}
	l, s.ready[last], s.ready = s.ready[last], nil, s.ready[:last]
	return s.start(l)
}

func (s *Scheduler[T]) start(l *Lane[T]) (*Lane[T], T) {
	l.ready, l.running, l.runsUrgent = false, 1, len(l.urgent) > 0
	s.recount(l)
	return l, l.front()[0]
}

// Following returns the items that could join those that a lane has just started. The slice is valid until the Scheduler changes.
func (l *Lane[T]) Following() []T {
	if l.runsUrgent {
		return l.urgent[l.running:]
	}
	return l.items[l.running:]
}

// Extend starts the first of Following, in the same call as the lane's running items.
func (l *Lane[T]) Extend() { l.running++ }

// Advance ends the oldest of a lane's several running items. Done, Retry and PutBack
// act on the oldest that is left, and the running items behind that one wait again.
func (l *Lane[T]) Advance() {
	l.running--
	if l.runsUrgent {
		l.urgent.pop()
	} else {
		l.items.pop()
	}
}

// Items returns the lane's items, urgent ones aside. The slice is valid until the Scheduler changes.
func (l *Lane[T]) Items() []T { return l.items }

// rested returns a lane whose rest is over, and which is neither running nor ready.
func (s *Scheduler[T]) rested(now time.Time) *Lane[T] {
	for len(s.resting) > 0 && !s.resting[0].restUntil.After(now) {
		l := s.resting.Pop()
		l.restUntil = time.Time{}
		if l.running == 0 && !l.ready {
			return l
		}
	}
	return nil
}

// Done ends the lane's running item. The lane may then become another key's.
func (s *Scheduler[T]) Done(l *Lane[T]) {
	l.Advance()
	l.running = 0
	if len(l.items)+len(l.urgent) > 0 {
		s.offer(l)
		return
	}
	delete(s.byKey, l.key)
	if len(s.spare) < mostSpare {
		*l = Lane[T]{}
		s.spare = append(s.spare, l)
	}
}

// Retry replaces the lane's running item, which must not be urgent, and lets it rest until a time that is not zero.
func (s *Scheduler[T]) Retry(l *Lane[T], item T, at time.Time) {
	l.running, l.items[0], l.restUntil = 0, item, at
	s.resting.Push(l)
	s.offer(l)
}

// Yield makes the next item one that has not rested, if there is one.
func (s *Scheduler[T]) Yield() { s.retryTurn = false }

// PutBack replaces the lane's running item, which is to start again without a rest. The lane goes before the other ready ones.
func (s *Scheduler[T]) PutBack(l *Lane[T], item T) {
	if l.runsUrgent {
		l.urgent[0] = item
	} else {
		l.items[0] = item
	}
	l.running, l.ready = 0, true
	s.ready = slices.Insert(s.ready, 0, l)
	s.recount(l)
}

// NextRetry returns when the first rest ends, or zero.
func (s *Scheduler[T]) NextRetry() (at time.Time) {
	if len(s.resting) > 0 {
		return s.resting[0].restUntil
	}
	return at
}

// Waiting yields the items that are behind another of their key and not running, urgent ones aside.
func (s *Scheduler[T]) Waiting() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, l := range s.byKey {
			head := 1
			if !l.runsUrgent {
				head = max(1, l.running)
			}
			for _, item := range l.items[min(head, len(l.items)):] {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// DropLast removes a key's last item, which must be one that Waiting yields.
func (s *Scheduler[T]) DropLast(key []byte) {
	l := s.byKey[maphash.Bytes(s.seed, key)]
	last := len(l.items) - 1
	clear(l.items[last:])
	l.items = l.items[:last]
	s.recount(l)
}

// Heads yields each ready lane that has no urgent item, with its oldest item.
func (s *Scheduler[T]) Heads() iter.Seq2[*Lane[T], T] {
	return func(yield func(*Lane[T], T) bool) {
		for _, l := range s.ready {
			if len(l.urgent) == 0 && !yield(l, l.items[0]) {
				return
			}
		}
	}
}

// Drop removes a lane that Heads yields, and that has no other item.
func (s *Scheduler[T]) Drop(l *Lane[T]) {
	s.ready = slices.DeleteFunc(s.ready, func(other *Lane[T]) bool { return other == l })
	s.load -= l.load
	delete(s.byKey, l.key)
}

// queue is first in, first out.
type queue[T any] []T

func (q *queue[T]) pop() T {
	first := (*q)[0]
	clear((*q)[:1])
	if len(*q) == 1 {
		*q = (*q)[:0] // keeps its memory
	} else {
		*q = (*q)[1:]
	}
	return first
}
