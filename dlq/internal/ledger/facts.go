package ledger

import (
	"unique"

	"github.com/millrace/millrace/dlq/internal/format"
)

// history is the last fact of each kind, which is what compaction leaves.
type history struct {
	request   int
	requestAt int64 // offsets in the state topic
	edited    bool

	answered, replays int
	failedAt          int64
	failure           unique.Handle[string] // zero before the first
}

// Status is what the facts say of one letter.
type Status struct {
	Resolved bool
	Queued   bool
	Request  int   // the one that is queued, or else the last that was answered
	EditAt   int64 // the state topic's offset of the queued request, if it has an edit; else NoEdit
	Replays  int   // that failed
	Error    string
}

// NoEdit is the EditAt of a request that replays the parked record.
const NoEdit = -1

// Apply takes a fact, with its offset. One of another topic or an unknown kind changes nothing.
func (l *Ledger) Apply(f format.Fact) {
	if f.Topic != l.topic || l.Resolved(f.ID) {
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

// Status needs no letter.
func (l *Ledger) Status(id format.ID) Status {
	h := l.history[id]
	if h == nil {
		return Status{Resolved: l.Resolved(id), EditAt: NoEdit}
	}
	s := Status{Queued: h.request > h.answered, Request: max(h.request, h.answered), EditAt: NoEdit, Replays: h.replays}
	if s.Queued && h.edited {
		s.EditAt = h.requestAt
	}
	if h.failure != (unique.Handle[string]{}) {
		s.Error = h.failure.Value()
	}
	return s
}

// Change is facts to store. Those of First must be confirmed before the others
// are sent: with its first letter resolved, an entry's copy would be pending again.
type Change struct{ First, Then []format.Fact }

// Request adds a request for a replay. edit may be nil.
func (l *Ledger) Request(c *Change, id format.ID, edit *format.Edit) {
	c.Then = append(c.Then, format.Fact{Key: l.key(id, format.Requested), Request: l.answered(id) + 1, Edit: edit})
}

// Fail adds a failed replay. request is 0 for one that no request asked for.
func (l *Ledger) Fail(c *Change, id format.ID, request int, cause error) {
	c.Then = append(c.Then, format.Fact{
		Key: l.key(id, format.Failed), Request: max(request, l.answered(id)),
		Replays: l.Status(id).Replays + 1, Error: format.Cut(cause.Error(), format.MaxError),
	})
}

// Resolve adds the end of an entry and of its copies. request is as for Fail.
func (l *Ledger) Resolve(c *Change, id format.ID, request int, how string) {
	if known, ok := l.letters[id]; ok {
		for _, other := range l.entries[known.identity] {
			if other != id {
				c.First = append(c.First, format.Fact{Key: l.key(other, format.Resolved), How: "copy"})
			}
		}
	}
	c.Then = append(c.Then, format.Fact{Key: l.key(id, format.Resolved), Request: request, How: how})
}

func (l *Ledger) answered(id format.ID) int {
	if h := l.history[id]; h != nil {
		return h.answered
	}
	return 0
}

func (l *Ledger) key(id format.ID, kind format.Kind) format.Key {
	return format.Key{Topic: l.topic, ID: id, Kind: kind}
}
