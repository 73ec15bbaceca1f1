package commit

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/txn"
)

const (
	// earlyShare is the part of the byte bound at which a commit begins without waiting for the interval. Handlers fill the rest meanwhile.
	earlyShare = 4
	// leastBound is how far slow commits can lower the byte bound.
	leastBound = 64 << 10
)

// keeper holds the work of finished messages until a transaction has committed it.
type keeper struct {
	client   *txn.Client
	producer *txn.Producer
	// settling is held for reading while the messages of a batch are finished one by one. It is locked before the Committer's mutex.
	settling  sync.RWMutex
	congested atomic.Bool

	// These are guarded by the Committer's mutex.
	kept     []keptWork // is in the order of the acks, and lacks what is in the running transaction
	bytes    int        // counts that too
	bound    int        // is MaxBytes, or less after a transaction was too large for its timeout
	failures int        // counts the transactions that have failed in a row
	failure  error      // is that of the last of them

	// Only the goroutine of Run uses these.
	pause     time.Duration // is the rest after the last transaction, and zero if that has committed
	restUntil time.Time
	tooSlow   int // counts the transactions since the last commit whose records were not written in time
}

type keptWork struct {
	txn.Work
	entry *Entry
	bytes int
}

// Keep calls finish, which marks a message as finished in the Entry's buffer, and takes the message's work in the same step.
// So every transaction has both or neither. The Committer must be one that makes transactions.
func (e *Entry) Keep(work txn.Work, finish func()) {
	if work.IsZero() {
		finish()
		return
	}
	if work.OnKept != nil {
		work.OnKept()
	}
	c, k := e.committer, e.committer.keeper
	kept := keptWork{Work: work, entry: e, bytes: txn.Bytes(work.Records)}

	c.mu.Lock()
	finish()
	if e.grant.Lost().Err() != nil { // The Entry commits nothing more.
		c.mu.Unlock()
		work.End(false)
		return
	}
	e.buffer.Revise()
	e.works++
	early := k.bound / earlyShare
	due := work.Urgent || k.bytes+kept.bytes >= early
	k.kept, k.bytes = append(k.kept, kept), k.bytes+kept.bytes
	k.client.Staged.Store(int64(k.bytes))
	if k.bytes >= k.bound {
		k.congested.Store(true)
	}
	c.mu.Unlock()
	if due {
		c.Kick()
	}
}

// giveUp has the partition read again. The caller logs why.
func (e *Entry) giveUp() {
	e.givenUp.Store(true)
	e.grant.GiveUp()
}

// Together keeps a transaction from beginning until done is called, so that all which is kept meanwhile is in the same one. Calls must not nest.
func (e *Entry) Together() (done func()) {
	e.committer.keeper.settling.RLock()
	return e.committer.keeper.settling.RUnlock
}

// Congested reports whether no message should start, since too much waits for a commit or commits keep failing. The buffer is woken when that ends.
func (e *Entry) Congested() bool { return e.committer.keeper.congested.Load() }

// release forgets work that is committed or given up, and lets messages start if they can. It needs the mutex.
func (c *Committer) release(work []keptWork) {
	k := c.keeper
	for i := range work {
		work[i].entry.works--
		k.bytes -= work[i].bytes
	}
	k.client.Staged.Store(int64(k.bytes))
	congested := k.bytes >= k.bound || k.failures >= lastingFailures
	if was := k.congested.Swap(congested); was && !congested {
		for e := range c.entries {
			e.buffer.Wake()
		}
	}
}

// fitBound follows how long the records of a transaction have taken. It reports whether the work must be given up, since it
// has twice been too much for the timeout. A transaction cannot be split, so only smaller ones from the start can then succeed.
func (c *Committer) fitBound(work []keptWork, took time.Duration, err error) (tooMuch bool) {
	k, bytes := c.keeper, 0
	for i := range work {
		bytes += work[i].bytes
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil && len(work) > 0:
		k.tooSlow = 0
		if took < k.client.Timeout/earlyShare {
			k.bound = min(max(k.bound, 2*bytes), k.client.MaxBytes)
		}
	case errors.Is(err, txn.ErrTooSlow) && bytes > leastBound:
		k.tooSlow++
		tooMuch = k.tooSlow >= 2
	}
	if tooMuch {
		k.bound = min(max(bytes/earlyShare, leastBound), k.bound)
	}
	return tooMuch
}

// dropGivenUp drops the kept work of the entries that commit nothing more.
func (c *Committer) dropGivenUp() {
	var dropped []keptWork
	c.mu.Lock()
	c.keeper.kept, dropped = split(c.keeper.kept, func(e *Entry) bool { return e.grant.Lost().Err() != nil })
	c.mu.Unlock()
	c.drop(dropped)
}

func (c *Committer) drop(work []keptWork) {
	for i := range work {
		work[i].End(false)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.release(work)
}

// split returns the work that stays, in the memory of all, and that of the entries which leave.
func split(all []keptWork, leaves func(*Entry) bool) (staying, leaving []keptWork) {
	staying = all[:0]
	for _, w := range all {
		if leaves(w.entry) {
			leaving = append(leaving, w)
		} else {
			staying = append(staying, w)
		}
	}
	clear(all[len(staying):])
	return staying, leaving
}
