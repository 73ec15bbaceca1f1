package proxy

import (
	"context"
	"sync"
)

// Gate holds traffic back while it is shut. The zero value is open.
type Gate struct {
	mu     sync.Mutex
	opened chan struct{} // of the last Shut, or nil
}

// Shut lets nothing pass until open is called. The gate must not be shut already.
func (g *Gate) Shut() (open func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	opened := make(chan struct{})
	g.opened = opened
	return sync.OnceFunc(func() { close(opened) })
}

// pass waits until the gate is open. It returns false if ctx ends first.
func (g *Gate) pass(ctx context.Context) bool {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened == nil {
		return true
	}
	select {
	case <-opened:
		return true
	case <-ctx.Done():
		return false
	}
}
