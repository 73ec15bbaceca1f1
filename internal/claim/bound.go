package claim

import "github.com/millrace/millrace/internal/retry"

// limit is where a job's partition ends. It is guarded by the Buffer's mutex.
type limit struct {
	bound    int64           // is the first offset that is not fetched
	finished chan<- struct{} // is signalled when all below bound is finished, and is nil unless there is a bound
	held     bool            // keeps the Buffer from counting as finished
}

// StopAt makes the Buffer fetch nothing from bound on, and signal finished when all below it is. If held
// is set, the Buffer does not count as finished until ReleaseEnd. StopAt must come before Open.
func (b *Buffer) StopAt(bound int64, held bool, finished chan<- struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit = limit{bound: bound, held: held, finished: finished}
}

// MoveBound is for a log that has changed. Fetching begins again, since an Inlet keeps the bound that it was opened with.
func (b *Buffer) MoveBound(bound int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit.bound = bound
	b.cut()
	b.wakeIfStarved()
	b.signalIfFinished()
}

// ReleaseEnd lets the Buffer count as finished once its records are.
func (b *Buffer) ReleaseEnd() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit.held = false
	b.signalIfFinished()
}

// Awaited returns the offset that the window has come to, the bound, and whether the Buffer waits for records between them.
func (b *Buffer) Awaited() (next, bound int64, waiting bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.window.Next(), b.limit.bound, b.window.Next() < b.limit.bound && b.intake.backlog.records == 0
}

// SkipToBound acts on the news that no record lies between what Awaited has returned. It does nothing if either has moved since.
func (b *Buffer) SkipToBound(next, bound int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.window.Next() == next && b.limit.bound == bound && b.intake.backlog.records == 0 {
		b.advance(bound)
		b.wakeIfStarved()
	}
}

// Finished returns the position and the bound, and whether every record below the bound is finished.
func (b *Buffer) Finished() (position, bound int64, finished bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.position(), b.limit.bound, b.finished()
}

func (b *Buffer) finished() bool {
	return b.window.Len()+b.taken.records == 0 && b.window.Next() >= b.limit.bound && !b.limit.held
}

func (b *Buffer) signalIfFinished() {
	if b.finished() {
		retry.Signal(b.limit.finished)
	}
}
