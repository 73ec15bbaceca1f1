// Package batch forms batches of records, and sends a batch as one message.
//
// A [Batcher] gathers the records of its claims into a [Batch], hands the batch to the model, and
// begins the next when the model has settled each [Item]. For a batch handler, the model passes the
// batch to a [WholeSender], which sends it in an [Envelope].
package batch

import (
	"context"
	"slices"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
)

// Batch is a set of records that are in flight together. It halts as a whole as soon as one of its claims drains or is interrupted.
type Batch struct {
	// Items has each partition's records in order. It is empty for an idle call, and may be when a claim drains.
	Items []Item

	partitions  []*partition // those that wait for this batch
	size, bytes int          // of the items, but for those that were skipped in an earlier batch
	idle        bool         // the batch is empty because nothing has come for IdleInterval

	halted, expired context.Context // these end when the first of its claims is interrupted, and has expired
	halt, expire    context.CancelFunc
	haltedDone      <-chan struct{} // of halted, kept because it is read for each record
	done            chan struct{}   // closed when every item is settled
}

// newBatch returns an empty batch that uses the memory of items.
func newBatch(items []Item) *Batch {
	b := &Batch{Items: items[:0], done: make(chan struct{})}
	b.halted, b.halt = context.WithCancel(context.Background())
	b.expired, b.expire = context.WithCancel(context.Background())
	b.haltedDone = b.halted.Done()
	return b
}

// Halted is closed once one of the batch's claims is draining, or is interrupted by a pause or the breaker. Nothing more of the batch may be sent then.
func (b *Batch) Halted() <-chan struct{} { return b.haltedDone }

// IsHalted reports whether Halted is closed.
func (b *Batch) IsHalted() bool { return retry.Stopped(b.haltedDone) }

// Expired is closed once one of the batch's claims has expired. What is in flight must be given up then.
func (b *Batch) Expired() <-chan struct{} { return b.expired.Done() }

// IsExpired reports whether Expired is closed.
func (b *Batch) IsExpired() bool { return b.expired.Err() != nil }

// anyDraining asks the claims themselves, so it may be true a moment before the batch is halted.
func (b *Batch) anyDraining() bool {
	return slices.ContainsFunc(b.partitions, func(p *partition) bool { return !p.claim.Live() })
}

// anyWithdrawn reports whether flow control has withdrawn a message. It may be true a moment before the batch is halted.
func (b *Batch) anyWithdrawn() bool {
	return slices.ContainsFunc(b.partitions, func(p *partition) bool { return p.admitted.Withdrawn() })
}

func (b *Batch) addPartition(p *partition) {
	p.inBatch, p.result, p.repeats, p.rest = true, deliver.Acked, false, 0
	b.partitions = append(b.partitions, p)
}

// Link tells each item's context of the others, for Checkpoint, and returns the contexts.
// Call it before any item is sent. whole says that a batch handler gets the batch.
func (b *Batch) Link(whole bool) []*deliver.Context {
	contexts := make([]*deliver.Context, len(b.Items))
	for i := range b.Items {
		item := &b.Items[i]
		contexts[i] = item.Context
		if item.Skipped() {
			contexts[i] = item.Claim().NewSkippedContext(item.record, item.version, item.replay)
		}
	}
	deliver.LinkBatch(contexts, whole, deliver.PartitionOrder)
	return contexts
}

// settleAllAcked settles a batch that was sent and has succeeded, with one call per claim instead of one per
// item. It returns false, and does nothing, if the batch has replays or skipped records.
func (b *Batch) settleAllAcked() bool {
	if slices.ContainsFunc(b.Items, func(item Item) bool { return !item.sent || item.replay != nil }) {
		return false
	}
	for _, p := range b.partitions {
		if p.taken > 0 {
			p.claim.Ordered().Finish(p.taken)
			p.claim.AddInFlight(-p.taken)
		}
	}
	for i := len(b.Items) - 1; i >= 0; i-- { // A breaker keeps the latest success, so in this order it has to note only one.
		b.Items[i].Claim().End(b.Items[i].Attempt, deliver.Acked)
	}
	return true
}

// Item is one live record or replay in a batch.
type Item struct {
	deliver.Attempt
	partition *partition
	record    *sarama.ConsumerMessage
	replay    *replay.Replay // nil for a live record
	version   claim.LogVersion
	sent      bool // it counts as in flight
}

// Claim returns the claim that the item is from.
func (it *Item) Claim() *deliver.Claim { return it.partition.claim }

// NoteSent counts the item as in flight, unless it is skipped.
func (it *Item) NoteSent() {
	it.sent = !it.Skipped()
	if it.sent {
		it.Claim().AddInFlight(1)
	}
}

// Settle ends the item's delivery. It must be called once for each item, in order.
func (it *Item) Settle(result deliver.Outcome) {
	p := it.partition
	if it.sent {
		p.claim.AddInFlight(-1)
	}
	if it.replay == nil {
		p.settle(it, it.UnlessCounted(result))
		return
	}
	counted, _ := p.claim.End(it.Attempt, it.UnlessCounted(result))
	if counted == deliver.Withheld {
		result = counted
	}
	p.claim.SettleReplay(it.replay, result)
}

// dropCalledOff settles and removes the replays that were called off while the batch gathered.
func (b *Batch) dropCalledOff() {
	b.Items = slices.DeleteFunc(b.Items, func(item Item) bool {
		calledOff := item.Claim().CalledOff(item.replay)
		if calledOff {
			item.Settle(deliver.Abandoned)
		}
		return calledOff
	})
}
