package follow

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/tasks"
)

// freshFor is how long a reading of the queue serves for releases.
const freshFor = 500 * time.Millisecond

var errUnconfirmed = errors.New("the state topic has not confirmed their outcomes")

// outbox holds the outcomes of replays until they are stored. It is guarded by Follower.mu.
type outbox struct {
	taken    map[entry]bool // the entries that were handed to a claim, until the ledger has their outcomes
	outcomes []outcome
	posted   chan struct{}
	failing  bool // the last write failed
}

type entry struct {
	topic format.TopicID
	id    format.ID
	stamp format.Stamp
}

type outcome struct {
	entry
	request int
	release bool // the replay was the first run of a held entry
	feed    *feed
	err     error
}

func newOutbox() outbox { return outbox{taken: map[entry]bool{}, posted: make(chan struct{}, 1)} }

// post queues the outcome of a replay for storeOutcomes. The caller holds mu.
func (f *Follower) post(t *ticket, err error) {
	if err == replay.ErrAbandoned { //nolint:errorlint // a handler's error never counts
		delete(f.taken, t.entry)
		f.notifyLocked()
		return
	}
	t.feed.unconfirmed++
	f.outcomes = append(f.outcomes, outcome{t.entry, t.request(), t.First, t.feed, err})
	retry.Signal(f.posted)
}

// storeOutcomes writes the outcomes that have gathered during its last write, and repeats a write until the broker confirms it.
func (f *Follower) storeOutcomes() {
	ctx := f.tasks.Context()
	for {
		select {
		case <-f.posted:
		case <-ctx.Done():
			return
		}
		f.mu.Lock()
		outcomes := f.outcomes
		f.outcomes = nil
		fresh := time.Since(f.freshAt) < freshFor && f.freshAt.After(f.parkedAt) // A parking that was repeated leaves a copy, which only a later reading finds.
		f.mu.Unlock()

		// A key's releases run one by one, and watch reads after each. So they do not wait for a reading of their own.
		if slices.ContainsFunc(outcomes, func(o outcome) bool { return o.err == nil && (!o.release || !fresh) }) {
			f.findCopies()
		}
		change, whole := f.changeFor(outcomes)
		for backoff := retry.NewBackoff(0, time.Second); !whole; change, whole = f.changeFor(outcomes) {
			if !backoff.Wait(ctx.Done()) {
				return
			}
			_, _ = f.sync(ctx) // watch logs the error
		}
		failed := false
		for backoff := retry.NewBackoff(0, time.Second); ; backoff.Wait(ctx.Done()) {
			confirmed, err := f.writer.Change(ctx, change)
			if ctx.Err() != nil {
				return
			}
			f.reader.Apply(confirmed)
			f.setFailing(err != nil)
			if err == nil {
				break
			}
			failed = true
			f.config.Logger.Error("Cannot store the outcome of a replay, so further replays wait; will try again", err, nil)
		}
		if failed { // The state topic may be a new one, whose offsets the ledger must not compare with the old topic's.
			f.findCopies()
		}
		f.confirm(outcomes)
	}
}

// findCopies reads what was parked since the last request. A copy that it misses becomes an entry of its own.
func (f *Follower) findCopies() {
	ctx, cancel := context.WithTimeout(f.tasks.Context(), 500*time.Millisecond)
	defer cancel()
	_, _ = tasks.Await(ctx, f.tasks, func() (statelog.Mark, error) { return f.sync(ctx) })
}

// changeFor returns the facts that store outcomes, but for those of letters that the queue has lost.
// whole is false, and there are no facts, while the queue is read afresh.
func (f *Follower) changeFor(outcomes []outcome) (change ledger.Change, whole bool) {
	whole = f.reader.WithWhole(func(l *ledger.Ledger) {
		for _, o := range outcomes {
			switch {
			case o.topic != l.Topic() || o.stamp != l.Stamp(o.id):
			case o.err == nil:
				l.Resolve(&change, o.id, o.request, format.Replayed)
			default:
				l.Fail(&change, o.id, o.request, o.err, f.options.Final(o.err))
			}
		}
	})
	return change, whole
}

func (f *Follower) setFailing(failing bool) {
	var wake []func()
	f.mu.Lock()
	if f.failing != failing {
		f.failing = failing
		for d := range f.feeds {
			wake = append(wake, d.claim.Wake)
		}
	}
	f.mu.Unlock()
	for _, call := range wake {
		call()
	}
}

func (f *Follower) confirm(outcomes []outcome) {
	f.mu.Lock()
	for _, o := range outcomes {
		delete(f.taken, o.entry)
		o.feed.unconfirmed--
		retry.Signal(o.feed.confirmed)
	}
	f.mu.Unlock()
	f.notify()
}

func (f *Follower) logUnconfirmed(source replay.Source, n int) {
	f.config.Logger.Error("Replays may run again on the partition's next owner", errUnconfirmed,
		watermill.LogFields{"replays": n, "topic": source.Topic, "kafka_partition": source.Partition})
}
