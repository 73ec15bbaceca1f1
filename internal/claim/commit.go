package claim

import (
	"math"
	"slices"

	"github.com/millrace/millrace/internal/offsets"
)

// marks is what a commit holds beside the finished records. It is guarded by the Buffer's mutex.
type marks struct {
	covered  offsets.Commit // is the start, with all that checkpoints have covered
	count    int            // counts the changes of covered, and the calls of Revise
	revision int            // counts the other changes that a commit shows and the position does not
}

// Mark is a checkpoint in one partition.
type Mark struct {
	Done    []Place // Done are records in flight that count as finished.
	Through []Place // The checkpoint covers what is finished up to the highest of Through.
	All     bool    // With All, the checkpoint covers all that is finished.
}

// Mark adds a checkpoint to what the Buffer commits. With Config.Manual, checkpoints are all that it commits.
func (b *Buffer) Mark(m Mark) {
	b.mu.Lock()
	defer b.mu.Unlock()
	done, below := make([]int64, 0, len(m.Done)), int64(0)
	for _, place := range m.Done {
		if place.Offset < b.history.keptBelow(place.Version) {
			done = append(done, place.Offset)
		}
	}
	slices.Sort(done)
	for _, place := range m.Through {
		below = max(below, min(place.Offset+1, b.history.keptBelow(place.Version)))
	}
	if m.All || len(m.Through) > 0 && below >= b.history.admitted { // The offsets that are finished after the last record hold none.
		below = math.MaxInt64
	}

	frontier, counted := b.window.Position(), offsets.Commit{}
	for _, offset := range done {
		if offset < frontier { // Unordered has taken the record out of the window.
			counted.Acks = append(counted.Acks, offsets.Range{From: offset, To: offset + 1})
		}
	}
	if to := b.window.PositionAfter(done); to > frontier { // Ordered leaves its records in the window.
		counted.Acks = append(counted.Acks, offsets.Range{From: frontier, To: to})
	}
	b.marks.covered = b.marks.covered.Union(b.allFinished().Union(counted).Below(below))
	b.marks.count++
}

// Revise changes the Progress, so that a commit is made though no record is finished.
func (b *Buffer) Revise() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.marks.count++
}

// Progress tells one state of a Buffer's commit from another, for less than the commit costs to build.
type Progress struct {
	Offset   int64
	Revision int // Revision never falls. Offset does when the log changes.
}

// Progress returns the state of what ToCommit would return.
func (b *Buffer) Progress() Progress {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.progress()
}

func (b *Buffer) progress() Progress {
	if b.config.Manual {
		return Progress{b.marks.covered.Offset, b.marks.count}
	}
	return Progress{b.position(), b.marks.revision + b.marks.count}
}

func (b *Buffer) allFinished() offsets.Commit {
	return offsets.Commit{Offset: b.position(), Acks: b.taken.tracker.Acks(b.window.Position())}
}

// ToCommit returns what is to be committed now.
func (b *Buffer) ToCommit() (offsets.Commit, Progress) {
	b.mu.Lock()
	defer b.mu.Unlock()
	commit := b.marks.covered
	if !b.config.Manual {
		commit = b.allFinished().Union(commit)
	}
	commit.Log = b.history.log
	return commit, b.progress()
}
