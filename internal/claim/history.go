package claim

import (
	"math"
	"sync/atomic"

	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
)

// LogVersion counts the changes of a partition's log that a Buffer has seen, such as a truncation.
type LogVersion int32

// Place names a record of a Buffer. An offset alone does not: after a change of the log, two records can have the same.
type Place struct {
	Offset  int64
	Version LogVersion
}

// history knows which log a Buffer reads, and what survived of the earlier ones. It is guarded by the Buffer's mutex.
type history struct {
	log      offsets.Log
	kept     []int64     // holds, for each change of the log, the offset below which records survived it
	changed  atomic.Bool // says that kept is not empty, and is read without the mutex
	admitted int64       // is the offset after the highest record of this log that has been in the window
}

func (h *history) version() LogVersion { return LogVersion(len(h.kept)) }

// keptBelow returns the offset below which the records of a version are still the log's.
func (h *history) keptBelow(version LogVersion) int64 {
	below := int64(math.MaxInt64)
	for _, kept := range h.kept[version:] {
		below = min(below, kept)
	}
	return below
}

// learn takes the log as a fetch has read it. A commit that does not yet name the log is made again, though nothing is finished.
func (b *Buffer) learn(log offsets.Log) {
	if known := b.history.log; log.Topic != known.Topic || known.End() == 0 && log.End() > 0 {
		b.marks.revision++
	}
	b.history.log = log
}

// Log returns the log that the Buffer reads, and whether a fetch is due, which would notice if the log had changed.
func (b *Buffer) Log() (log offsets.Log, fetching bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	in := b.intake.inlet
	return b.history.log, in == nil || in.request == nil || in.asked && b.intake.next < b.limit.bound
}

// ConfirmLog replaces a log from Log with what a check has learnt of it, unless the Buffer has read on since.
func (b *Buffer) ConfirmLog(was, checked offsets.Log) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.history.log.Same(was) {
		b.history.log = checked
	}
}

// DoubtLog closes the Inlet with fetch.ErrOtherLog, unless the Buffer has read on since Log returned was.
func (b *Buffer) DoubtLog(was offsets.Log) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.history.log.Same(was) {
		b.closeInlet(fetch.ErrOtherLog)
	}
}

// Follow moves the Buffer into a changed log, and returns where fetching goes on. The backlog must be empty.
//
// The records that the Buffer holds are still delivered, and first, since they may be the
// only copies left. But those that the log has lost count for no commit.
func (b *Buffer) Follow(changed *logread.Changed) (next int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	kept := changed.At
	if changed.Replaced {
		kept = 0
	}
	b.window.Truncate(kept)
	b.taken.tracker.Truncate(kept)
	b.taken.chained = false
	if changed.Replaced {
		b.window.MoveTo(changed.At)
	}

	h := &b.history
	h.log, h.kept, h.admitted = changed.Log, append(h.kept, kept), min(h.admitted, kept)
	h.changed.Store(true)
	b.marks.covered = changed.Keep(b.marks.covered)
	b.marks.count++
	b.intake.next, b.intake.end, b.intake.polledEnd = b.window.Next(), 0, 0
	return b.intake.next
}
