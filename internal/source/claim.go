package source

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/txn"
)

// stuckAfter is how long one record must keep a claim full before that is logged.
const stuckAfter = time.Second

// ErrReleased means that a claim can commit nothing more.
var ErrReleased = commit.ErrReleased

// Claim is the ownership of one partition for a while. It is live, then draining (deliver nothing
// new), then expired (give up what is in flight). Its records are read through Ordered or Unordered.
type Claim struct {
	topic  *topic
	grant  *group.Grant
	buffer *claim.Buffer
	entry  atomic.Pointer[commit.Entry] // is nil without a group, and until the start is found
	syncs  bool                         // says that each ack is committed before the next delivery
	logger watermill.LoggerAdapter

	draining, expired context.Context
	drain, expire     context.CancelFunc
	fault             atomic.Pointer[fault] // is the last of fetching, or nil

	// These are about operators' requests. Only toSkip changes once the claim delivers.
	applied string // is the id of the last request that has changed the partition's commit
	toSkip  atomic.Pointer[int64]
}

func newClaim(stop context.Context, t *topic, grant *group.Grant) *Claim {
	config := t.source.config
	c := &Claim{topic: t, grant: grant, logger: config.partitionLogger(t.name, grant.Partition)}
	c.draining, c.drain = context.WithCancel(stop)
	c.expired, c.expire = context.WithCancel(grant.Lost())

	budget := math.MaxInt32
	if config.Group != "" {
		budget = t.start.beginning().AcksBudget()
		c.syncs = !config.Manual && !config.Sarama.Consumer.Offsets.AutoCommit.Enable
	}
	if config.Transactions != nil {
		budget, c.syncs = t.source.hub.store.ExactBudget(budget), false
	}
	c.buffer = claim.New(claim.Config{
		TopicPartition: grant.TopicPartition, Manual: config.Manual, AcksBudget: budget, Now: sinceStart,
		OnFull: func(position int64) { c.watchFull(position, commit.None) },
	})
	return c
}

var processStart = time.Now()

// sinceStart reads only the monotonic clock, which costs half of what time.Now does.
func sinceStart() time.Duration { return time.Since(processStart) }

// Topic returns the partition's topic.
func (c *Claim) Topic() string { return c.grant.Topic }

// Partition returns the partition's number.
func (c *Claim) Partition() int32 { return c.grant.Partition }

// Logger returns a logger whose lines name the topic and the partition.
func (c *Claim) Logger() watermill.LoggerAdapter { return c.logger }

// Ordered returns the records for a model that finishes them oldest first.
func (c *Claim) Ordered() claim.Ordered { return c.buffer.Ordered() }

// Unordered returns the records for a model that finishes them in any order.
func (c *Claim) Unordered() claim.Unordered { return c.buffer.Unordered() }

// Draining is closed once nothing new may be delivered.
func (c *Claim) Draining() <-chan struct{} { return c.draining.Done() }

// DrainContext is Draining as a context.
func (c *Claim) DrainContext() context.Context { return c.draining }

// Expired is closed once what is in flight must be given up.
func (c *Claim) Expired() <-chan struct{} { return c.expired.Done() }

// Lifetime is Expired as a context.
func (c *Claim) Lifetime() context.Context { return c.expired }

// Lapsed reports whether the partition may be another member's by now. The claim has then expired.
func (c *Claim) Lapsed() bool {
	if !c.grant.Lapsed() {
		return false
	}
	c.drain()
	c.expire()
	return true
}

// Live reports whether something new may be delivered. It is the last question before each delivery.
func (c *Claim) Live() bool { return !retry.Stopped(c.Draining()) && !c.Lapsed() }

// NoteDelivering says that the claim's records are now being delivered. A subscription is not ready before its first claims have said so.
func (c *Claim) NoteDelivering() { c.grant.NoteDelivering() }

// Wait returns when a record arrives that a view did not find, Wake is called, the
// claim is draining, or timer fires. It reports the last; timer may be nil.
func (c *Claim) Wait(timer <-chan time.Time) (fired bool) {
	select {
	case <-c.buffer.Woken():
	case <-timer:
		return true
	case <-c.Draining():
	}
	return false
}

// Wake ends a Wait, or signals the channel that Notify was given.
func (c *Claim) Wake() { c.buffer.Wake() }

