package follow

import (
	"slices"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
)

func (d *feed) Next() (r *replay.Replay, wait bool) {
	if !d.ahead.Load() && !d.owed.Load() {
		return nil, false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failing || d.ctx.Err() != nil { // A replay whose outcome cannot be stored would run again.
		return nil, false
	}
	for t := d.pop(); t != nil; t = d.pop() {
		if !d.taken[t.entry] && d.stillAsked(t) {
			d.taken[t.entry], d.inFlight[&t.Replay] = true, t
			return &t.Replay, false
		}
	}
	return nil, d.ahead.Load()
}

func (d *feed) pop() (t *ticket) {
	switch {
	case len(d.returned) > 0:
		t, d.returned = d.returned[0], d.returned[1:]
		d.owed.Store(len(d.returned) > 0)
	case len(d.ready) > 0:
		t, d.ready[0], d.ready = d.ready[0], nil, d.ready[1:]
		if len(d.ready) == 0 {
			retry.Signal(d.changed)
		}
	}
	return t
}

// putBack keeps an abandoned replay ahead of the later ones. The claim may live on, since a batch
// that loses one partition also abandons the replays of its other partitions.
func (d *feed) putBack(t *ticket) {
	again := &ticket{entry: t.entry, status: t.status, feed: d}
	again.Record, again.Entry, again.First, again.Parked = t.Record, t.Entry, t.First, t.Parked
	again.Attempts, again.Error = t.Attempts, t.Error
	at, _ := slices.BinarySearchFunc(d.returned, t.id, func(other *ticket, id format.ID) int { return other.id.Compare(id) })
	d.returned = slices.Insert(d.returned, at, again)
	d.owed.Store(true)
}

func (d *feed) Wanted(r *replay.Replay) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.inFlight[r]
	return t != nil && d.stillAsked(t)
}

func (d *feed) stillAsked(t *ticket) (asked bool) {
	d.reader.WithWhole(func(l *ledger.Ledger) {
		asked = l.Topic() == t.topic && l.Stamp(t.id) == t.stamp && l.IsDue(d.claim.Source, t.id) && l.Status(t.id) == t.status
	})
	return asked
}

func (d *feed) Settle(r *replay.Replay, outcome error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.inFlight[r]; t != nil {
		delete(d.inFlight, r)
		d.post(t, outcome)
		if outcome == replay.ErrAbandoned { //nolint:errorlint // a handler's error never counts
			d.putBack(t)
		}
	}
}

func (d *feed) Close(stop <-chan struct{}) {
	d.cancel()
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.feeds, d)
	for _, t := range d.inFlight {
		d.post(t, replay.ErrAbandoned)
	}
	clear(d.inFlight)

	for closed := d.tasks.Context().Done(); d.unconfirmed > 0; {
		if retry.Stopped(stop) || retry.Stopped(closed) {
			d.logUnconfirmed(d.claim.Source, d.unconfirmed)
			return
		}
		d.mu.Unlock()
		select {
		case <-d.confirmed:
		case <-stop:
		case <-closed:
		}
		d.mu.Lock()
	}
}
