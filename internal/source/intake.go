package source

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// largestRefill is how much room a full claim waits for before it takes records again.
//
// Taking them one by one, as a slow handler frees them, would hold up the
// broker's other partitions: sarama fetches again only when each partition has
// taken its records, or has taken none for stallTime.
const largestRefill = 1 << 20

// intake is the fetching side of a Claim, guarded by its mutex.
type intake struct {
	limit   int                // bytes: this claim's share of the budget
	end     int64              // the partition's end when it was last fetched
	blocked bool               // a record waits for room
	room    chan struct{}      // signalled when blocked ends
	cut     context.CancelFunc // ends the current stream
}

// openStream returns the offset to fetch from, and a context that ends when
// records fetched from there are no longer wanted.
func (c *Claim) openStream() (stream context.Context, offset int64, cancel context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stream, c.cut = context.WithCancel(c.draining)
	return stream, c.window.Next(), c.cut
}

// push buffers a record, waiting for room, unless stream ends. A record larger
// than the limit is taken once it is alone.
func (c *Claim) push(stream context.Context, record *sarama.ConsumerMessage, size int, end int64, valve *valve) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for stream.Err() == nil && c.window.Len() > 0 && c.window.Bytes()+size > c.limit {
		c.blocked = true
		c.wakeReader()
		c.mu.Unlock()
		c.awaitRoom(stream, valve)
		c.mu.Lock()
		c.blocked = false
	}
	// Checked under the lock that setLimit cuts under: a record from a cut stream would leave a hole.
	if stream.Err() == nil {
		c.window.Push(record.Offset, size, record)
		c.end = end
		c.wakeReader()
	}
}

func (c *Claim) awaitRoom(stream context.Context, valve *valve) {
	for stalled := time.After(stallTime); ; {
		select {
		case <-stalled:
			valve.pause()
		case <-c.room:
			return
		case <-stream.Done():
			return
		}
	}
}

func (c *Claim) wakeReader() {
	if c.starved {
		c.starved = false
		signal(c.wake)
	}
}

func (c *Claim) offerRoom() {
	if c.blocked && c.window.Bytes() <= c.limit-min(c.limit/2, largestRefill) {
		c.blocked = false
		signal(c.room)
	}
}

// setLimit gives up records beyond a smaller limit, so that a stuck partition
// cannot keep the bytes that newer claims are due. They are fetched again.
func (c *Claim) setLimit(limit int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = limit
	if c.window.Shed(limit) {
		c.cut()
	}
	c.offerRoom()
}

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
		c.setLimit(b.total / len(b.claims))
	}
}
