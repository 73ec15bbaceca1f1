package source

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/txn"
)

// lastStartsTimeout bounds the commit of the starts that no claim has committed, after the member has left.
const lastStartsTimeout = 2 * time.Second

// Pool lets a Subscriber's subscriptions share their connections and their member of the group.
// Those begin with the first subscription, and end with the last. The zero Pool is ready to use.
type Pool struct {
	mu  sync.Mutex
	hub *hub // is nil while there is no subscription, and the last one's hub has closed
}

// hub is what the subscriptions share.
//
// A sarama client has one connection per broker, on which requests take turns, and both a fetch and a join can hold it for
// long. So a hub has one client for fetches, and control for lookups, offsets and commits. A member has two more, for joins and heartbeats.
type hub struct {
	pool             *Pool
	config           group.Config
	control, fetches *conn.Client
	fetcher          *fetch.Fetcher
	roster           *group.Roster
	store            *commit.Store     // is nil without a group
	committer        *commit.Committer // is nil without a group
	watcher          *watcher
	watch            func() // starts the watcher. Before a subscription has opened, its polls would only repeat a login that is being refused.

	stop    context.CancelFunc
	workers sync.WaitGroup // counts the goroutines that use a client
	closed  chan struct{}

	// These are guarded by the Pool's mutex.
	users      int
	unrecorded map[string]*topic // holds the topics of ended subscriptions whose starts may have no commit
}

// acquire returns the hub for one more subscription, which must release it.
func (p *Pool) acquire(ctx context.Context, config Config) (_ *hub, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ctx.Err() == nil && p.hub != nil && p.hub.users == 0 { // The Subscriber is never two members, so a new hub waits for the old one.
		closed := p.hub.closed
		p.mu.Unlock()
		select {
		case <-closed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if p.hub == nil {
		p.hub, err = newHub(p, config.Config, config.Transactions)
		if err != nil {
			return nil, err
		}
	}
	p.hub.users++
	return p.hub, nil
}

// newClient returns a client for fetches, offsets and commits. It creates no topic,
// or its refreshes would bring back a deleted one that some subscription once read.
func newClient(config group.Config) (*conn.Client, error) {
	own := conn.AtLeast(sarama.V2_8_0_0, config.Sarama) // That version is the first to tell topic ids.
	own.Metadata.AllowAutoTopicCreation = false
	return conn.New(config.Brokers, own)
}

func newHub(pool *Pool, config group.Config, transactions *txn.Client) (_ *hub, err error) {
	h := &hub{pool: pool, config: config, closed: make(chan struct{}), unrecorded: map[string]*topic{}}
	h.control, err = newClient(config)
	if err != nil {
		return nil, err
	}
	h.fetches, err = newClient(config)
	if err != nil {
		h.control.Release()
		return nil, err
	}
	h.roster, err = group.NewRoster(config, h.control, h.reconnect)
	if err != nil {
		h.control.Release()
		h.fetches.Release()
		return nil, err
	}

	ctx, stop := context.WithCancel(context.Background())
	h.stop, h.fetcher, h.watcher = stop, fetch.New(h.fetches), newWatcher(h.control)
	h.watch = sync.OnceFunc(func() { h.workers.Go(func() { h.watcher.run(ctx.Done()) }) })
	if config.Group != "" {
		h.store = commit.NewStore(h.control, config.Group, config.Sarama, config.Logger)
		h.committer = commit.NewCommitter(h.store, h.roster, transactions)
		h.workers.Go(func() { h.committer.Run(ctx) })
	}
	return h, nil
}

// do runs requests, and returns their error, or else ctx's as soon as that ends. The requests
// then run on unwatched, because ending them would mean closing the other subscriptions' sockets.
func (h *hub) do(ctx context.Context, requests func() error) error {
	done := make(chan error, 1)
	h.workers.Go(func() { done <- requests() })
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// reconnect follows a silence. A request that was lost in it would hold up its connection for Net.ReadTimeout.
func (h *hub) reconnect() {
	h.control.Interrupt()
	h.fetches.Interrupt()
}

// release ends one subscription's use of the hub, and closes the hub after the last. topics are those that the subscription began with.
func (h *hub) release(topics []*topic) {
	h.pool.mu.Lock()
	for _, t := range topics {
		if h.unrecorded[t.name] == nil && t.startUnrecorded() {
			h.unrecorded[t.name] = t
		}
	}
	h.users--
	last := h.users == 0
	h.pool.mu.Unlock()
	if !last {
		return
	}

	h.close()
	h.pool.mu.Lock()
	defer h.pool.mu.Unlock()
	h.pool.hub = nil
	close(h.closed)
}

// close is the order in which the hub stops. Every claim has been released.
func (h *hub) close() {
	h.stop()
	h.roster.Leave()

	giveUp := time.AfterFunc(lastStartsTimeout, h.control.Sever)
	defer giveUp.Stop()
	for _, t := range h.unrecorded {
		if err := t.commitUnclaimedStarts(); err != nil {
			t.logger.Error("Cannot commit the starting offsets; unless a member claims the partitions that have none, a restart skips what arrives meanwhile", err, nil)
		}
	}

	h.control.Sever()
	h.fetches.Sever()
	h.workers.Wait()
	h.roster.Close()
	h.fetcher.Wait()
	h.control.Release()
	h.fetches.Release()
}
