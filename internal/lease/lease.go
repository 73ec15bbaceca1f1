// Package lease says how long a member may act on its partitions, from the heartbeats that its coordinator has answered.
//
// A group gives a member's partitions away in two ways, and tells a member that is cut off of neither:
//   - The coordinator has not heard from the member for the session timeout.
//   - A rebalance has waited for the member for the rebalance timeout.
//
// Each clock starts at the coordinator no earlier than some heartbeat was sent here, so the lease counts from the sending.
package lease

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// ErrExpired is the cause of a Term that has run out.
var ErrExpired = errors.New("the coordinator has not confirmed the membership in time")

// Lease is a member's series of Terms. It is safe for concurrent use.
type Lease struct {
	session, rebalance time.Duration

	mu    sync.Mutex
	term  *Term         // the latest, or nil
	began chan struct{} // closed and replaced when a Term begins
	last  Heartbeat
	// No rebalance that still waits for the member began before this. It is zero if that is not known.
	settledAt time.Time
}

// Heartbeat is one that the coordinator has accepted.
type Heartbeat struct {
	Sent        time.Time
	Member      string
	Generation  int32
	Rebalancing bool // the answer said that the group is
	// Ahead means that the member has not yet been given its assignment in that Generation. The group is
	// then still waiting for it. Such a heartbeat begins no Term: it may be one that was formed without the member.
	Ahead bool
}

// New takes the member's timeouts. It holds back a twentieth of each, so that the work has been cancelled by then.
func New(session, rebalance time.Duration) *Lease {
	return &Lease{session: session - session/20, rebalance: rebalance - rebalance/20, began: make(chan struct{})}
}

// Length returns how long a Term lasts after a heartbeat in a stable group.
func (l *Lease) Length() time.Duration { return min(l.session, l.rebalance) }

// Renew extends the present Term. If that has ended, it begins another, and returns it.
func (l *Lease) Renew(h Heartbeat) (began *Term) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !h.Rebalancing && !h.Ahead:
		l.settledAt = h.Sent
	case h.Member != l.last.Member:
		l.settledAt = time.Time{}
	case h.Generation != l.last.Generation: // this generation had not formed when the last heartbeat was answered
		l.settledAt = l.last.Sent
	}
	l.last = h

	until := h.Sent.Add(l.session)
	if rebalanced := l.settledAt.Add(l.rebalance); rebalanced.Before(until) {
		until = rebalanced
	}
	switch {
	case l.term != nil && l.term.Holds():
		l.term.extend(until)
	case time.Until(until) > 0 && !h.Ahead:
		l.term = newTerm(until)
		close(l.began)
		l.began = make(chan struct{})
		return l.term
	}
	return nil
}

// End ends the present Term with a cause, and forgets the heartbeats so far.
func (l *Lease) End(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.term != nil {
		l.term.timer.Stop()
		l.term.cancel(cause)
	}
	l.last, l.settledAt = Heartbeat{}, time.Time{}
}

// Err returns why the latest Term has ended, or nil if it holds or there has been none.
func (l *Lease) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.term == nil || l.term.Holds() {
		return nil
	}
	return context.Cause(l.term.ctx)
}

// Holds reports whether a Term does.
func (l *Lease) Holds() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.term != nil && l.term.Holds()
}

// Await returns a Term that holds, or nil if stop is closed first.
func (l *Lease) Await(stop <-chan struct{}) *Term {
	for {
		l.mu.Lock()
		term, began := l.term, l.began
		l.mu.Unlock()
		if term != nil && term.Holds() {
			return term
		}
		select {
		case <-began:
		case <-stop:
			return nil
		}
	}
}

// Term is a time in which the member is certainly in its group. Once ended, it never holds again.
type Term struct {
	until  atomic.Pointer[time.Time]
	timer  *time.Timer
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func newTerm(until time.Time) *Term {
	t := &Term{}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	t.until.Store(&until)
	t.timer = time.AfterFunc(time.Until(until), func() { t.cancel(ErrExpired) })
	return t
}

func (t *Term) extend(until time.Time) {
	t.until.Store(&until)
	t.timer.Reset(time.Until(until))
}

// Holds reads the clock, because a process that was frozen may run before its timers do.
func (t *Term) Holds() bool {
	if time.Until(*t.until.Load()) <= 0 {
		t.cancel(ErrExpired)
	}
	return t.ctx.Err() == nil
}

// Context ends with the Term.
func (t *Term) Context() context.Context { return t.ctx }
