// Package cache lets all browsers share each reading of the cluster. It reads only when somebody asks, and never twice at once for one key.
package cache

import (
	"context"
	"sync"
	"time"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/internal/tasks"
)

const (
	// patience is how long Get waits for a reading before it returns what it has.
	patience = 1500 * time.Millisecond
	// restFactor is how many times as long as a reading took its result is kept, so that a large queue is not read without pause.
	restFactor = 4
	// longestRest bounds that time, because a reading that has waited out an outage says nothing about the queue's size.
	longestRest = time.Minute
	// tooOld is how long after it was due a result is still returned at once, while the next is read.
	tooOld = time.Minute
)

// Options describe a Cache.
type Options struct {
	// FreshFor is the least time for which a result is kept.
	FreshFor time.Duration
	// Keys is the most that are kept. The one that was asked for longest ago makes room.
	Keys int
	// Slots has room for as many readings as may run at once. Caches may share it.
	Slots chan struct{}
}

// Reading is what is known of one key. Its Value is shared, and must not be changed.
type Reading[V any] struct {
	Value V
	web.Source
}

// Ready reports whether there is a Value. If not, Err says why, or the first reading is under way.
func (r Reading[V]) Ready() bool { return !r.At.IsZero() }

// Cache keeps the results of one kind of reading. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	tasks   *tasks.Group
	options Options
	read    func(ctx context.Context, key K, last V) (V, error)

	mu      sync.Mutex
	entries map[K]*entry[V]
	changes int // counts the calls of Expire
}

type entry[V any] struct {
	Reading[V]
	asked, due time.Time
	changes    int           // is the Cache's count from when the last finished reading began
	begun      time.Time     // is when the reading that is under way was started
	done       chan struct{} // is closed when that reading ends; nil if there is none
}

// New returns a Cache whose readings run in the task group. read gets the key's last value, or the zero value.
func New[K comparable, V any](work *tasks.Group, options Options, read func(ctx context.Context, key K, last V) (V, error)) *Cache[K, V] {
	return &Cache[K, V]{tasks: work, options: options, read: read, entries: map[K]*entry[V]{}}
}

// Get returns what is known, and starts a reading if one is due. If there is nothing recent to return, it waits a moment for that reading.
func (c *Cache[K, V]) Get(ctx context.Context, key K) Reading[V] {
	timeout := time.After(patience)
	for {
		reading, coming := c.look(key)
		if coming == nil {
			return reading
		}
		select {
		case <-coming:
		case <-timeout:
			return reading
		case <-ctx.Done():
			return reading
		}
	}
}

// Peek is Get without the wait.
func (c *Cache[K, V]) Peek(key K) Reading[V] {
	reading, _ := c.look(key)
	return reading
}

// Expire says that the cluster has been changed, so that no earlier reading counts as recent.
func (c *Cache[K, V]) Expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes++
}

// look also returns the end of a reading that is worth waiting for, or nil.
func (c *Cache[K, V]) look(key K) (Reading[V], <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, now := c.entries[key], time.Now()
	if e == nil {
		if !c.makeRoom() {
			return Reading[V]{Source: web.Source{Err: web.Busy("Too many readings are under way. Try again in a moment.")}}, nil
		}
		e = &entry[V]{}
		c.entries[key] = e
	}
	e.asked = now
	changed := e.changes != c.changes
	if e.done == nil && (changed || now.After(e.due)) {
		c.start(key, e)
	}
	reading := e.Reading
	reading.Outdated = e.done != nil && (changed || e.begun.Sub(e.due) > tooOld)
	if !reading.Outdated || now.Sub(e.begun) > patience { // A reading that is slow anyway holds up no further page.
		return reading, nil
	}
	return reading, e.done
}

func (c *Cache[K, V]) makeRoom() bool {
	if len(c.entries) < c.options.Keys {
		return true
	}
	var oldest *K
	for key, e := range c.entries {
		if e.done == nil && (oldest == nil || e.asked.Before(c.entries[*oldest].asked)) {
			oldest = &key
		}
	}
	if oldest != nil {
		delete(c.entries, *oldest)
	}
	return oldest != nil
}

// start begins a reading, unless the console is closed. The caller holds mu.
func (c *Cache[K, V]) start(key K, e *entry[V]) {
	done, changes, last := make(chan struct{}), c.changes, e.Value
	if c.tasks.Go(func() {
		defer close(done)
		c.options.Slots <- struct{}{} // Those who hold the slots end with the console, so this does too.
		began := time.Now()
		value, err := c.read(c.tasks.Context(), key, last)
		<-c.options.Slots

		c.mu.Lock()
		defer c.mu.Unlock()
		e.done, e.changes, e.Err, e.due = nil, changes, err, time.Now().Add(c.options.FreshFor)
		if err == nil {
			e.Value, e.At, e.due = value, began, time.Now().Add(max(c.options.FreshFor, min(restFactor*time.Since(began), longestRest)))
		}
	}) {
		e.done, e.begun = done, time.Now()
	}
}
