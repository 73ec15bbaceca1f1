package millrace

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

// backlogWait is how long a batch with no MaxWaitTime waits for records that
// are known to be on their way. Without it, the last records of each fetch
// of a backlog would make a small batch.
const backlogWait = 20 * time.Millisecond

// A lane gives up to longestRun records in one turn, which lie side by side in memory. The turns
// are short enough for every lane to have a place in a batch, but for no more than widest: each costs time.
const longestRun, widest = 32, 16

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

// fill takes the records that have arrived, a run from each lane in turn. Unless
// that completes the batch, it also returns when the next lane's rest ends.
func (b *batcher) fill(current *batch) (complete bool, wakeAt time.Time) {
	b.mu.Lock()
	b.open = append(b.open[:0], b.lanes...)
	b.mu.Unlock()
	all := b.open // a lane with nothing more to give becomes nil
	defer clear(all)

	now, run := time.Now(), max(1, min(longestRun, b.config.MaxBatchSize/max(1, min(widest, len(all)))))
	for took := true; took; {
		took = false
		for range all {
			b.first %= len(all)
			if l := all[b.first]; l != nil {
				n, tooLarge := b.takeRun(current, l, run, now)
				if tooLarge {
					return true, time.Time{} // this lane goes first next time, so a large record cannot starve
				}
				if took = took || n > 0; n < run {
					all[b.first] = nil
					wakeAt = earlier(wakeAt, l.restUntil)
				}
			}
			b.first++
			if b.complete(current) {
				return true, time.Time{}
			}
		}
	}
	return false, wakeAt
}

func (b *batcher) complete(current *batch) bool {
	return len(current.members) == b.config.MaxBatchSize || current.bytes >= b.config.MaxBatchBytes || retry.Stopped(current.halted)
}

// takeRun takes up to run records of one lane, and reports whether the next has too many bytes for the batch.
func (b *batcher) takeRun(current *batch, l *lane, run int, now time.Time) (n int, tooLarge bool) {
	for ; n < run && !b.complete(current); n++ {
		record := l.next(now)
		if record == nil {
			break
		}
		size := source.RecordBytes(record)
		if len(current.members) > 0 && current.bytes+size > b.config.MaxBatchBytes {
			return n, true
		}
		if !b.take(current, l, record, size) {
			break
		}
	}
	return n, false
}

// next returns the lane's next replay, or else its first record that is not in the batch. It returns nil if it has none or rests.
func (l *lane) next(now time.Time) *sarama.ConsumerMessage {
	wait := false
	if l.replay == nil && l.taken == 0 { // never behind a live record
		l.replay, wait = l.claim.nextReplay()
	}
	if !now.Before(l.restUntil) {
		l.restUntil = time.Time{}
	}
	switch {
	case l.replay != nil:
		return l.replay.Record
	case wait || !l.restUntil.IsZero():
		return nil
	}
	return l.claim.At(l.taken)
}

// take moves the lane past its next record, unless its claim is draining or a live record cannot be decoded.
func (b *batcher) take(current *batch, l *lane, record *sarama.ConsumerMessage, size int) bool {
	// Before the record is decoded, so that a drain waits for OnUnmarshalError.
	if !l.enrolled && !b.enrol(l, current) {
		return false
	}

	m, ok := member{lane: l, record: record, replay: l.replay}, false
	if l.replay = nil; m.replay != nil {
		if m.attempt, ok = b.delivery.prepareReplay(l.claim, m.replay); !ok {
			l.claim.settleReplay(m.replay, nacked)
		}
	} else {
		m.attempt, ok = b.prepare(l, record)
	}
	if !ok {
		if !l.enrolled {
			b.enrol(l, nil)
		}
		return m.replay != nil
	}

	if !l.enrolled {
		current.add(l)
	}
	if m.replay == nil {
		l.taken++
	}
	current.members = append(current.members, m)
	current.bytes += size
	return true
}

func (b *batcher) prepare(l *lane, record *sarama.ConsumerMessage) (attempt, bool) {
	if l.skipped[record] {
		return attempt{}, true
	}
	a, rest := b.delivery.prepare(l.claim, record, &l.pauses)
	if rest > 0 {
		l.restUntil = time.Now().Add(rest)
		return a, false
	}
	if a.skipped() {
		l.skipped[record] = true
	}
	return a, true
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
