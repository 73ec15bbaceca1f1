package ledger

import (
	"time"
	"unique"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/text"
)

// history is the last fact of each kind, which is what compaction leaves.
type history struct {
	request   int
	requestAt int64 // offsets in the state topic
	edited    bool

	answered, replays int
	failedAt          int64
	failedMillis      int64
	final             bool
	failure           unique.Handle[string] // zero before the first
}

// Status is what has become of one letter.
type Status struct {
	Resolved  bool
	InDoubt   bool // its state topic was deleted, so it runs only on request
	Held      bool
	HeldBy    format.ID // the first letter of the same key
	Queued    bool      // not Held; and Requested, or being released
	DueAt     time.Time // when the schedule replays it; zero if the schedule is over, or the letter is Held or Queued
	Requested bool
	Request   int   // the request that is queued, or else the last request that was answered
	EditAt    int64 // the state topic's offset of the queued request, if it has an edit; else NoEdit
	Replays   int   // counts the replays that failed
	Error     string
}

// NoEdit is the EditAt of a request that replays the parked record.
const NoEdit = -1

// Apply takes a fact, with its offset. One of another topic or an unknown kind changes nothing.
func (l *Ledger) Apply(f format.Fact) {
	if f.Topic == l.topic && f.Kind == format.Doubted {
		l.ParkedUnder(knownGone, f.ID)
		return
	}
	if f.Topic != l.topic || l.Pruned(f.ID) || !l.concerns(f) || l.Resolved(f.ID) {
		return
	}
	if f.Kind == format.Resolved {
		l.resolved[f.ID] = struct{}{}
		l.forget(f.ID)
		return
	}

	h := l.history[f.ID]
	if h == nil {
		h = &history{}
	}
	switch {
	case f.Kind == format.Requested && f.Offset >= h.requestAt:
		h.request, h.requestAt, h.edited = f.Request, f.Offset, f.Edit != nil
	case f.Kind == format.Failed && f.Offset >= h.failedAt:
		h.answered, h.replays, h.failedAt, h.failure = f.Request, f.Replays, f.Offset, unique.Make(f.Error)
		h.failedMillis, h.final = f.At.UnixMilli(), f.Final
	default:
		return
	}
	l.history[f.ID] = h
	delete(l.asked, f.ID)
	if h.request > h.answered {
		l.asked[f.ID] = struct{}{}
	}
	l.index(f.ID)
}

// Status is complete once the letter, and those before it, are added.
func (l *Ledger) Status(id format.ID) Status {
	s := Status{Resolved: l.Resolved(id), InDoubt: l.inDoubt(id), EditAt: NoEdit}
	if h := l.history[id]; h != nil {
		s.Requested, s.Request, s.Replays = h.request > h.answered, max(h.request, h.answered), h.replays
		if s.Requested && h.edited {
			s.EditAt = h.requestAt
		}
		if h.failure != (unique.Handle[string]{}) {
			s.Error = h.failure.Value()
		}
	}
	known := l.letters[id]
	if chain := l.chainOf(known); len(chain) > 0 && chain[0] != id {
		s.Held, s.HeldBy = true, chain[0]
		return s
	}
	if s.Queued = s.Requested || l.released(id); !s.Queued && !s.InDoubt && len(known.schedule) > 0 {
		s.DueAt = l.dueAt(id, known)
	}
	return s
}

func (l *Ledger) replays(id format.ID) int {
	if h := l.history[id]; h != nil {
		return h.replays
	}
	return 0
}

// Change is facts to store. Those of First must be confirmed before the others
// are sent: with its first letter resolved, an entry's copy would be pending again.
type Change struct{ First, Then []format.Fact }

// Request adds a request for a replay. edit may be nil.
func (l *Ledger) Request(c *Change, id format.ID, edit *format.Edit) {
	c.Then = append(c.Then, format.Fact{Key: l.key(id, format.Requested), Letter: l.stamps[id], Request: l.Answered(id) + 1, Edit: edit})
}

// Fail adds a failed replay. request is 0 for one that no request asked for. final ends its schedule.
func (l *Ledger) Fail(c *Change, id format.ID, request int, cause error, final bool) {
	if h := l.history[id]; h != nil && h.final {
		final = true
	}
	c.Then = append(c.Then, format.Fact{
		Key: l.key(id, format.Failed), Letter: l.stamps[id], Request: max(request, l.Answered(id)),
		Replays: l.replays(id) + 1, Final: final, Error: text.Cut(cause.Error(), format.MaxError),
	})
}

// Resolve adds the end of an entry and of its copies. request is as for Fail.
func (l *Ledger) Resolve(c *Change, id format.ID, request int, how string) {
	if known, ok := l.letters[id]; ok {
		for _, other := range l.entries[known.identity] {
			if other != id {
				c.First = append(c.First, format.Fact{Key: l.key(other, format.Resolved), Letter: l.stamps[other], How: "copy"})
			}
		}
	}
	c.Then = append(c.Then, format.Fact{Key: l.key(id, format.Resolved), Letter: l.stamps[id], Request: request, How: how})
}

// Answered returns the number of an entry's last request that has an outcome, or 0.
func (l *Ledger) Answered(id format.ID) int {
	if h := l.history[id]; h != nil {
		return h.answered
	}
	return 0
}

func (l *Ledger) key(id format.ID, kind format.Kind) format.Key {
	return format.Key{Topic: l.topic, ID: id, Kind: kind}
}
