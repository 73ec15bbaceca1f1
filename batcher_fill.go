package millrace

import (
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

// A lane gives up to longestRun records in one turn, which lie side by side in memory. The turns
// are short enough for every lane to have a place in a batch, but for no more than widest: each costs time.
const longestRun, widest = 32, 16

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
		m.version = l.claim.VersionAt(l.taken)
		m.attempt, ok = b.prepare(l, record, m.version)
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

func (b *batcher) prepare(l *lane, record *sarama.ConsumerMessage, version source.LogVersion) (attempt, bool) {
	if l.skipped[record] {
		return attempt{}, true
	}
	a, rest := b.delivery.prepare(l.claim, record, version, &l.pauses)
	if rest > 0 {
		l.restUntil = time.Now().Add(rest)
		return a, false
	}
	if a.skipped() {
		l.skipped[record] = true
	}
	return a, true
}
