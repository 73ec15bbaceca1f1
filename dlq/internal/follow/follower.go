// Package follow is a queue as a running consumer sees it: how full it is, and which replays are due.
package follow

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/tasks"
)

const (
	// gather lets a burst of facts share one round of requests.
	gather = 2 * time.Millisecond
	// gatherLetters lets a burst of letters share one reading. It is longer than gather, since only a schedule waits for letters.
	gatherLetters = 50 * time.Millisecond
)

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
	tasks   *tasks.Group
	writer  *store.Writer
	sources store.Sources
	start   func()

	unread    unread
	outdated  chan struct{}         // signalled when the ledger should be read on without news in the state topic
	rereadErr atomic.Pointer[error] // why the ledger is not whole again after a changed log, or nil

	reader   *store.Reader
	syncing  tasks.Lock // guards the fields down to silentAt, and gives one caller at a time the reader
	syncedAt time.Time  // when the last sync began
	located  bool       // both topics have been seen
	syncedTo statelog.Mark
	syncErr  error
	silence  error // the error of the last reading that got no answer
	silentAt time.Time

	mu sync.Mutex
	// When the last sync that succeeded began, and when this process last parked a letter for a feed.
	freshAt, parkedAt time.Time
	feeds             map[*feed]struct{}
	arrived           chan struct{} // signalled when a feed is added
	outbox
}

// New returns a Follower that works until the task group ends.
func New(group *tasks.Group, config store.Config, writer *store.Writer, options Options) *Follower {
	f := &Follower{
		config: config, options: options, tasks: group, writer: writer, reader: store.NewReader(group.Context(), config), syncing: tasks.NewLock(),
		sources: store.NewSources(group.Context(), config), outdated: make(chan struct{}, 1),
		feeds: map[*feed]struct{}{}, arrived: make(chan struct{}, 1), outbox: newOutbox(),
	}
	f.reader.AwaitTransactions() // A partition's new owner must see all that the last one has stored.
	f.start = sync.OnceFunc(func() {
		group.Go(f.watch)
		group.Go(f.readParked)
		group.Go(f.storeOutcomes)
	})
	return f
}

// Close frees the Follower, once its task group has ended and been waited for.
func (f *Follower) Close() {
	f.reader.Close()
	f.sources.Close()
}

// watch follows the state topic while there are feeds.
func (f *Follower) watch() {
	ctx := f.tasks.Context()
	poller := store.NewReader(ctx, f.config) // A long poll would hold up the Follower's own reader.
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

// readParked brings this process's letters into the ledger. It leaves a failure to watch, which logs it and tries again.
func (f *Follower) readParked() {
	for ctx := f.tasks.Context(); ; retry.Sleep(gatherLetters, ctx.Done()) {
		select {
		case <-f.outdated:
		case <-ctx.Done():
			return
		}
		if _, err := f.sync(ctx); err == nil {
			f.notify()
		}
	}
}

func (f *Follower) awaitFeeds() bool {
	for stop := f.tasks.Context().Done(); !retry.Stopped(stop); {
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
