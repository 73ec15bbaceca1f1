package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/replay"
)

// agenda is what one consumer is to replay.
type agenda struct {
	now   set
	later heap.Of[alarm] // may hold alarms that do not apply any more
}

// index brings the agenda up to date for one letter.
func (l *Ledger) index(id format.ID) {
	known, ok := l.letters[id]
	if !ok || !known.replayable {
		return
	}
	a := l.agendas[known.source()]
	if a == nil {
		a = &agenda{now: set{}}
		l.agendas[known.source()] = a
	}
	delete(a.now, id)
	switch status := l.Status(id); {
	case status.Held || l.entries[known.identity][0] != id:
	case status.Queued:
		a.now[id] = struct{}{}
	case !status.DueAt.IsZero():
		if len(a.later) > 2*len(l.letters) { // No feed takes this consumer's alarms, so stale ones would pile up.
			a.later = slices.DeleteFunc(a.later, l.stale)
			a.later.Init()
		}
		a.later.Push(alarm{status.DueAt.UnixMilli(), id})
	}
}

func (l *Ledger) stale(a alarm) bool {
	known, ok := l.letters[a.id]
	return !ok || l.entries[known.identity][0] != a.id || l.Status(a.id).DueAt.UnixMilli() != a.millis
}

// dueAt returns when a letter's schedule replays it next, or zero.
func (l *Ledger) dueAt(id format.ID, known letter) time.Time {
	since, step := time.UnixMilli(known.parkedAt), l.replays(id)
	if step > 0 {
		since = time.UnixMilli(l.history[id].failedMillis)
	}
	if known.held {
		step-- // A held letter's release is its first run, and not a step of its schedule.
	}
	if step < 0 || step >= len(known.schedule) || l.history[id] != nil && l.history[id].final {
		return time.Time{}
	}
	return since.Add(known.schedule[step])
}

// Due returns the entries that a consumer is to replay now, oldest first, and when to ask again, or zero.
func (l *Ledger) Due(source replay.Source, now time.Time) (ids []format.ID, next time.Time) {
	a := l.agendas[source]
	if a == nil {
		return nil, next
	}
	for len(a.later) > 0 && a.later[0].millis <= now.UnixMilli() {
		if ripe := a.later.Pop(); !l.stale(ripe) {
			a.now[ripe.id] = struct{}{}
		}
	}
	if len(a.later) > 0 {
		next = time.UnixMilli(a.later[0].millis)
	}
	return slices.SortedFunc(maps.Keys(a.now), format.ID.Compare), next
}

// IsDue reports whether Due would still return the entry.
func (l *Ledger) IsDue(source replay.Source, id format.ID) (due bool) {
	if a := l.agendas[source]; a != nil {
		_, due = a.now[id]
	}
	return due
}

type alarm struct {
	millis int64
	id     format.ID
}

func (a alarm) Before(other alarm) bool { return a.millis < other.millis }
