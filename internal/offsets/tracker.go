package offsets

import (
	"cmp"
	"math/bits"
	"slices"
)

// Range is the offsets from From up to, but not including, To.
type Range struct{ From, To int64 }

// slack is what a Tracker's weights leave out: the runs on either side of the frontier, and the first run's bias.
const slack = 400

// Tracker follows the records of one partition that finish in any order.
//
// Records are admitted in offset order. The frontier is the offset of the first
// that is not: below it, whatever is not admitted and unfinished is finished or
// holds no record. Above it lie the acks inherited from an earlier owner.
//
// It admits a record only if the acks would fit a budget in whatever order the
// admitted records finish. For that, each run of offsets has a weight which is at least
// its encoded size, and two runs weigh at least as much as the one they merge into.
type Tracker struct {
	head, tail *Span
	weight     int

	ahead       []Range // inherited; the highest first, and none adjacent
	aheadWeight int

	spare []*Span // ended, and to be used again
}

// mostSpare is how many ended spans are kept.
const mostSpare = 512

// Span is admitted records at consecutive offsets, which finish in order. Its holder must drop it once its own record is finished or given back.
type Span struct {
	start, next, end int64 // those from next on are unfinished
	weight           int   // with the run before it
	before, after    *Span
	live             bool
	truncated        bool // it has lost records that may still be finished, so it is not used again
}

func weigh(run int64) int { return 2 * bits.Len64(uint64(run)) }

// weighSpan allows for a finished part and an unfinished one. So a key's long backlog weighs little.
func weighSpan(length int64) int { return int(min(2*length, int64(2*weigh(length)))) }

func (t *Tracker) reweigh(s *Span) {
	if s == nil {
		return
	}
	t.weight -= s.weight
	if s.weight = weighSpan(s.end - s.start); s.before != nil {
		s.weight += weigh(s.start - s.before.end)
	}
	t.weight += s.weight
}

// Inherit takes an earlier owner's acks, ascending and none adjacent, before any record is admitted.
func (t *Tracker) Inherit(acks []Range) {
	for _, r := range slices.Backward(acks) {
		t.pushAhead(r)
	}
}

func (t *Tracker) pushAhead(r Range) {
	t.aheadWeight += t.weighAbove(r)
	t.ahead = append(t.ahead, r)
}

func (t *Tracker) popAhead() Range {
	r := t.ahead[len(t.ahead)-1]
	t.ahead = t.ahead[:len(t.ahead)-1]
	t.aheadWeight -= t.weighAbove(r)
	return r
}

// weighAbove weighs a range below all of ahead, with the run after it.
func (t *Tracker) weighAbove(r Range) int {
	if len(t.ahead) == 0 {
		return weigh(r.To - r.From)
	}
	return weigh(r.To-r.From) + weigh(t.ahead[len(t.ahead)-1].From-r.To)
}

// Inherited reports whether an earlier owner has finished offset, and the offset up to which it has.
func (t *Tracker) Inherited(offset int64) (to int64, finished bool) {
	if len(t.ahead) == 0 || offset >= t.ahead[0].To {
		return 0, false
	}
	i, _ := slices.BinarySearchFunc(t.ahead, offset, func(r Range, offset int64) int { return cmp.Compare(offset, r.From) })
	if i == len(t.ahead) || offset >= t.ahead[i].To {
		return 0, false
	}
	return t.ahead[i].To, true
}

