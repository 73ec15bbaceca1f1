package claim

import (
	"bytes"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// taken accounts for the records that Unordered has handed out. It is guarded by the Buffer's mutex.
type taken struct {
	tracker        offsets.Tracker
	records, bytes int // count those that are not done

	lastKey []byte // is the key of the record that was taken last
	chained bool   // says that this record is still the tracker's newest

	aboveShare bool // says that the share has shrunk, and that the taken records still outweigh it
	overdrawn  bool // says that the model has yet to be told so

	full     string // names what Take last found no room in, and is empty once a record is taken
	notified bool   // says that Config.OnFull was called, and Full has found no room since
}

// Unordered is the view of a Buffer for a model that finishes records in any order. It is safe for concurrent use.
type Unordered struct{ b *Buffer }

// Unordered returns the view. A Buffer is read through only one of its two views.
func (b *Buffer) Unordered() Unordered { return Unordered{b} }

// Taken is a record that may finish out of turn.
type Taken struct {
	Record  *sarama.ConsumerMessage
	Version LogVersion
	size    int
	span    *offsets.Span // is nil for a record that the log no longer has
}

// Keep gives the record memory of its own. A record that stays long would otherwise pin its finished neighbours.
func (t *Taken) Keep() {
	if RecordBytes(t.Record) <= fetch.LargeRecord {
		t.Record = alone(t.Record)
	}
}

// Take hands out the next record, unless none has arrived or the commit's metadata has no room for another.
// keyOrder promises that each key's records finish in order, which lets the metadata hold more of them.
func (v Unordered) Take(keyOrder bool) (Taken, bool) {
	b, out := v.b, &v.b.taken
	b.mu.Lock()
	defer b.mu.Unlock()
	next, ok := b.window.At(0)
	b.starved = !ok
	if !ok {
		if b.atShare() {
			b.noteFull("the partition's share of MaxBufferedBytes")
		}
		return Taken{}, false
	}

	record := next.record
	size, stale := b.window.Oldest()
	t := Taken{Record: record, Version: next.version, size: size}
	if !stale {
		follows := keyOrder && out.chained && bytes.Equal(out.lastKey, record.Key)
		t.span = out.tracker.Admit(record.Offset, follows, b.config.AcksBudget)
		if t.span == nil {
			b.noteFull("the commit's metadata")
			return Taken{}, false
		}
		out.lastKey, out.chained = append(out.lastKey[:0], record.Key...), true
	}
	b.window.Finish()
	out.records, out.bytes, out.full = out.records+1, out.bytes+size, ""
	b.refill()
	return t, true
}

// Done marks a taken record as finished, so that the commit may pass it or note it.
func (v Unordered) Done(t Taken) {
	b, out := v.b, &v.b.taken
	b.mu.Lock()
	defer b.mu.Unlock()
	wasNewest, position := out.tracker.IsNewest(t.span), b.position()
	out.tracker.Finish(t.span)
	if position != b.position() {
		b.oldestSince = b.config.Now()
	}
	out.records, out.bytes = out.records-1, out.bytes-t.size
	b.marks.revision++

	// The record may have been the one that kept GiveBack from going on.
	if out.aboveShare && (wasNewest && !out.tracker.IsNewest(t.span) || out.bytes <= b.intake.share) {
		b.checkOverdrawn()
	}
	b.refill()
	b.signalIfFinished()
}

// Exhausted reports, after Take has failed, whether no more records can arrive: until some are done, or at all.
func (v Unordered) Exhausted() bool {
	b := v.b
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.taken.full != "" || b.window.Len() == 0 && b.window.Next() >= b.limit.bound
}

// Overdrawn reports, once, that the share has shrunk below the taken records. The Buffer wakes its reader when that happens.
func (v Unordered) Overdrawn() bool {
	b := v.b
	b.mu.Lock()
	defer b.mu.Unlock()
	was := b.taken.overdrawn
	b.taken.overdrawn = false
	return was
}

// AboveShare reports whether the taken records still outweigh a share that has shrunk.
func (v Unordered) AboveShare() bool {
	v.b.mu.Lock()
	defer v.b.mu.Unlock()
	return v.b.taken.aboveShare
}

// GiveBack drops a taken record that has not begun, to be fetched again. It refuses
// unless the Buffer is above its share, and the record is its newest unfinished one.
func (v Unordered) GiveBack(t Taken) bool {
	b, out := v.b, &v.b.taken
	b.mu.Lock()
	defer b.mu.Unlock()
	if out.bytes <= b.intake.share || !out.tracker.GiveBack(t.span, t.Record.Offset, b.window.Position()) {
		return false
	}
	b.window.Restart(t.Record.Offset)
	b.cut()
	out.records, out.bytes, out.chained = out.records-1, out.bytes-t.size, false
	return true
}

func (b *Buffer) checkOverdrawn() {
	out := &b.taken
	out.aboveShare = out.aboveShare && out.bytes > b.intake.share
	out.overdrawn = out.aboveShare
	if out.overdrawn {
		retry.Signal(b.wake)
	}
}

func (b *Buffer) noteFull(what string) {
	b.taken.full = what
	if !b.taken.notified {
		b.taken.notified = true
		b.config.OnFull(b.position())
	}
}

// Full names what keeps Unordered.Take from handing out a record, or returns "". It also returns the Position.
// If that is "", the next Take that finds no room calls Config.OnFull again.
func (b *Buffer) Full() (what string, position int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken.notified = b.taken.full != ""
	return b.taken.full, b.position()
}
