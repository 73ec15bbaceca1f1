package follow

import (
	"slices"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/txn"
)

// This file is for a claim that commits in transactions. If one of those is given up, so is the claim, and its feed with it.

// Staged holds a letter's key for this claim, until Parked says that the letter is committed.
func (o Feed) Staged(letter *format.Letter) {
	o.feed.uncommitted.add(o.feed.claim.Source, format.ID{}, letter)
	o.feed.ages.forget(&letter.Record)
}

// checkTransactions fails if the claim's transactions could not store an outcome. A replay would then run again and again, before every live record.
func (d *feed) checkTransactions() error {
	if d.claim.Transactions == nil {
		return nil
	}
	_, err := d.writer.Join(d.ctx, d.claim.Transactions, d.config.Topic+store.StateSuffix)
	return err
}

func (d *feed) Stage(r *replay.Replay, result error) (txn.Work, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.inFlight[r]
	if t == nil {
		return txn.Work{}, false
	}
	delete(d.inFlight, r)

	outcomes := []outcome{{t.entry, t.request(), t.First, d, result}}
	change, whole := d.changeFor(outcomes)
	if !whole && result != nil { // A failure has no outputs, so it can wait for the ledger outside the transaction.
		d.post(t, result)
		return txn.Work{}, true
	}
	if !whole {
		change = ledger.Change{Then: []format.Fact{{
			Key: format.Key{Topic: t.topic, ID: t.id, Kind: format.Resolved}, Letter: t.stamp, Request: t.request(), How: format.Replayed,
		}}}
	}
	facts, now := slices.Concat(change.First, change.Then), time.Now()
	records, err := store.StateRecords(d.config, facts, now)
	if err != nil {
		d.post(t, err)
		return txn.Work{}, false
	}

	d.unconfirmed++
	// The key's next release waits for this outcome, and so does Process.
	return txn.Work{Records: records, Urgent: true, OnEnd: func(committed bool) {
		if committed {
			for i := range facts {
				facts[i].Offset, facts[i].At = records[i].Offset, now
			}
			d.reader.Apply(facts)
		}
		d.confirm(outcomes)
	}}, true
}
