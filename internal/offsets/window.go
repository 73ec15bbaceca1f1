// Package offsets decides what may be committed. It is pure: no goroutine,
// clock, lock or Kafka client.
package offsets

import "slices"

// Window holds the records of one partition that were received and are not yet
// finished, oldest first. It follows what was received and never counts
// offsets, because compaction and transactions leave gaps.
type Window[T any] struct {
	ring  []entry[T] // its length is zero or a power of two
	head  int        // index in ring of the oldest record
	count int
	lent  int // how many of the oldest records At has handed out; at most count
	stale int // how many records, from the oldest on, are stale
	bytes int
	next  int64
}

type entry[T any] struct {
	offset int64
	size   int
	stale  bool // the log no longer has it, and its offset may be another record's
	value  T
}

// Next returns the offset at which fetching goes on.
func (w *Window[T]) Next() int64 { return w.next }

// MoveTo makes fetching go on at offset, and records already received stay. A
// lower offset than before means that the log was replaced.
func (w *Window[T]) MoveTo(offset int64) {
	if offset < w.next {
		w.Truncate(0)
	}
	w.next = offset
}

// Truncate notes that the log has lost its records from an offset on. Those already received
// stay, but no longer count for the position. Fetching goes on at that offset at the latest.
func (w *Window[T]) Truncate(offset int64) {
	for i := range w.count {
		e := w.slot(i)
		e.stale = e.stale || e.offset >= offset
	}
	w.countStale()
	w.next = min(w.next, offset)
}

func (w *Window[T]) countStale() {
	for w.stale < w.count && w.slot(w.stale).stale {
		w.stale++
	}
}

// Position returns the offset to commit: reading from there misses no
// unfinished record of the present log.
func (w *Window[T]) Position() int64 {
	if w.count == w.stale {
		return w.next
	}
	return w.slot(w.stale).offset
}

// PositionAfter is Position if the records at the offsets in done, which ascend, were finished too.
func (w *Window[T]) PositionAfter(done []int64) int64 {
	for i := w.stale; i < w.count; i++ {
		if _, found := slices.BinarySearch(done, w.slot(i).offset); !found && !w.slot(i).stale {
			return w.slot(i).offset
		}
	}
	return w.next
}

// Len returns the number of unfinished records.
func (w *Window[T]) Len() int { return w.count }

// Bytes returns the sum of their sizes.
func (w *Window[T]) Bytes() int { return w.bytes }

// Push adds a received record.
func (w *Window[T]) Push(offset int64, size int, value T) {
	if w.count == len(w.ring) {
		grown := make([]entry[T], max(16, 2*len(w.ring)))
		n := copy(grown, w.ring[w.head:])
		copy(grown[n:], w.ring[:w.head])
		w.ring, w.head = grown, 0
	}
	*w.slot(w.count) = entry[T]{offset: offset, size: size, value: value}
	w.count++
	w.bytes += size
	w.next = offset + 1
}

// At returns the i-th unfinished record, if there is one.
func (w *Window[T]) At(i int) (value T, ok bool) {
	if i >= w.count {
		return value, false
	}
	w.lent = max(w.lent, i+1)
	return w.slot(i).value, true
}

// Oldest returns the size of the oldest record, and whether the log no longer has it.
func (w *Window[T]) Oldest() (size int, stale bool) { return w.slot(0).size, w.stale > 0 }

// Restart drops every record, and makes fetching go on at an earlier offset of the same log.
func (w *Window[T]) Restart(offset int64) { *w = Window[T]{next: offset} }

// Finish removes the oldest record, which At must have handed out.
func (w *Window[T]) Finish() {
	if w.lent == 0 {
		panic("offsets: Finish without a record handed out")
	}
	w.clear(0)
	w.head = (w.head + 1) & (len(w.ring) - 1)
	w.lent--
	w.stale = max(w.stale-1, 0)
	w.countStale()
}

// TakeBack notes that the records At has handed out are no longer in use.
func (w *Window[T]) TakeBack() { w.lent = 0 }

// Shed drops the newest records until the rest fit in limit bytes, and moves
// Next back so that they are fetched again. It keeps the oldest record, those
// handed out, and all up to the last that the log no longer has. It reports
// whether it dropped any.
func (w *Window[T]) Shed(limit int) bool {
	before := w.count
	for w.bytes > limit && w.count > max(w.lent, 1) && !w.slot(w.count-1).stale {
		w.next = w.slot(w.count - 1).offset
		w.clear(w.count - 1)
	}
	return w.count < before
}

func (w *Window[T]) slot(i int) *entry[T] { return &w.ring[(w.head+i)&(len(w.ring)-1)] }

func (w *Window[T]) clear(i int) {
	e := w.slot(i)
	w.bytes -= e.size
	w.count--
	*e = entry[T]{}
}
