// Package follow is a queue as a running consumer sees it: how full it is, and which replays are due.
package follow

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/dlq/internal/life"
	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/retry"
)

// gather lets a burst of facts share one round of requests.
const gather = 2 * time.Millisecond

// Options say which entries are due without a request.
type Options struct {
	HoldKeys, Scheduled bool
	// Final reports whether a replay's error ends its entry's schedule.
	Final func(error) bool
}

// Follower keeps one ledger for all of a queue's claims. It connects at its first use.
type Follower struct {
	config  store.Config
	options Options
	life    *life.Life
	writer  *store.Writer
	start   func()

	reader   *store.Reader
	syncing  life.Lock // guards the rest of this group, and the reader's reading
	syncedAt time.Time // when the last sync began
	located  bool      // both topics have been seen
	syncedTo store.Mark
	syncErr  error
	silence  error // of the last reading that got no answer
	silentAt time.Time

	mu sync.Mutex
	// When the last sync that succeeded began, and when this process last told the ledger of a letter.
	freshAt, parkedAt time.Time
	feeds             map[*feed]struct{}
	arrived           chan struct{} // signalled when a feed is added
	outbox
}

// New returns a Follower that works until l ends.
func New(l *life.Life, config store.Config, writer *store.Writer, options Options) *Follower {
	f := &Follower{
		config: config, options: options, life: l, writer: writer, reader: store.NewReader(l.Context(), config), syncing: life.NewLock(),
		feeds: map[*feed]struct{}{}, arrived: make(chan struct{}, 1), outbox: newOutbox(),
	}
	f.start = sync.OnceFunc(func() {
		l.Go(f.watch)
		l.Go(f.storeOutcomes)
	})
	return f
}

// Close frees the Follower, once its Life has ended and been waited for.
func (f *Follower) Close() { f.reader.Close() }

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
	if store.Silent(err) {
		f.silence, f.silentAt = err, time.Now()
	}
	return err
}

// sync brings the ledger up to the moment of the call. Callers that wait together share one reading.
func (f *Follower) sync(ctx context.Context) (mark store.Mark, err error) {
	called := time.Now()
	err = f.locked(ctx, func() error {
		if !f.syncedAt.After(called) {
			f.syncedAt = time.Now()
			f.syncErr = f.readForFeeds()
			if f.syncedTo = f.reader.Mark(); f.syncErr == nil {
				f.mu.Lock()
				f.freshAt = f.syncedAt
				f.mu.Unlock()
			}
		}
		mark = f.syncedTo
		return f.syncErr
	})
	return mark, err
}

func (f *Follower) readForFeeds() error {
	if err := f.locate(); err != nil {
		return err
	}
	// Unread, a large queue costs a starting consumer little.
	return f.read(func(l *ledger.Ledger) bool { return l.Asked() || f.options.HoldKeys || f.options.Scheduled })
}

// read reads the state, and then the letters if they are wanted. The topics must have been located.
func (f *Follower) read(wantLetters func(*ledger.Ledger) bool) error {
	if err := f.reader.ReadState(); err != nil {
		return err
	}
	wanted := false
	if f.reader.With(func(l *ledger.Ledger) { wanted = wantLetters(l) }); !wanted {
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
	return nil
}

// locate makes sure, where entries run without a request, that a topic which seems to be missing is. A broker
// may only be behind, and then resolved entries would run, or held keys pass.
func (f *Follower) locate() error {
	if _, err := f.reader.Locate(); err != nil {
		return err
	}
	if !f.reader.Lopsided() {
		f.located = f.located || f.reader.HasState()
		return nil
	}
	if f.located || !f.options.HoldKeys && !f.options.Scheduled {
		return nil
	}
	ctx := f.life.Context()
	if _, err := f.writer.Open(ctx, f.config.Topic); err != nil {
		return err
	}
	if err := f.writer.OpenState(ctx); err != nil {
		return err
	}
	if _, err := f.reader.Locate(); err != nil || !f.reader.Lopsided() {
		return err
	}
	return errors.New("a broker knows only one of the queue's two topics")
}

// Pending is Len; or, unread, the number of records if that is below enough. Writer.Open comes first.
func (f *Follower) Pending(ctx context.Context, enough int) (int, error) {
	if n, err := life.Await(ctx, f.life, f.writer.Length); err != nil || n < enough {
		return n, err
	}
	return f.Len(ctx)
}

// Len returns the number of unresolved entries. It changes nothing on the cluster.
func (f *Follower) Len(ctx context.Context) (int, error) {
	return life.Await(ctx, f.life, func() (n int, err error) {
		err = f.locked(ctx, func() error {
			if _, err := f.reader.Locate(); err != nil {
				return err
			}
			err := f.read(func(*ledger.Ledger) bool { return true })
			f.reader.With(func(l *ledger.Ledger) { n = l.Len() })
			return err
		})
		return n, err
	})
}

// watch follows the state topic while there are feeds.
func (f *Follower) watch() {
	ctx := f.life.Context()
	poller := store.NewReader(ctx, f.config) // a long poll would hold up the other reader
	defer poller.Close()

	backoff := retry.NewBackoff(200*time.Millisecond, 5*time.Second)
	for f.awaitFeeds() {
		mark, err := f.sync(ctx)
		if err == nil {
			f.notify()
			err = poller.AwaitFacts(mark)
		}
		if err == nil {
			backoff.Reset()
			retry.Sleep(gather, ctx.Done())
		} else if ctx.Err() == nil {
			f.config.Logger.Error("Cannot read the dead-letter queue, so replays wait; will try again", err, nil)
			backoff.Wait(ctx.Done())
		}
	}
}

func (f *Follower) awaitFeeds() bool {
	for stop := f.life.Context().Done(); !retry.Stopped(stop); {
		f.mu.Lock()
		n := len(f.feeds)
		f.mu.Unlock()
		if n > 0 {
			return true
		}
		select {
		case <-f.arrived:
		case <-stop:
		}
	}
	return false
}

// notify makes every feed look at the ledger again.
func (f *Follower) notify() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.notifyLocked()
}

func (f *Follower) notifyLocked() {
	for d := range f.feeds {
		retry.Signal(d.changed)
	}
}
