// Package tasks runs the background work of a dead-letter queue or a control client, so that Close can end that work and wait for it.
package tasks

import (
	"context"
	"sync"
)

// Group is the tasks that Close must end and wait for. It is safe for concurrent use.
type Group struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	closed error

	mu   sync.Mutex // keeps End from coming between Go's check and its start of a task
	work sync.WaitGroup
}

// NewGroup returns a Group that lasts until End. closed is the result of work that End prevents or ends.
func NewGroup(closed error) *Group {
	g := &Group{closed: closed}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	return g
}

// Context returns a context that End cancels.
func (g *Group) Context() context.Context { return g.ctx }

// Bind returns a context that ends with ctx, and also at End.
func (g *Group) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if g.ctx.Err() != nil {
		cancel(g.closed)
	}
	stop := context.AfterFunc(g.ctx, func() { cancel(g.closed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Go starts work, unless the Group has ended.
func (g *Group) Go(work func()) (started bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.work.Go(work)
	return true
}

// End refuses new work and ends the contexts.
func (g *Group) End() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel(g.closed)
}

// Wait returns once every task has returned. Call End first.
func (g *Group) Wait() { g.work.Wait() }

// Await runs work that may not heed ctx, and stops waiting for it when ctx or the Group ends.
func Await[T any](ctx context.Context, g *Group, work func() (T, error)) (T, error) {
	var (
		result, none T
		err          error
	)
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	done := make(chan struct{})
	g.Go(func() {
		defer close(done)
		result, err = work()
	})
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	case <-g.ctx.Done():
		return none, g.closed
	}
}
