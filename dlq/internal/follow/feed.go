package follow

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
)

// A feed loads replays a chunk at a time, and loads the next chunk only while fewer than chunkReplays outcomes are unconfirmed.
const (
	chunkReplays = 256
	chunkBytes   = 1 << 20
)

// longestHoldUp is how long a slow queue may hold up a partition's live records.
const longestHoldUp = 2 * time.Second

// ticket is a replay, and the request that it answers.
type ticket struct {
	replay.Replay
	entry
	status ledger.Status // the entry's status when the replay was loaded
	feed   *feed
}

// request returns the number of the request that the replay answers, or 0 for a release or a scheduled replay.
func (t *ticket) request() int {
	if t.status.Requested {
		return t.status.Request
	}
	return 0
}

// feed gives one claim its replays. It implements replay.Feed.
type feed struct {
	*Follower
	claim   replay.Claim
	ctx     context.Context
	cancel  context.CancelFunc
	changed chan struct{} // is signalled when the feed should look at the ledger again
	// ahead is whether replays are ready or on their way. It is read without mu before each live record.
	ahead          atomic.Bool
	owed           atomic.Bool           // is set while abandoned replays wait in returned
	syncErr        atomic.Pointer[error] // the error of the last try to catch up with the queue
	idle, caughtUp atomic.Bool
	ages           ages
	uncommitted    unread // holds the keys of the letters that wait for the claim's next transaction

	// Only run's goroutine uses these fields.
	nextDue time.Time     // zero if nothing is scheduled
	loader  *store.Loader // kept while replays follow each other, as a key's releases do

	// Follower.mu guards these fields.
	ready, returned []*ticket
	inFlight        map[*replay.Replay]*ticket
	unconfirmed     int
	confirmed       chan struct{} // is signalled when unconfirmed falls
}

// Open starts the feed of one claim. Claims of any topics and groups share the Follower.
func (f *Follower) Open(claim replay.Claim) replay.Feed {
	d := &feed{
		Follower: f, claim: claim, inFlight: map[*replay.Replay]*ticket{},
		changed: make(chan struct{}, 1), confirmed: make(chan struct{}, 1),
	}
	d.ctx, d.cancel = context.WithCancel(f.tasks.Context())
	f.mu.Lock()
	f.feeds[d] = struct{}{}
	f.mu.Unlock()
	retry.Signal(f.arrived)
	f.start()

	d.ahead.Store(true)
	if !f.tasks.Go(d.run) {
		d.ahead.Store(false)
	}
	return d
}

func (d *feed) run() {
	defer d.rest()
	// A partition's new owner must first know every outcome that the last owner stored.
	for d.withoutHoldingUp(d.catchUp) != nil {
		d.offer(nil)
		if !d.await() { // watch logs the error, and signals when the error has passed.
			return
		}
	}

	d.caughtUp.Store(true)

	backoff := retry.NewBackoff(200*time.Millisecond, 5*time.Second)
	for d.ctx.Err() == nil {
		d.mu.Lock()
		settled := len(d.inFlight)+d.unconfirmed == 0 // An outcome that is not stored yet may release another entry.
		d.mu.Unlock()
		switch served, err := d.serveDue(); {
		case err != nil && d.ctx.Err() == nil:
			d.offer(nil)
			d.config.Logger.Error("Cannot load dead letters, so replays wait; will try again", err, nil)
			if d.options.HoldKeys { // If the topic was deleted, only a new topic frees the keys that wait for a release.
				_ = d.writer.Reopen(d.ctx, d.config.Topic)
			}
			backoff.Wait(d.ctx.Done())
		case !served:
			d.offer(nil)
			if settled {
				d.loader = nil
				d.rest()
			}
			d.awaitDue()
		default:
			backoff.Reset()
		}
	}
}

func (d *feed) catchUp() error {
	_, err := d.sync(d.ctx)
	d.syncErr.Store(&err)
	return err
}

