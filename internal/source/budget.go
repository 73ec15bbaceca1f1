package source

import (
	"sync"
)

// budget splits a subscription's buffer evenly among its claims.
type budget struct {
	total int

	mu     sync.Mutex
	claims map[*Claim]struct{}
}

func (b *budget) add(c *Claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.claims == nil {
		b.claims = map[*Claim]struct{}{}
	}
	b.claims[c] = struct{}{}
	b.split()
}

func (b *budget) remove(c *Claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.claims, c)
	b.split()
}

func (b *budget) split() {
	for c := range b.claims {
		c.setShare(b.total / len(b.claims))
	}
}
