package lanes

import "slices"

// Slots shares a number of places in flight among partitions. A free slot goes to the partition
// that holds the fewest, so a partition whose messages are slow cannot gather them all. But a partition
// that is passed over for long gets a turn, up to half of the slots, so a slow message does not starve it.
type Slots[T any] struct {
	size, free int
	grants     int // how many times a slot was taken
	holders    []*Holder[T]
	turn       int // the index of the holder that wins a tie
}

// Holder is a partition's share of the slots.
type Holder[T any] struct {
	Value T
	// Wants is whether the partition may have something to run.
	Wants    bool
	held     int
	servedAt int // the value of Slots.grants when the partition last took a slot
}

// NewSlots returns n free slots.
func NewSlots[T any](n int) *Slots[T] { return &Slots[T]{size: n, free: n} }

// Resize changes the number of slots. If more are taken than there now are, none is free until enough have come back.
func (s *Slots[T]) Resize(n int) { s.size, s.free = n, s.free+n-s.size }

// Join adds a holder.
func (s *Slots[T]) Join(h *Holder[T]) { s.holders = append(s.holders, h) }

// Leave offers the holder no more slots. It must still Free those that it holds.
func (s *Slots[T]) Leave(h *Holder[T]) {
	s.holders = slices.DeleteFunc(s.holders, func(other *Holder[T]) bool { return other == h })
}

// AnyFree reports whether a slot is free.
func (s *Slots[T]) AnyFree() bool { return s.free > 0 }

// Due returns the holder that is to have the next slot, or nil if none is free or wanted.
func (s *Slots[T]) Due() (due *Holder[T]) {
	if s.free <= 0 {
		return nil
	}
	from := s.turn
	for i := range s.holders {
		at := (from + i) % len(s.holders)
		switch h := s.holders[at]; {
		case !h.Wants:
		case s.grants-h.servedAt > 2*len(s.holders) && 2*(h.held+1) <= s.size:
			return h
		case due == nil || h.held < due.held:
			due, s.turn = h, at+1
		}
	}
	return due
}

// Take gives a slot to the holder that Due returned.
func (s *Slots[T]) Take(h *Holder[T]) {
	s.free--
	s.grants++
	h.held, h.servedAt = h.held+1, s.grants
}

// Free takes a slot back.
func (s *Slots[T]) Free(h *Holder[T]) {
	s.free++
	h.held--
}