// serveDue hands over what is due now, and reports whether there was any.
func (d *feed) serveDue() (served bool, err error) {
	topic, due := d.due()
	d.loader = d.reader.Loader(topic).After(d.loader)
	for len(due) > 0 && d.ctx.Err() == nil {
		var chunk []*ticket
		if err := d.withoutHoldingUp(func() (err error) {
			d.awaitUntil(func() bool { return d.unconfirmed < chunkReplays })
			if err := d.checkTransactions(); err != nil {
				return err
			}
			chunk, due, err = d.load(due)
			return err
		}); err != nil {
			return served, err
		}
		if len(chunk) > 0 {
			served = true
			d.idle.Store(false)
			d.offer(chunk)
			d.awaitUntil(func() bool { return len(d.ready) == 0 })
		}
	}
	return served, nil
}

func (d *feed) due() (topic format.TopicID, entries []entry) {
	d.nextDue = time.Time{}
	d.reader.WithWhole(func(l *ledger.Ledger) {
		var ids []format.ID
		topic = l.Topic()
		ids, d.nextDue = l.Due(d.claim.Source, time.Now())
		for _, id := range ids {
			entries = append(entries, entry{topic, id, l.Stamp(id)})
		}
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	return topic, slices.DeleteFunc(entries, func(e entry) bool { return d.taken[e] })
}

func (d *feed) load(due []entry) (chunk []*ticket, rest []entry, err error) {
	for bytes := 0; len(due) > 0 && len(chunk) < chunkReplays && bytes < chunkBytes && d.ctx.Err() == nil; due = due[1:] {
		e := due[0]
		status := d.reader.Status(e.id)
		if status.Resolved || status.Held {
			continue
		}
		letter, err := d.loader.Letter(e.id, e.stamp)
		var edit *format.Edit
		if letter != nil && err == nil && status.EditAt != ledger.NoEdit {
			edit, err = d.loader.Edit(e.id, status.EditAt)
		}
		switch {
		case err != nil:
			return nil, nil, err
		case letter == nil || edit == nil && status.EditAt != ledger.NoEdit:
			continue // The letter or its edit is gone, and the ledger is about to learn why.
		case edit != nil:
			edit.ApplyTo(&letter.Record)
		}
		t := &ticket{entry: e, status: status, feed: d}
		t.Record, t.Entry, t.Parked = &letter.Record, t.id.String(), letter.Parking
		t.First = letter.Held && status.Replays == 0
		t.Attempts, t.Error = letter.Attempts+status.Replays, cmp.Or(status.Error, letter.Error)
		chunk = append(chunk, t)
		bytes += len(t.Record.Key) + len(t.Record.Value)
	}
	return chunk, due, nil
}

// withoutHoldingUp lets live records go on if work outlasts longestHoldUp.
func (d *feed) withoutHoldingUp(work func() error) error {
	over := make(chan struct{})
	timer := time.AfterFunc(longestHoldUp, func() {
		defer close(over)
		d.offer(nil)
	})
	err := work()
	if !timer.Stop() {
		<-over
	}
	return err
}

// offer replaces the replays that are ready. An empty chunk lets live records go on.
func (d *feed) offer(chunk []*ticket) {
	d.mu.Lock()
	d.ready = chunk
	was := d.ahead.Swap(len(chunk) > 0)
	d.mu.Unlock()
	if was || len(chunk) > 0 {
		d.claim.Wake()
	}
}

// rest notes that nothing is due.
func (d *feed) rest() {
	d.offer(nil)
	wasIdle := d.idle.Swap(true)
	if !wasIdle {
		d.claim.Wake()
	}
}

func (d *feed) Idle() bool { return d.idle.Load() }

func (d *feed) awaitDue() {
	if !d.nextDue.IsZero() {
		defer time.AfterFunc(time.Until(d.nextDue), func() { retry.Signal(d.changed) }).Stop()
	}
	d.await()
}

func (d *feed) await() bool {
	select {
	case <-d.changed:
		return true
	case <-d.ctx.Done():
		return false
	}
}

// awaitUntil waits until done, which it calls under mu, reports true. It uses up signals of changed, so the caller must look at the ledger afterwards.
func (d *feed) awaitUntil(done func() bool) {
	for {
		d.mu.Lock()
		ok := done()
		d.mu.Unlock()
		if ok || !d.await() {
			return
		}
	}
}
