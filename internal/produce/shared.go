package produce

import (
	"context"
	"sync"
)

// shared runs work that cannot be cancelled, once for all callers that ask for the same key meanwhile.
// A caller that gives up leaves nothing behind.
type shared[K comparable, V any] struct {
	mu      sync.Mutex
	running map[K]*task[V]
}

type task[V any] struct {
	done   chan struct{}
	result V
	err    error
}

// do starts work in workers unless it is running, and waits for it until ctx ends.
func (s *shared[K, V]) do(ctx context.Context, workers *sync.WaitGroup, key K, work func() (V, error)) (none V, err error) {
	if ctx.Err() != nil {
		return none, whyEnded(ctx)
	}
	s.mu.Lock()
	t := s.running[key]
	if t == nil {
		t = &task[V]{done: make(chan struct{})}
		if s.running == nil {
			s.running = map[K]*task[V]{}
		}
		s.running[key] = t
		workers.Go(func() {
			defer close(t.done)
			t.result, t.err = work()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.running, key)
		})
	}
	s.mu.Unlock()

	select {
	case <-t.done:
		if t.err == nil || ctx.Err() == nil { // A failure after ctx has ended may be only an effect of that.
			return t.result, t.err
		}
	case <-ctx.Done():
	}
	return none, whyEnded(ctx)
}
