package source

import (
	"github.com/millrace/millrace/internal/retry"
)

// A claim's side of StopAtEnd.

// awaited returns the offset that fetching has come to, the bound, and whether the claim still waits for records between them.
func (c *Claim) awaited() (next, bound int64, wanted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.window.Next(), c.bound, c.window.Next() < c.bound && c.backlog.records == 0
}

// skipToBound acts on the news that there is no record from next up to the bound.
func (c *Claim) skipToBound(next, bound int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.window.Next() == next && c.bound == bound && c.backlog.records == 0 {
		c.advance(c.bound)
		c.wakeReader()
	}
}

// setBound is for a log that has changed. Fetching begins again, since a stream keeps the bound that it began with.
func (c *Claim) setBound(bound int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bound = bound; c.cancel != nil {
		c.cut()
	}
	c.wakeReader()
	c.noteEnd()
}

func (c *Claim) finishedAt() (position, bound int64, finished bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.positionLocked(), c.bound, c.finished()
}

func (c *Claim) finished() bool {
	return c.window.Len()+c.out == 0 && c.window.Next() >= c.bound && !c.held
}

// ReleaseEnd lets StopAtEnd count the claim as finished once its records are.
func (c *Claim) ReleaseEnd() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = false
	c.noteEnd()
}

func (c *Claim) noteEnd() {
	if c.finished() {
		retry.Signal(c.atBound)
	}
}
