package millrace

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/retry"
)

// backlogWait is how long a batch with no MaxWaitTime waits for records that
// are known to be on their way. Without it, the last records of each fetch
// of a backlog would make a small batch.
const backlogWait = 20 * time.Millisecond

// batcher collects the records of its claims into batches, and runs one batch at a time.
type batcher struct {
	config       BatchConsumerConfig
	delivery     *delivery
	run          func(*batch)  // must settle every member
	idleInterval time.Duration // 0: never run an empty batch

	wake       chan struct{}
	quit, done chan struct{}

	mu    sync.Mutex
	lanes []*lane

	quietSince time.Time // when the last batch ended
	first      int       // the lane that the next fill asks first
	open       []*lane   // fill's scratch space
}

func startBatcher(config BatchConsumerConfig, d *delivery, idleInterval time.Duration, run func(*batch)) *batcher {
	b := &batcher{
		config:       config,
		delivery:     d,
		run:          run,
		idleInterval: idleInterval,
		quietSince:   time.Now(),
		wake:         make(chan struct{}, 1),
		quit:         make(chan struct{}),
		done:         make(chan struct{}),
	}
	go b.loop()
	return b
}

// stop ends the batcher. Every serve must have returned.
func (b *batcher) stop() {
	close(b.quit)
	<-b.done
}

// serve batches the claim's records until it has drained.
func (b *batcher) serve(c *claim) {
	l := &lane{claim: c, skipped: map[*sarama.ConsumerMessage]bool{}}
	c.Notify(b.wake)
	b.mu.Lock()
	b.lanes = append(b.lanes, l)
	b.mu.Unlock()
	retry.Signal(b.wake)

	<-c.Draining()
	b.mu.Lock()
	b.lanes = slices.DeleteFunc(b.lanes, func(other *lane) bool { return other == l })
	current := l.batch
	b.mu.Unlock()
	if current != nil {
		current.halt()
		defer context.AfterFunc(c.Lifetime(), current.expire)()
		<-current.done
	}
}

func (b *batcher) loop() {
	defer close(b.done)
	var members []member
	for !retry.Stopped(b.quit) {
		current := newBatch(members[:0])
		b.collect(current)
		current.members = slices.DeleteFunc(current.members, member.withdraw)
		b.run(current)
		if current.idle || len(current.members) > 0 {
			b.quietSince = time.Now()
		}

		for _, l := range current.lanes {
			if l.replay != nil { // it found no room, and must not overtake one that the batch has abandoned
				l.claim.settleReplay(l.replay, abandoned)
				l.replay = nil
			}
		}

		b.mu.Lock()
		for _, l := range current.lanes {
			l.batch, l.enrolled, l.taken = nil, false, 0
			if l.result == nacked {
				l.restUntil = time.Now().Add(b.delivery.nackSleep)
			}
		}
		b.mu.Unlock()
		close(current.done)

		members = current.members
		clear(members)
		for _, l := range current.lanes {
			l.claim.Rewind()
			l.claim.Sync()
		}
	}
}

// collect returns when the batch is complete, is halted, or the batcher stops.
func (b *batcher) collect(current *batch) {
	var began time.Time
	for {
		complete, wakeAt := b.fill(current)
		if complete {
			return
		}
		if len(current.members) > 0 {
			now := time.Now()
			if began.IsZero() {
				began = now
			}
			due := began.Add(b.patience(current))
			if !due.After(now) {
				return
			}
			wakeAt = earlier(wakeAt, due)
		} else if b.idleInterval > 0 {
			due := b.quietSince.Add(b.idleInterval)
			if !due.After(time.Now()) && b.makeIdle(current) {
				return
			}
			wakeAt = earlier(wakeAt, b.quietSince.Add(b.idleInterval))
		}

		var timer <-chan time.Time
		if !wakeAt.IsZero() {
			timer = time.After(time.Until(wakeAt))
		}
		select {
		case <-b.wake:
		case <-timer:
		case <-current.halted:
			return
		case <-b.quit:
			return
		}
	}
}

// makeIdle makes every lane wait for an empty batch as it would for its own records.
func (b *batcher) makeIdle(current *batch) bool {
	b.quietSince = time.Now()
	b.mu.Lock()
	lanes := slices.Clone(b.lanes)
	b.mu.Unlock()
	for _, l := range lanes {
		if b.enrol(l, current) {
			current.add(l)
		}
	}
	current.idle = len(current.lanes) > 0
	return current.idle
}

// patience is how long after its first record an incomplete batch goes out.
func (b *batcher) patience(current *batch) time.Duration {
	// Waiting would throttle a partition that has used up its share of the buffer, or delay the end of a job.
	if slices.ContainsFunc(current.lanes, func(l *lane) bool { return l.claim.Full(l.taken) }) {
		return 0
	}
	if b.config.MaxWaitTime == 0 && slices.ContainsFunc(current.lanes, func(l *lane) bool {
		return l.restUntil.IsZero() && l.claim.Expects(l.taken)
	}) {
		return backlogWait
	}
	return b.config.MaxWaitTime
}

// enrol tells serve which batch to wait for. It refuses once serve may have looked.
func (b *batcher) enrol(l *lane, current *batch) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if retry.Stopped(l.claim.Draining()) {
		return false
	}
	l.batch = current
	return true
}

// earlier returns the earlier time, where zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
