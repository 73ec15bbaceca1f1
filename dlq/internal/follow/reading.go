package follow

import (
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/tasks"
)

var errRereading = errors.New("the queue must first be read to its end")

// locked gives read its turn with the reader. Callers that have waited through
// a silence share its error, or each would wait for as long again.
func (f *Follower) locked(ctx context.Context, read func() error) error {
	called := time.Now()
	if err := f.syncing.Lock(ctx); err != nil {
		return err
	}
	defer f.syncing.Unlock()
	if f.silentAt.After(called) {
		return f.silence
	}
	err := read()
	if statelog.Silent(err) {
		f.silence, f.silentAt = err, time.Now()
	}
	return err
}

// sync brings the ledger up to the moment of the call. Callers that wait together share one reading.
func (f *Follower) sync(ctx context.Context) (mark statelog.Mark, err error) {
	called := time.Now()
	err = f.locked(ctx, func() error {
		if !f.syncedAt.After(called) {
			f.syncedAt = time.Now()
			f.syncErr = againIfChanged(f.readForFeeds)
			f.syncedTo = f.reader.Mark()
			f.noteReading(f.syncErr)
		}
		mark = f.syncedTo
		return f.syncErr
	})
	return mark, err
}

func (f *Follower) noteReading(err error) {
	if err != nil && f.reader.Rereading() {
		f.rereadErr.Store(&err)
	}
	if err == nil {
		f.rereadErr.Store(nil)
		f.mu.Lock()
		f.freshAt = f.syncedAt
		f.mu.Unlock()
	}
}

// againIfChanged repeats a reading in whose course the reader has started afresh.
func againIfChanged(read func() error) error {
	if err := read(); !store.Changed(err) {
		return err
	}
	return read()
}

func (f *Follower) readForFeeds() error {
	if err := f.locate(); err != nil {
		return err
	}
	f.writer.SawState(f.reader.StateID())
	f.mu.Lock()
	parked := !f.parkedAt.IsZero()
	f.mu.Unlock()
	// The letters are read only if they are needed, so that a large queue costs a starting consumer little.
	always := f.options.HoldKeys || f.options.Scheduled || parked || f.reader.Rereading()
	if err := f.read(func(l *ledger.Ledger) bool { return always || l.Asked() }); err != nil {
		return err
	}
	if err := f.restore(); err != nil {
		return err
	}
	f.reader.Reread()
	if f.reader.HasQueue() {
		f.reader.With(func(l *ledger.Ledger) { f.unread.drop(l, f.syncedAt) })
	}
	return nil
}

// restore stores again the resolutions that a truncation of the state topic has lost, since a release that ran again
// would come after the later messages of its key. restore also tells other processes if it has seen the state topic deleted.
func (f *Follower) restore() error {
	facts := f.reader.LostResolutions()
	f.reader.With(func(l *ledger.Ledger) { facts = append(facts, l.UnsharedDoubts()...) })
	confirmed, err := f.writer.Change(f.tasks.Context(), ledger.Change{Then: facts})
	f.reader.Apply(confirmed)
	return err
}

// read reads the state, and then the letters if they are wanted. The topics must have been located.
func (f *Follower) read(wantLetters func(*ledger.Ledger) bool) error {
	if err := f.reader.ReadState(); err != nil {
		return err
	}
	wanted := false
	f.reader.With(func(l *ledger.Ledger) { wanted = wantLetters(l) })
	if !wanted {
		return nil
	}
	ends, err := f.reader.Ends()
	if err != nil {
		return err
	}
	for _, err := range f.reader.Scan(ends) {
		if err != nil {
			return err
		}
	}
	f.reader.LogDoubts(true)
	return nil
}

// locate finds the queue's topics. If entries can run without a request, it does not believe that just one topic is missing:
// the broker may only be behind, and then resolved entries would run, or the records of held keys would pass.
func (f *Follower) locate() error {
	if err := f.reader.Locate(); err != nil {
		return err
	}
	if !f.reader.HasJustOneTopic() {
		f.located = f.located || f.reader.HasState()
		return nil
	}
	if f.located || !f.options.HoldKeys && !f.options.Scheduled {
		return nil
	}
	ctx := f.tasks.Context()
	if _, err := f.writer.Open(ctx, f.config.Topic); err != nil {
		return err
	}
	if err := f.writer.OpenState(ctx); err != nil {
		return err
	}
	if err := f.reader.Locate(); err != nil || !f.reader.HasJustOneTopic() {
		return err
	}
	return errors.New("a broker knows only one of the queue's two topics")
}

// Pending returns the number of records in the queue's topic if that is below enough, which spares reading them.
// Otherwise it returns Len. Call Writer.Open first.
func (f *Follower) Pending(ctx context.Context, enough int) (int, error) {
	if n, err := tasks.Await(ctx, f.tasks, f.writer.Length); err != nil || n < enough {
		return n, err
	}
	return f.Len(ctx)
}

// Len returns the number of unresolved entries. It changes nothing on the cluster.
func (f *Follower) Len(ctx context.Context) (int, error) {
	return tasks.Await(ctx, f.tasks, func() (n int, err error) {
		err = f.locked(ctx, func() error {
			err := againIfChanged(f.readAll)
			f.reader.With(func(l *ledger.Ledger) { n = l.Len() })
			return err
		})
		if f.reader.Rereading() {
			retry.Signal(f.outdated) // The feeds wait until a sync has read the queue to its end.
		}
		return n, err
	})
}

func (f *Follower) readAll() error {
	if err := f.reader.Locate(); err != nil {
		return err
	}
	return f.read(func(*ledger.Ledger) bool { return true })
}
