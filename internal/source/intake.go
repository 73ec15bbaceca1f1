package source

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/retry"
)

// largestRefill is how much room a full claim waits for before it takes records again.
//
// Taking them one by one, as a slow handler frees them, would hold up the
// broker's other partitions: sarama fetches again only when each partition has
// taken its records, or has taken none for stallTime.
const largestRefill = 1 << 20

// shallowLimit is how far a claim reads ahead while that is enough: a buffer
// that stays in the CPU's cache is a tenth faster. A claim goes deep, up to its
// share, once a batch needs more or fetching would have to pause.
const shallowLimit = 2 << 20

// intake is the fetching side of a Claim, guarded by its mutex.
type intake struct {
	share   int // of the budget, in bytes
	deep    bool
	end     int64              // the partition's end when it was last fetched
	waiting int                // size of the record that waits for room, or 0
	room    chan struct{}      // signalled when that record should try again
	cut     context.CancelFunc // ends the current stream

	bound   int64           // no record from this offset on is taken; constant once fetching begins
	atBound chan<- struct{} // signalled when all before it is finished; nil if there is no bound
}

func (in *intake) limit() int {
	if in.deep {
		return in.share
	}
	return min(in.share, shallowLimit)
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
	if stream.Err() == nil && c.passFinished(record.Offset, size) {
		return
	}
	var stall <-chan time.Time // runs on through wake-ups that bring too little room
	// Once paused, it waits for the refill though this record may fit. sarama sets a
	// partition aside only if it takes nothing for up to twice stallTime.
	for refill := false; stream.Err() == nil && (refill || !c.fits(size)); {
		if stall == nil {
			stall = time.After(stallTime)
		}
		c.waiting = size
		c.wakeReader()
		c.mu.Unlock()
		stalled := false
		select {
		case <-stall:
			stalled = true
		case <-c.room:
		case <-stream.Done():
		}
		c.mu.Lock()
		c.waiting, refill = 0, false
		if stalled && c.limit() < c.share {
			c.deep, stall = true, nil
		} else if stalled {
			valve.pause()
			refill = true // if room was offered meanwhile, its signal is waiting
		}
	}
	// Checked under the lock that shed cuts under: a record from a cut stream would leave a hole.
	if stream.Err() == nil {
		if c.window.Len()+c.out == 0 {
			c.oldestSince = sinceStart()
		}
		c.window.Push(record.Offset, size, record)
		c.end = end
		c.wakeReader()
	}
}

func (c *Claim) fits(size int) bool { return c.heldBytes()+size <= c.limit() || c.mayTravelAlone(size) }

// mayTravelAlone does not count a few taken records against a large one: they may be stuck for good.
func (c *Claim) mayTravelAlone(size int) bool {
	return c.window.Len() == 0 && (c.out == 0 || c.outBytes <= c.share/2 && size > c.share/2)
}

func (c *Claim) heldBytes() int { return c.window.Bytes() + c.outBytes }

func (c *Claim) wakeReader() {
	if c.starved {
		c.starved = false
		retry.Signal(c.wake)
	}
}

func (c *Claim) offerRoom() {
	if c.waiting > 0 && c.heldBytes() <= c.limit()-min(c.limit()/2, largestRefill) {
		c.makeRoom()
	}
}

func (c *Claim) makeRoom() {
	c.waiting = 0
	retry.Signal(c.room)
}

// atShare reports whether a record waits that the share has no room for.
func (c *Claim) atShare() bool { return c.waiting > 0 && c.heldBytes()+c.waiting > c.share }

// setShare gives up records beyond a smaller share, so that a stuck partition
// cannot keep the bytes that newer claims are due. They are fetched again.
func (c *Claim) setShare(share int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shrunk = c.shrunk || share < c.share
	c.share = share
	c.shed()
	c.checkOverdrawn()
	c.offerRoom()
	c.wakeReader()
}

func (c *Claim) shed() {
	if c.window.Shed(c.share - c.outBytes) {
		c.cut()
	}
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
		c.setShare(b.total / len(b.claims))
	}
}