// Notify has wake signalled whenever a Wait would return for a record or for Wake. wake needs room for one signal.
func (c *Claim) Notify(wake chan struct{}) { c.buffer.Notify(wake) }

// ReleaseEnd lets StopAtEnd count the claim as finished once its records are. See Config.HoldEnd.
func (c *Claim) ReleaseEnd() { c.buffer.ReleaseEnd() }

// Sync waits, if sarama's AutoCommit is off, until what is finished is committed or the claim is draining.
func (c *Claim) Sync() {
	if c.syncs {
		_ = c.entry.Load().Sync(c.Draining()) // The committer logs failures.
	}
}

// Keep is commit.Entry.Keep. Like Together and Congested, it needs Config.Transactions.
func (c *Claim) Keep(work txn.Work, finish func()) { c.entry.Load().Keep(work, finish) }

// Together is commit.Entry.Together. It holds for all the Subscriber's claims.
func (c *Claim) Together() (done func()) { return c.entry.Load().Together() }

// Congested is commit.Entry.Congested.
func (c *Claim) Congested() bool { return c.entry.Load().Congested() }

// Mark adds a checkpoint to what the claim commits. It returns ErrReleased,
// and adds nothing, once the lease has ended: the claim may still get to commit then.
func (c *Claim) Mark(m claim.Mark) error {
	if c.Lapsed() {
		return ErrReleased
	}
	c.buffer.Mark(m)
	return nil
}

// Flush returns once the broker has confirmed the marks, or with ErrReleased when the
// lease ends. It waits for at most conn.Patience, and needs a group.
func (c *Claim) Flush(ctx context.Context) error {
	ctx, cancel := conn.Within(ctx, conn.Patience(c.topic.source.config.Sarama))
	defer cancel()
	defer c.grant.OnLapse(cancel)()
	err := c.entry.Load().Flush(ctx.Done())
	switch {
	case err != nil && c.Lapsed():
		return ErrReleased
	case err != nil && ctx.Err() != nil && !errors.Is(err, ErrReleased):
		return errors.Join(context.Cause(ctx), err)
	}
	return err
}

// State is a claim's, for statistics.
type State struct {
	Committed, Lag int64
	Records, Bytes int
	OldestFor      time.Duration
}

// State asks no broker.
func (c *Claim) State() State {
	c.topic.source.hub.watcher.look()
	committed := commit.None
	if entry := c.entry.Load(); entry != nil {
		committed = entry.Committed()
	}
	usage := c.buffer.Usage()
	from := committed
	if from == commit.None {
		from = usage.Position
	}
	return State{Committed: committed, Lag: max(0, usage.End-from), Records: usage.Records, Bytes: usage.Bytes, OldestFor: usage.OldestFor}
}

// Oldest returns the offset of the oldest unfinished record, and for how long it has been the oldest. That is zero if no record is held.
func (c *Claim) Oldest() (offset int64, age time.Duration) {
	usage := c.buffer.Usage()
	return usage.Position, usage.OldestFor
}

// HoldsFrom reports whether records at offset or later have been fetched, and are unfinished.
func (c *Claim) HoldsFrom(offset int64) bool { return c.buffer.HoldsFrom(offset) }

// MayHoldFrom reports whether the partition has records at offset or later, or has yet to show that it has none.
func (c *Claim) MayHoldFrom(offset int64) bool { return c.buffer.MayHoldFrom(offset) }

// Lull returns how long the partition has lately had to wait for new records.
func (c *Claim) Lull() time.Duration { return c.buffer.Lull() }

// OthersAreStarting reports whether the subscription has more claims than the number that are being delivered.
func (c *Claim) OthersAreStarting(delivered int) bool {
	s := c.topic.source
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.claims) > delivered
}

// watchFull logs the record at position if the buffer is still full because of it after stuckAfter, and
// goes on watching for as long as the buffer is full. logged is the position that it has logged last.
func (c *Claim) watchFull(position, logged int64) {
	time.AfterFunc(stuckAfter, func() {
		what, now := c.buffer.Full()
		if what == "" || retry.Stopped(c.Draining()) {
			return
		}
		if now == position && now != logged {
			logged = now
			c.logger.Info("Intake pauses until the partition's oldest unfinished records are acked",
				watermill.LogFields{"kafka_partition_offset": position, "full": what})
		}
		c.watchFull(now, logged)
	})
}
