package batch

import (
	"time"

	"github.com/IBM/sarama"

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
	return len(current.Items) == b.limits.MaxSize || current.bytes >= b.limits.MaxBytes || current.IsHalted()
}

// takeTurn takes up to most records of one partition. It reports whether the next has too many bytes for the batch.
func (b *Batcher) takeTurn(current *Batch, p *partition, most int, now time.Time) (n int, tooLarge bool) {
	for ; n < most && !b.complete(current); n++ {
		record := p.peek(now)
		if record == nil {
			break
		}
		size := claim.RecordBytes(record)
		if len(current.Items) > 0 && current.bytes+size > b.limits.MaxBytes {
			return n, true
		}
		if !b.take(current, p, record, size) {
			break
		}
	}
	return n, false
}

// take adds the record that peek has returned to the batch. It reports whether the partition has moved past
// the record. That is so also for a replay that cannot be delivered, which is settled instead of added.
func (b *Batcher) take(current *Batch, p *partition, record *sarama.ConsumerMessage, size int) bool {
	// The batch is set before the record is unmarshalled, so that a drain waits for OnUnmarshalError.
	if !p.inBatch && !b.setBatch(p, current) {
		return false
	}

	item := Item{partition: p, record: record, replay: p.replay}
	p.replay = nil
	var ok bool
	if item.replay != nil {
		item.Attempt, ok = p.claim.PrepareReplay(item.replay)
		if !ok {
			p.claim.SettleReplay(item.replay, deliver.Nacked)
		}
	} else {
		item.version = p.claim.Ordered().VersionAt(p.taken)
		item.Attempt, ok = p.prepare(record, item.version)
	}
	if !ok {
		if !p.inBatch {
			b.setBatch(p, nil)
		}
		return item.replay != nil
	}

	if !p.inBatch {
		current.addPartition(p)
	}
	if item.replay == nil {
		p.taken++
	}
	current.Items = append(current.Items, item)
	current.bytes += size
	return true
}
