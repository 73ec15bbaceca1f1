package batch

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/deliver"
)

// The partitions take turns to fill a batch.
const (
	// longestTurn is the most records that a partition gives in one turn. They lie side by side in memory.
	longestTurn = 32
	// mostPartitions is for how many partitions the turns are shortened, so that each has a
	// place in one batch. It is limited because each partition in a batch costs time.
	mostPartitions = 16
)

// fill adds the records that have arrived, from each partition in turn. Unless that
// completes the batch, it also returns when the first of the partitions' rests ends.
func (b *Batcher) fill(current *Batch) (complete bool, wakeAt time.Time) {
	b.mu.Lock()
	b.scratch = append(b.scratch[:0], b.partitions...)
	b.mu.Unlock()
	giving := b.scratch // a partition with nothing more to give becomes nil
	defer clear(giving)

	now := time.Now()
	turn := max(1, min(longestTurn, b.limits.MaxSize/max(1, min(mostPartitions, len(giving)))))
	if slices.ContainsFunc(giving, func(p *partition) bool { return p.claim.Limited() }) {
		turn = 1 // Otherwise the first partition would take all that a rate allows.
	}
	for took := true; took; {
		took = false
		for range giving {
			b.first %= len(giving)
			if p := giving[b.first]; p != nil {
				n, tooLarge := b.takeTurn(current, p, turn, now)
				if tooLarge {
					return true, time.Time{} // this partition goes first next time, so a large record cannot starve
				}
				took = took || n > 0
				if n < turn {
					giving[b.first] = nil
					wakeAt = earlier(wakeAt, p.restUntil)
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

// complete reports whether the batch takes no more records.
func (b *Batcher) complete(current *Batch) bool {
	return current.size == b.limits.MaxSize || current.bytes >= b.limits.MaxBytes || current.IsHalted()
}

// takeTurn takes up to most records of one partition. It reports whether the next has too many bytes for the batch.
func (b *Batcher) takeTurn(current *Batch, p *partition, most int, now time.Time) (n int, tooLarge bool) {
	for ; n < most && !b.complete(current); n++ {
		record, r := p.peek(now)
		if record == nil {
			p.claim.Withdraw()
			break
		}
		item := Item{partition: p, record: record, replay: r}
		if len(p.skipped) > 0 && p.skipped[record] != 0 {
			if !b.takeSkipped(current, item) {
				break
			}
			continue
		}
		size := claim.RecordBytes(record)
		if current.size > 0 && current.bytes+size > b.limits.MaxBytes {
			return n, true
		}
		if !b.take(current, item, size) {
			break
		}
	}
	return n, false
}

// takeSkipped adds a record that needs no message, so that it is finished in its turn. It takes no room in the batch.
func (b *Batcher) takeSkipped(current *Batch, item Item) bool {
	p := item.partition
	if !p.inBatch && !b.setBatch(p, current) {
		return false
	}
	item.version = p.claim.Ordered().VersionAt(p.taken)
	current.add(item)
	return true
}

// take adds the item that peek has returned to the batch, if the gate admits it. It reports whether the partition has
// moved past the record. That is so also for a replay that cannot be delivered, which is settled instead of added.
func (b *Batcher) take(current *Batch, item Item, size int) bool {
	p := item.partition
	pass, ok := p.claim.Admit()
	p.refused = !ok
	if !ok {
		return false
	}
	// The batch is set before the record is unmarshalled, so that a drain waits for OnUnmarshalError.
	if !p.inBatch && !b.setBatch(p, current) {
		p.claim.Refund(pass)
		return false
	}

	if item.replay != nil {
		p.replay = nil
		item.Attempt, ok = p.claim.PrepareReplay(item.replay, pass)
		if !ok {
			p.claim.SettleReplay(item.replay, deliver.Nacked)
		}
	} else {
		item.version = p.claim.Ordered().VersionAt(p.taken)
		item.Attempt, ok = p.prepare(item.record, item.version, pass)
	}
	if !ok {
		if !p.inBatch {
			b.setBatch(p, nil)
		}
		return item.replay != nil
	}

	if p.admitted.Skipped() {
		p.admitted = item.Attempt
	}
	current.add(item)
	current.size, current.bytes = current.size+1, current.bytes+size
	return true
}

func (b *Batch) add(item Item) {
	p := item.partition
	if !p.inBatch {
		b.addPartition(p)
	}
	if item.replay == nil {
		p.taken++
	}
	b.Items = append(b.Items, item)
}
