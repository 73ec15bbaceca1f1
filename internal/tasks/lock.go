package tasks

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Lock is a mutex whose wait can be cancelled. Make it with NewLock.
type Lock struct{ held *semaphore.Weighted }

// NewLock returns a free Lock.
func NewLock() Lock { return Lock{semaphore.NewWeighted(1)} }

// Lock returns nil once the caller holds the lock. If ctx ends first, it returns ctx's cause, which says why.
func (l Lock) Lock(ctx context.Context) error {
	if l.held.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// Unlock frees the lock.
func (l Lock) Unlock() { l.held.Release(1) }
