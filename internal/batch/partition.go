package batch

import (
	"maps"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/replay"
)

// partition is what a Batcher keeps for one claim. Except for batch, only the Batcher's goroutine uses it.
type partition struct {
	claim *deliver.Claim
	batch *Batch // the batch that the claim's drain must wait for, or nil; guarded by Batcher.mu

	inBatch   bool            // it is among the current batch's partitions
	replay    *replay.Replay  // taken from the claim, and in no batch yet
	taken     int             // how many of its live records are in the current batch
	result    deliver.Outcome // Acked, until one of those records is settled otherwise
	repeats   bool            // an unfinished one of those records takes the later ones with it
	rest      time.Duration   // how long the unfinished ones are to rest
	admitted  deliver.Attempt // its first message in the current batch, which is the first to be withdrawn
	finished  int             // how many of its records in the current batch are finished
	most      int             // how many live records it may give to the current batch
	refused   bool            // the gate did not admit its next record
	restUntil time.Time       // it gives no live records before this

	rests deliver.Rests
	// skipped has the unfinished records that are not delivered again with the records around them.
	skipped map[*sarama.ConsumerMessage]skip
}

// skip is why a record needs no message.
type skip int

const (
	_      skip = iota
	gone        // it is parked, or OnUnmarshalError has let it go
	passed      // it was acked while an earlier one was given back; a nack of that one makes it come again
)

// peek returns the partition's next replay, or else its first record that is not in the batch. It returns no record if none may start.
func (p *partition) peek(now time.Time) (record *sarama.ConsumerMessage, _ *replay.Replay) {
	if !now.Before(p.restUntil) {
		p.restUntil = time.Time{}
	}
	// In a batch, a replay never follows a live record of its partition.
	start, r := p.claim.Next(p.replay == nil && p.taken == 0)
	if start == deliver.StartReplay {
		p.replay, start = r, deliver.StartLive
	}
	// A live record makes a better probe than a replay, which has failed before.
	if start == deliver.StartLive && p.restUntil.IsZero() && p.taken < p.most && (p.replay == nil || p.claim.Probing()) {
		record = p.claim.Ordered().At(p.taken)
	}
	if record == nil && start != deliver.StartNothing && p.replay != nil && p.taken == 0 {
		return p.replay.Record, p.replay
	}
	return record, nil
}

// prepare makes the message of a live record. It returns false, and lets the partition rest, if the record cannot be delivered yet.
func (p *partition) prepare(record *sarama.ConsumerMessage, version claim.LogVersion, pass deliver.Pass) (deliver.Attempt, bool) {
	a, rest := p.claim.Prepare(record, version, pass, &p.rests)
	if rest > 0 {
		p.restUntil = time.Now().Add(rest)
		return a, false
	}
	if a.Skipped() {
		p.skipped[record] = gone
	}
	return a, true
}

// leaveBatch notes that the current batch is settled. maxSize is Limits.MaxSize.
//
// No record may run a whole batch ahead of an unfinished one, so skipped records count here. Records that were given back
// come again with just one new record, whose success proves them bad. More new records would fail too, and make the batch wait for their retries.
func (p *partition) leaveBatch(maxSize int) {
	p.most = maxSize
	if p.result == deliver.Withheld && !p.repeats {
		p.most = min(maxSize, p.taken-p.finished+1)
	}
	if p.rest > 0 {
		p.restUntil = time.Now().Add(p.rest)
	}
	p.inBatch, p.taken, p.finished, p.admitted = false, 0, 0, deliver.Attempt{}
}

// settle takes the outcome of the partition's next live record in the batch, and ends its delivery.
// The record is finished only if all before it are. The rest stay in the claim, and so come again.
func (p *partition) settle(it *Item, result deliver.Outcome) {
	if p.result == deliver.Acked && result == deliver.Acked {
		p.claim.FinishOldest(it.Attempt, claim.Place{Offset: it.record.Offset, Version: it.version})
		p.finished++
		p.claim.End(it.Attempt, result)
		if it.Skipped() {
			delete(p.skipped, it.record)
		}
		return
	}

	result, rest := p.claim.End(it.Attempt, result)
	if p.result == deliver.Acked {
		p.result = result
	}
	p.rest = max(p.rest, rest)
	switch {
	case it.Skipped():
	case it.Context.Parked.Load():
		p.skipped[it.record] = gone
	case result == deliver.Acked && p.repeats:
		p.claim.NoteRepeat(it.Attempt)
	case result == deliver.Acked:
		p.skipped[it.record] = passed
	case result == deliver.Withheld && it.Context.Passable():
	case !p.repeats:
		p.repeats = true
		if it.sent {
			maps.DeleteFunc(p.skipped, func(r *sarama.ConsumerMessage, why skip) bool { return why == passed && r.Offset > it.record.Offset })
		}
	}
}
