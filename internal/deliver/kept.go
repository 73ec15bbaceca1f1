package deliver

import (
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/txn"
)

// This file finishes records. Under transactions, what a message has staged goes to the committer in the same step.

// FinishOldest finishes the oldest record of the Ordered view, which is at place. a is its attempt, which is acked or skipped.
func (c *Claim) FinishOldest(a Attempt, place claim.Place) {
	if c.early == nil {
		c.Ordered().Finish(1)
		return
	}
	c.Keep(c.workOf(a, place), func() { c.Ordered().Finish(1) })
}

// FinishTaken is FinishOldest for a record of the Unordered view.
func (c *Claim) FinishTaken(a Attempt, t claim.Taken) {
	if c.early == nil {
		c.Unordered().Done(t)
		return
	}
	c.Keep(c.workOf(a, claim.Place{Offset: t.Record.Offset, Version: t.Version}), func() { c.Unordered().Done(t) })
}

// Transacts reports whether the claim commits in transactions.
func (c *Claim) Transacts() bool { return c.early != nil }

func (c *Claim) workOf(a Attempt, place claim.Place) txn.Work {
	if a.Skipped() {
		return c.early.take(place)
	}
	return a.Context.seal()
}

// endStaged deals with what a delivery has staged, unless its record is finished.
func (c *Claim) endStaged(ctx *Context, result Outcome) {
	work := ctx.seal()
	switch r := ctx.Replay; {
	case r != nil && result == Acked && r.Failure() == nil:
		c.keepReplay(r, nil, work) // This cannot wait for SettleReplay: in a batch, the key's later messages are finished before that.
	case r == nil && (result == Acked || work.OnEnd != nil): // Only a dead letter has an OnEnd. Parked may be set a moment later.
		c.early.put(ctx.place(), work)
	default:
		work.End(false)
	}
}

// keepReplay gives the committer a replay's outcome together with its work, unless the replay is settled already.
func (c *Claim) keepReplay(r *replay.Replay, outcome error, work txn.Work) {
	settled, ok := c.replays.Stage(r, outcome)
	if !ok {
		work.End(false)
		return
	}
	c.Keep(txn.Work{
		Records: slices.Concat(work.Records, settled.Records), Ties: work.Ties, Urgent: settled.Urgent, OnKept: work.OnKept,
		OnEnd: func(committed bool) {
			work.End(committed)
			settled.End(committed)
		},
	}, func() {})
}

// earlyWork holds the work of the records that need not run again, and are not yet finished. Such a record is
// parked without a message, or is behind an unfinished one in a batch. It is safe for concurrent use.
type earlyWork struct {
	mu      sync.Mutex
	byPlace map[claim.Place]txn.Work // is nil once the claim is closed
}

func (e *earlyWork) put(place claim.Place, work txn.Work) {
	if work.IsZero() {
		return
	}
	e.mu.Lock()
	dropped := work
	if e.byPlace != nil {
		dropped, e.byPlace[place] = e.byPlace[place], work
	}
	e.mu.Unlock()
	dropped.End(false)
}

func (e *earlyWork) take(place claim.Place) txn.Work {
	e.mu.Lock()
	defer e.mu.Unlock()
	work := e.byPlace[place]
	delete(e.byPlace, place)
	return work
}

// drop is for a record that runs again after all. e may be nil.
func (e *earlyWork) drop(place claim.Place) {
	if e != nil {
		work := e.take(place)
		work.End(false)
	}
}

func (e *earlyWork) close() {
	e.mu.Lock()
	left := e.byPlace
	e.byPlace = nil
	e.mu.Unlock()
	for _, work := range left {
		work.End(false)
	}
}
