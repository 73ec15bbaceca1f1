package source

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
)

// ErrReleased means that a claim can commit nothing more.
var ErrReleased = errors.New("the partition is no longer this member's")

// Mark is a checkpoint in one partition.
type Mark struct {
	Done    []Place // of records in flight that count as finished
	Through []Place // it takes what is finished up to the highest of these
	All     bool    // it takes all that is finished
}

// Mark adds a checkpoint to what the claim commits. With Config.Manual, that is all it commits.
// It returns ErrReleased, and adds nothing, once the lease has ended: the claim may still get to commit then.
func (c *Claim) Mark(m Mark) error {
	if c.Lapsed() {
		return ErrReleased
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	done, below := make([]int64, 0, len(m.Done)), int64(0)
	for _, place := range m.Done {
		if place.Offset < c.keptBelow(place.Version) {
			done = append(done, place.Offset)
		}
	}
	slices.Sort(done)
	for _, place := range m.Through {
		below = max(below, min(place.Offset+1, c.keptBelow(place.Version)))
	}
	if m.All || len(m.Through) > 0 && below >= c.admitted { // what is finished after the last record holds none
		below = math.MaxInt64
	}

	frontier, counted := c.window.Position(), offsets.Commit{}
	for _, offset := range done {
		if offset < frontier { // through Take
			counted.Acks = append(counted.Acks, offsets.Range{From: offset, To: offset + 1})
		}
	}
	if to := c.window.PositionAfter(done); to > frontier { // through At
		counted.Acks = append(counted.Acks, offsets.Range{From: frontier, To: to})
	}
	c.marked = c.marked.Union(c.finishedLocked().Union(counted).Below(below))
	c.marks++
	return nil
}

// Flush returns once the broker has confirmed the marks, or with ErrReleased when the lease ends. It waits
// for at most conn.Patience, and needs a group.
func (c *Claim) Flush(ctx context.Context) error {
	ctx, cancel := conn.Within(ctx, conn.Patience(c.committer.coordinator.client.Config()))
	defer cancel()
	defer context.AfterFunc(c.term.Context(), cancel)()
	err := c.committer.await(c, ctx.Done(), true)
	if err != nil && c.Lapsed() {
		return ErrReleased
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, ErrReleased) {
		return errors.Join(context.Cause(ctx), err)
	}
	return err
}

// progress tells one state of a claim's commit from another.
type progress struct {
	offset   int64
	revision int
}

func (c *Claim) progress() progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.progressLocked()
}

func (c *Claim) progressLocked() progress {
	if c.manual {
		return progress{c.marked.Offset, c.marks}
	}
	return progress{c.positionLocked(), c.revision + c.marks}
}

func (c *Claim) finishedLocked() offsets.Commit {
	return offsets.Commit{Offset: c.positionLocked(), Acks: c.tracker.Acks(c.window.Position())}
}

// toCommit returns what is to be committed now.
func (c *Claim) toCommit() (offsets.Commit, progress) {
	c.mu.Lock()
	defer c.mu.Unlock()
	commit := c.marked
	if !c.manual {
		commit = c.finishedLocked().Union(c.marked)
	}
	commit.Log = c.log
	return commit, c.progressLocked()
}
