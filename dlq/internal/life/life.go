// Package life ties work to the life of a queue.
package life

import (
	"context"
	"errors"
	"sync"
)

// ErrClosed is the result of work that Close prevents or ends.
var ErrClosed = errors.New("the dead-letter queue is closed")

// Life counts the work that Close must wait for.
type Life struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu   sync.Mutex // orders "closed?" and work.Add
	work sync.WaitGroup
}

// New returns a Life that lasts until End.
func New() *Life {
	l := &Life{}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	return l
}

// Context ends with ErrClosed at End.
func (l *Life) Context() context.Context { return l.ctx }

// Bind returns a context that also ends at End.
func (l *Life) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if l.ctx.Err() != nil {
		cancel(ErrClosed)
	}
	stop := context.AfterFunc(l.ctx, func() { cancel(ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Go starts work, unless the Life has ended.
func (l *Life) Go(work func()) (started bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return false
	}
	l.work.Go(work)
	return true
}

// End refuses new work and ends the contexts.
func (l *Life) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancel(ErrClosed)
}

// Wait returns when the work has. Call End first.
func (l *Life) Wait() { l.work.Wait() }

// Await runs work that may not heed ctx, and stops waiting for it when ctx or the Life ends.
func Await[T any](ctx context.Context, l *Life, work func() (T, error)) (T, error) {
	var (
		result, none T
		err          error
	)
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	done := make(chan struct{})
	l.Go(func() {
		defer close(done)
		result, err = work()
	})
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	case <-l.ctx.Done():
		return none, ErrClosed
	}
}

// Lock is a mutex whose wait can be cancelled. Make it with NewLock.
type Lock chan struct{}

// NewLock returns a free Lock.
func NewLock() Lock { return make(Lock, 1) }

// Lock returns nil once the caller holds the lock.
func (l Lock) Lock(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Unlock frees the lock.
func (l Lock) Unlock() { <-l }
