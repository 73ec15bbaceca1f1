package source

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/offsets"
)

// ErrReleased means that a claim can commit nothing more.
var ErrReleased = errors.New("the partition is no longer this member's")

// Mark is a checkpoint in one partition.
type Mark struct {
	Done  []int64 // offsets of records in flight that count as finished
	Below int64   // it takes what is finished below this offset
}

// Mark adds a checkpoint to what the claim commits. With Config.Manual, that is all it commits.
func (c *Claim) Mark(m Mark) {
	slices.Sort(m.Done)
	c.mu.Lock()
	defer c.mu.Unlock()
	frontier, counted := c.window.Position(), offsets.Commit{}
	for _, offset := range m.Done {
		if offset < frontier { // through Take
			counted.Acks = append(counted.Acks, offsets.Range{From: offset, To: offset + 1})
		}
	}
	if to := c.window.PositionAfter(m.Done); to > frontier { // through At
		counted.Acks = append(counted.Acks, offsets.Range{From: frontier, To: to})
	}
	c.marked = c.marked.Union(c.finishedLocked().Union(counted).Below(m.Below))
	c.marks++
}

// Flush returns once the broker has confirmed the marks. It needs a group.
func (c *Claim) Flush(ctx context.Context) error {
	err := c.committer.await(c, ctx.Done(), true)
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
	if c.manual {
		return c.marked, c.progressLocked()
	}
	return c.finishedLocked().Union(c.marked), c.progressLocked()
}