// Admit takes the record at the frontier. follows promises that it finishes after the one admitted
// last. It returns nil if the acks could outgrow budget bits, but never while nothing is unfinished.
func (t *Tracker) Admit(offset int64, follows bool, budget int) *Span {
	for len(t.ahead) > 0 && t.ahead[len(t.ahead)-1].To <= offset {
		t.popAhead()
	}
	last := t.tail
	if last != nil {
		follows = follows && last.end == offset
		growth := weighSpan(1) + weigh(offset-last.end)
		if follows {
			growth = weighSpan(offset+1-last.start) - weighSpan(offset-last.start)
		}
		if len(t.ahead) > 0 {
			budget += weigh(1<<63 - 1) // the run at the frontier may count twice, and what the last owner admitted must fit
		}
		if t.weight+t.aheadWeight+growth+slack > budget {
			return nil
		}
	}

	if last != nil && follows {
		last.end++
	} else {
		t.tail = t.newSpan()
		*t.tail = Span{start: offset, next: offset, end: offset + 1, before: last, live: true}
		if last == nil {
			t.head = t.tail
		} else {
			last.after = t.tail
		}
	}
	t.reweigh(t.tail)
	return t.tail
}

// newSpan seldom allocates, since its caller holds a lock that many goroutines need.
func (t *Tracker) newSpan() (s *Span) {
	last := len(t.spare) - 1
	if last < 0 {
		return &Span{}
	}
	s, t.spare = t.spare[last], t.spare[:last]
	return s
}

// Finish notes that the span's oldest unfinished record is done. It ignores nil, and a span that Truncate has ended.
func (t *Tracker) Finish(s *Span) {
	if s != nil && s.live {
		s.next++
		t.dropIfEmpty(s)
	}
}

func (t *Tracker) dropIfEmpty(s *Span) {
	if s.next < s.end {
		return
	}
	if s.before == nil {
		t.head = s.after
	} else {
		s.before.after = s.after
	}
	if s.after == nil {
		t.tail = s.before
	} else {
		s.after.before = s.before
	}
	t.weight -= s.weight
	t.reweigh(s.after)
	if !s.truncated && len(t.spare) < mostSpare {
		t.spare = append(t.spare, s)
	}
	*s = Span{}
}

// IsNewest reports whether no unfinished record was admitted after the span's.
func (t *Tracker) IsNewest(s *Span) bool { return s != nil && s == t.tail }

// GiveBack undoes the admission of the newest unfinished record, if that is the one
// at offset. The frontier is then offset, and what is finished above it counts as inherited.
func (t *Tracker) GiveBack(s *Span, offset, frontier int64) bool {
	if !t.IsNewest(s) || offset != s.end-1 {
		return false
	}
	finished := Range{s.end, frontier}
	for len(t.ahead) > 0 && t.ahead[len(t.ahead)-1].From <= finished.To {
		finished.To = max(finished.To, t.popAhead().To)
	}
	if finished.To > finished.From {
		t.pushAhead(finished)
	}
	s.end--
	t.reweigh(s)
	t.dropIfEmpty(s)
	return true
}

// Truncate forgets the offsets from one on, because the log has lost their records. Those may still be
// finished, which changes nothing. The next record must not be admitted as one that follows.
func (t *Tracker) Truncate(offset int64) {
	for s := t.tail; s != nil && s.end > offset; s = t.tail {
		s.end, s.truncated = max(offset, s.next), true
		t.reweigh(s)
		t.dropIfEmpty(s)
	}
	ahead := t.ahead
	t.ahead, t.aheadWeight = nil, 0
	for _, r := range ahead {
		if r.From < offset {
			t.pushAhead(Range{r.From, min(r.To, offset)})
		}
	}
}

// Position returns the offset to commit.
func (t *Tracker) Position(frontier int64) int64 {
	if t.head == nil {
		return frontier
	}
	return t.head.next
}

// Acks returns what is finished from Position on: ascending, and none adjacent.
func (t *Tracker) Acks(frontier int64) (acks []Range) {
	add := func(from, to int64) {
		switch last := len(acks) - 1; {
		case from >= to:
		case last >= 0 && acks[last].To == from:
			acks[last].To = to
		default:
			acks = append(acks, Range{from, to})
		}
	}
	for s := t.head; s != nil; s = s.after {
		if s.after == nil {
			add(s.end, frontier)
		} else {
			add(s.end, s.after.next)
		}
	}
	for _, r := range slices.Backward(t.ahead) {
		add(max(r.From, frontier), r.To)
	}
	return acks
}
