package schemaregistry

import "sync"

// cache is a map with a bound on the total size of its values. It makes room by dropping
// arbitrary entries, so a read changes nothing. It is safe for concurrent use.
type cache[K comparable, V any] struct {
	mu      sync.RWMutex
	entries map[K]sized[V]
	room    int // The room is the bound, less the sizes of the entries.
}

type sized[V any] struct {
	value V
	size  int
}

func newCache[K comparable, V any](bound int) *cache[K, V] {
	return &cache[K, V]{entries: map[K]sized[V]{}, room: bound}
}

func (c *cache[K, V]) get(key K) (V, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	entry, ok := c.entries[key]
	return entry.value, ok
}

func (c *cache[K, V]) put(key K, value V, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(key)
	for other := range c.entries {
		if c.room >= size {
			break
		}
		c.drop(other)
	}
	c.entries[key] = sized[V]{value, size}
	c.room -= size
}

func (c *cache[K, V]) drop(key K) {
	c.room += c.entries[key].size
	delete(c.entries, key)
}
