// Package claim buffers the unfinished records of one owned partition, and knows what may be committed for it.
// It is pure: it starts no goroutine, reads no clock of its own, logs nothing and asks no broker.
//
// Records come in through an [Inlet], and wait packed in a backlog. A model reads them through one of two
// views, [Ordered] or [Unordered], and finishes them there. [Buffer.ToCommit] then says how far the partition has come.
package claim

import (
	"math"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// Config describes a Buffer.
type Config struct {
	offsets.TopicPartition
	// Manual makes the Buffer commit only what Mark is given.
	Manual bool
	// AcksBudget is how many bits a commit has for what is finished beyond its offset.
	AcksBudget int
	// Now reads a monotonic clock, for the age of the oldest record.
	Now func() time.Duration
	// OnFull is called when Unordered.Take finds no room, and not again until Buffer.Full has said that there is some.
	// It runs under the Buffer's lock, so it must neither block nor call the Buffer.
	OnFull func(position int64)
}

// Buffer holds a partition's unfinished records, within a share of bytes. It is safe for concurrent use.
type Buffer struct {
	config Config

	mu sync.Mutex
	// window holds the records that a view may hand out. Those that Unordered has taken are in taken instead.
	window  offsets.Window[buffered]
	intake  intake
	taken   taken
	history history
	marks   marks
	limit   limit

	wake        chan struct{} // is signalled when a view should be asked again
	starved     bool          // says that a view has found no record, so that the next one signals wake
	lull        time.Duration // is the longest recent time for which the Buffer was empty between records
	oldestSince time.Duration // is when the position last moved, or a record came to an empty Buffer
}

// buffered is a record in the window.
type buffered struct {
	record  *sarama.ConsumerMessage
	version LogVersion
}

// New returns a Buffer with no share and no bound. Begin must come before any record.
func New(config Config) *Buffer {
	return &Buffer{config: config, wake: make(chan struct{}, 1), limit: limit{bound: math.MaxInt64}}
}

// Begin sets where the partition starts, and what an earlier owner has finished beyond that.
func (b *Buffer) Begin(from offsets.Commit) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.window.MoveTo(from.Offset)
	b.taken.tracker.Inherit(from.Acks)
	b.marks.covered, b.history.log = from, from.Log
}

// Woken is signalled when a record arrives that a view did not find, and by Wake. It is for a reader that has not called Notify.
func (b *Buffer) Woken() <-chan struct{} { return b.wake }

// Notify has wake signalled in place of Woken, so that one goroutine can read many Buffers. wake needs
// room for one signal. Call Notify before the first record is asked for.
func (b *Buffer) Notify(wake chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wake = wake
}

// Wake tells the Buffer's reader to look again.
func (b *Buffer) Wake() {
	b.mu.Lock()
	defer b.mu.Unlock()
	retry.Signal(b.wake)
}

func (b *Buffer) wakeIfStarved() {
	if b.starved {
		b.starved = false
		retry.Signal(b.wake)
	}
}

// Position returns the offset of the oldest unfinished record, or else the offset at which fetching goes on.
func (b *Buffer) Position() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.position()
}

func (b *Buffer) position() int64 { return b.taken.tracker.Position(b.window.Position()) }

// SkipTo moves past offsets that the log no longer holds. The backlog must hold no record below offset.
func (b *Buffer) SkipTo(offset int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(offset)
}

func (b *Buffer) advance(offset int64) {
	if offset > b.window.Next() {
		b.window.MoveTo(offset)
		b.signalIfFinished()
	}
}

// Usage is what a Buffer holds at one moment.
type Usage struct {
	Position, End  int64 // End is the partition's end as it was last seen.
	Records, Bytes int
	OldestFor      time.Duration // OldestFor is zero if no record is held.
}

// Usage returns what the Buffer holds.
func (b *Buffer) Usage() Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	in := &b.intake
	usage := Usage{
		Position: b.position(),
		End:      max(in.end, in.polledEnd),
		Records:  b.window.Len() + b.taken.records + in.backlog.records,
		Bytes:    max(b.heldBytes(), min(b.heldBytes()+in.backlog.bytes, in.share)), // The last fetch may reach beyond the share.
	}
	if usage.Records > 0 {
		usage.OldestFor = b.config.Now() - b.oldestSince
	}
	return usage
}

// HoldsFrom reports whether the Buffer has unfinished records at offset or later.
func (b *Buffer) HoldsFrom(offset int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.holdsFrom(offset)
}

func (b *Buffer) holdsFrom(offset int64) bool {
	return b.intake.backlog.records > 0 || b.history.admitted > offset && b.window.Len()+b.taken.records > 0
}

// MayHoldFrom reports whether the partition has unfinished records at offset or later, or has yet to show that it has none.
func (b *Buffer) MayHoldFrom(offset int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	in := &b.intake
	// The last offset may be of an open transaction, which does not arrive yet.
	return b.holdsFrom(offset) || in.next < b.limit.bound && (!in.answered || in.next < in.end-1)
}

// Lull returns the longest recent time for which the Buffer was empty between two records.
func (b *Buffer) Lull() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lull
}

// NoteEnd takes the partition's end from a request other than a fetch, since a full Buffer fetches nothing.
func (b *Buffer) NoteEnd(end int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.intake.polledEnd = end
}
