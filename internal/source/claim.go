package source

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/lease"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// Claim is the ownership of one partition for a while. It is live, then
// draining (deliver nothing new), then expired (give up what is in flight).
//
// It buffers the partition's unfinished records. One goroutine at a time may
// read and finish them in order; Take and Done are safe for concurrent use.
type Claim struct {
	topic     string
	partition int32
	logger    watermill.LoggerAdapter

	draining, expired    context.Context
	drain, expire        context.CancelFunc
	lost, faulty         atomic.Bool
	health               *health
	committed, polledEnd atomic.Int64
	// Set before the claim is handed out.
	committer     *committer      // nil without a group
	term          *lease.Term     // that it lasts for at most; nil without a group
	revoked       <-chan struct{} // closed when the group takes it back, or at the stop; nil without a group
	manual, syncs bool

	commit commitState

	mu     sync.Mutex
	window offsets.Window[buffered]
	lineage
	intake
	scatter
	marked      offsets.Commit // the start, and the checkpoints
	oldestSince time.Duration  // when the position last moved, or a record came to an empty claim; see sinceStart
	marks       int
	wake        chan struct{} // signalled when starved ends
	starved     bool          // At found no record
	held        bool          // see Config.HoldEnd
}

func (s *Source) newClaim(partition int32) *Claim {
	c := &Claim{
		topic:     s.config.Topic,
		partition: partition,
		logger:    s.config.partitionLogger(partition),
		wake:      make(chan struct{}, 1),
		scatter:   newScatter(s.config.Group != ""),
		health:    s.health,
		manual:    s.config.Manual,
		held:      s.config.HoldEnd,
		intake:    intake{bound: math.MaxInt64},
	}
	c.committed.Store(noCommit)
	c.draining, c.drain = context.WithCancel(s.stop)
	c.expired, c.expire = context.WithCancel(context.Background())
	return c
}

// Logger returns a logger whose lines name the topic and the partition.
func (c *Claim) Logger() watermill.LoggerAdapter { return c.logger }

// Draining is closed once nothing new may be delivered.
func (c *Claim) Draining() <-chan struct{} { return c.draining.Done() }

// Expired is closed once what is in flight must be given up.
func (c *Claim) Expired() <-chan struct{} { return c.expired.Done() }

// Lifetime is Expired as a context.
func (c *Claim) Lifetime() context.Context { return c.expired }

// lose ends a claim whose partition is no longer ours: no drain, no commit.
func (c *Claim) lose() {
	c.lost.Store(true)
	c.drain()
	c.expire()
}

// Lapsed reports whether the partition may be another member's by now. The claim has then expired.
func (c *Claim) Lapsed() bool {
	if c.term == nil || c.term.Holds() {
		return false
	}
	c.drain()
	c.expire()
	return true
}

// Live reports whether something new may be delivered. It is the last question before each delivery.
func (c *Claim) Live() bool { return !retry.Stopped(c.Draining()) && !c.Lapsed() }

// Partition returns the partition's number.
func (c *Claim) Partition() int32 { return c.partition }

// Wait returns when a record arrives that At did not find, Wake is called, the
// claim is draining, or timer fires. It reports the last; timer may be nil.
func (c *Claim) Wait(timer <-chan time.Time) (fired bool) {
	select {
	case <-c.wake:
	case <-timer:
		return true
	case <-c.Draining():
	}
	return false
}

// Wake ends a Wait, or signals the channel given to Notify.
func (c *Claim) Wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	retry.Signal(c.wake)
}

// At returns the i-th unfinished record, or nil if it has not arrived.
func (c *Claim) At(i int) *sarama.ConsumerMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.admit(i + 1)
	b, ok := c.window.At(i)
	if c.starved = !ok; !ok {
		c.refill() // admit may have passed over finished records
	}
	return b.record
}

// Notify has wake signalled when, after At returned nil, a record arrives or
// the claim becomes Full. wake needs a buffer. Call it before At.
func (c *Claim) Notify(wake chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wake = wake
}

// Finish marks the n oldest unfinished records as done, so that the commit may pass them.
func (c *Claim) Finish(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range n {
		c.window.Finish()
	}
	c.oldestSince = sinceStart()
	c.refill()
	c.noteEnd()
}

// Rewind notes that the unfinished records are no longer in flight, and will be asked for again.
func (c *Claim) Rewind() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.window.TakeBack()
	c.shed()
}

// Sync waits, if sarama's AutoCommit is off, until what is finished is
// committed or the claim is draining.
func (c *Claim) Sync() {
	if c.syncs {
		_ = c.committer.await(c, c.Draining(), false) // the committer logs failures
	}
}

// Full reports whether there are just n unfinished records, and no more can
// arrive: until some are finished, or at all.
func (c *Claim) Full(n int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.admit(n + 1)
	return c.window.Len() == n && (c.atShare() || c.window.Next() >= c.bound)
}

// Expects reports whether the partition is known to hold more than its n oldest unfinished records.
func (c *Claim) Expects(n int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The last offset may be of an open transaction, which does not arrive yet.
	return c.window.Len() > n || c.backlog.records > 0 || c.next < c.end-1
}

func (c *Claim) position() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.positionLocked()
}

func (c *Claim) positionLocked() int64 { return c.tracker.Position(c.window.Position()) }

// begin sets where the claim starts, before it is fed.
func (c *Claim) begin(from offsets.Commit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.window.MoveTo(from.Offset)
	c.tracker.Inherit(from.Acks)
	c.marked, c.log = from, from.Log
}

// skipTo moves past offsets that hold no record any more.
func (c *Claim) skipTo(offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance(offset)
}

// advance is skipTo under the mutex. The backlog must hold no record below offset.
func (c *Claim) advance(offset int64) {
	if offset > c.window.Next() {
		c.window.MoveTo(offset)
		c.noteEnd()
	}
}
