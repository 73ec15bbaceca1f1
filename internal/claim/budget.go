package claim

import "sync"

// Budget splits a subscription's bytes evenly among its Buffers. It is safe for concurrent use.
type Budget struct {
	total int

	mu      sync.Mutex
	buffers map[*Buffer]struct{}
}

// NewBudget returns a Budget of total bytes.
func NewBudget(total int) *Budget { return &Budget{total: total, buffers: map[*Buffer]struct{}{}} }

// Add gives a Buffer its share, which the others make room for.
func (b *Budget) Add(buffer *Buffer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.buffers[buffer] = struct{}{}
	b.split()
}

// Remove gives a Buffer's share to the others.
func (b *Budget) Remove(buffer *Buffer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.buffers, buffer)
	b.split()
}

func (b *Budget) split() {
	for buffer := range b.buffers {
		buffer.SetShare(b.total / len(b.buffers))
	}
}
