package batch

import (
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
	restUntil time.Time       // it gives no live records before this

	rests deliver.Rests
	// skipped has the unfinished records that are parked, or that OnUnmarshalError has let go.
	// They are not delivered again with the records around them.
	skipped map[*sarama.ConsumerMessage]bool
}

// peek returns the partition's next replay, or else its first record that is not in the batch. It returns nil if none may start.
func (p *partition) peek(now time.Time) *sarama.ConsumerMessage {
	if !now.Before(p.restUntil) {
		p.restUntil = time.Time{}
	}
	// In a batch, a replay never follows a live record of its partition.
	start, r := p.claim.Next(p.replay == nil && p.taken == 0)
	if start == deliver.StartReplay {
		p.replay = r
	}
	switch {
	case start == deliver.StartNothing:
		return nil
	case p.replay != nil:
		return p.replay.Record
	case start == deliver.StartLive && p.restUntil.IsZero():
		return p.claim.Ordered().At(p.taken)
	}
	return nil
}

// prepare makes the message of a live record. It returns false, and lets the partition rest, if the record cannot be delivered yet.
func (p *partition) prepare(record *sarama.ConsumerMessage, version claim.LogVersion) (deliver.Attempt, bool) {
	if p.skipped[record] {
		return deliver.Attempt{}, true
	}
	a, rest := p.claim.Prepare(record, version, &p.rests)
	if rest > 0 {
		p.restUntil = time.Now().Add(rest)
		return a, false
	}
	if a.Skipped() {
		p.skipped[record] = true
	}
	return a, true
}
