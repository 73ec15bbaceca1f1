package batch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/retry"
)

// backlogWait is how long a batch with no MaxWait waits for records that
// are known to be on their way. Without it, the last records of each fetch
// of a backlog would make a small batch.
const backlogWait = 20 * time.Millisecond

// Limits say when a batch is complete: at the first limit that it reaches.
type Limits struct {
	// MaxSize is the most items in a batch. It must be positive.
	MaxSize int
	// MaxBytes is the most bytes of keys, values and headers in a batch. It must be positive. A larger record travels alone.
	MaxBytes int
	// MaxWait is how long a batch waits for more, from its first record. Zero means at most backlogWait.
	MaxWait time.Duration
	// IdleInterval is how long after the last batch an empty one is run. Zero means never.
	IdleInterval time.Duration
}

// Batcher collects the records of its claims into batches, and runs one batch at a time.
type Batcher struct {
	limits Limits
	run    func(*Batch)

	wake       chan struct{} // signalled when a claim is added, or may have more to give
	quit, done chan struct{}

	mu         sync.Mutex
	partitions []*partition

	// Only the Batcher's goroutine uses these.
	quietSince time.Time    // when the last batch ended
	first      int          // the index of the partition that the next fill asks first
	scratch    []*partition // memory for fill
}

// Start returns a Batcher that passes each batch to run, which must settle every item before it returns. Stop must follow.
func Start(limits Limits, run func(*Batch)) *Batcher {
	b := &Batcher{
		limits:     limits,
		run:        run,
		quietSince: time.Now(),
		wake:       make(chan struct{}, 1),
		quit:       make(chan struct{}),
		done:       make(chan struct{}),
	}
	go b.loop()
	return b
}

// Stop ends the Batcher's goroutine, and waits for it. Every Serve must have returned.
func (b *Batcher) Stop() {
	close(b.quit)
	<-b.done
}

// Serve puts the claim's records into batches until the claim drains. It returns once none of them is in flight.
func (b *Batcher) Serve(c *deliver.Claim) {
	p := &partition{claim: c, most: b.limits.MaxSize, skipped: map[*sarama.ConsumerMessage]skip{}}
	c.Notify(b.wake)
	interrupted := c.Interrupted()
	b.mu.Lock()
	b.partitions = append(b.partitions, p)
	b.mu.Unlock()
	retry.Signal(b.wake)

	for <-interrupted; !c.IsDraining(); <-interrupted {
		interrupted = c.Interrupted() // This comes first, so that no later interruption is missed.
		b.mu.Lock()
		if p.batch != nil {
			p.batch.halt()
		}
		b.mu.Unlock()
	}
	b.mu.Lock()
	b.partitions = slices.DeleteFunc(b.partitions, func(other *partition) bool { return other == p })
	current := p.batch
	b.mu.Unlock()
	if current != nil {
		current.halt()
		stopWatching := context.AfterFunc(c.Lifetime(), current.expire)
		defer stopWatching()
		<-current.done
	}
}

func (b *Batcher) loop() {
	defer close(b.done)
	var items []Item // each batch uses the memory of the last
	for !retry.Stopped(b.quit) {
		current := newBatch(items)
		b.collect(current)
		current.dropCalledOff()
		b.run(current)
		if current.idle || len(current.Items) > 0 {
			b.quietSince = time.Now()
		}
		b.release(current)

		items = current.Items
		clear(items)
		for _, p := range current.partitions {
			p.claim.Ordered().Rewind()
			p.claim.Sync()
		}
	}
}

// release frees the partitions of a batch that is settled, for the next batch or for their drain. A partition with a nack rests.
func (b *Batcher) release(current *Batch) {
	for _, p := range current.partitions {
		// A replay that found no room must not overtake one that the batch has abandoned.
		if p.replay != nil {
			p.claim.SettleReplay(p.replay, deliver.Abandoned)
			p.replay = nil
		}
	}
	b.mu.Lock()
	for _, p := range current.partitions {
		p.batch = nil
		p.leaveBatch(b.limits.MaxSize)
	}
	b.mu.Unlock()
	close(current.done)
}

// collect fills the batch. It returns when the batch is complete, due or halted, or the Batcher stops.
func (b *Batcher) collect(current *Batch) {
	var began time.Time
	for {
		complete, wakeAt := b.fill(current)
		if complete {
			return
		}
		if len(current.Items) > 0 {
			now := time.Now()
			if began.IsZero() {
				began = now
			}
			due := began.Add(b.patience(current))
			if !due.After(now) {
				return
			}
			wakeAt = earlier(wakeAt, due)
		} else if b.limits.IdleInterval > 0 {
			if time.Since(b.quietSince) >= b.limits.IdleInterval {
				b.makeIdle(current)
			}
			if current.idle {
				return
			}
			wakeAt = earlier(wakeAt, b.quietSince.Add(b.limits.IdleInterval))
		}

		var timer <-chan time.Time
		if !wakeAt.IsZero() {
			timer = time.After(time.Until(wakeAt))
		}
		select {
		case <-b.wake:
		case <-timer:
		case <-current.Halted():
			return
		case <-b.quit:
			return
		}
	}
}

// makeIdle turns an empty batch into an idle call, unless every claim is draining.
// Each claim's drain waits for the call as it would for the claim's own records.
func (b *Batcher) makeIdle(current *Batch) {
	b.quietSince = time.Now()
	b.mu.Lock()
	partitions := slices.Clone(b.partitions)
	b.mu.Unlock()
	for _, p := range partitions {
		if b.setBatch(p, current) {
			current.addPartition(p)
		}
	}
	current.idle = len(current.partitions) > 0
}

// patience returns how long after its first record an incomplete batch goes out.
func (b *Batcher) patience(current *Batch) time.Duration {
	// Waiting would throttle a partition that has used up its share of the buffer, or delay the end of a job.
	if slices.ContainsFunc(current.partitions, func(p *partition) bool { return p.taken >= p.most || p.claim.Ordered().Full(p.taken) }) {
		return 0
	}
	// The breaker admits no more until this batch is answered.
	if first := current.partitions[0].claim; first.Probing() || first.Ramping() && slices.ContainsFunc(current.partitions, func(p *partition) bool { return p.refused }) {
		return 0
	}
	if b.limits.MaxWait == 0 && slices.ContainsFunc(current.partitions, func(p *partition) bool {
		return p.restUntil.IsZero() && p.claim.Ordered().Expects(p.taken)
	}) {
		return backlogWait
	}
	return b.limits.MaxWait
}

// setBatch tells Serve which batch to wait for when the claim drains; nil means none.
// It returns false, and changes nothing, if the claim is draining, since Serve may have looked already.
func (b *Batcher) setBatch(p *partition, current *Batch) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.claim.IsDraining() {
		return false
	}
	p.batch = current
	return true
}

// earlier returns the earlier time, where zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
