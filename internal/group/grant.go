package group

import (
	"context"
	"sync/atomic"

	"github.com/millrace/millrace/internal/lease"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// Grant lets one subscription read one partition. It lasts until the subscription's Serve returns, and
// until then no other subscription in the group gets the partition, unless the Grant is lost or its lease lapses.
type Grant struct {
	offsets.TopicPartition
	subscription *Subscription
	lease        *lease.Lease // is nil without a group

	revoked, lost         context.Context
	markRevoked, markLost context.CancelFunc
	drain                 atomic.Pointer[func()]
	term                  atomic.Pointer[lease.Term]
	serving               bool // is guarded by the Roster's mutex
}

// NewGrant returns a Grant that belongs to no Roster, and is lost when ctx ends. The Roster makes its own with it too.
func NewGrant(ctx context.Context, partition offsets.TopicPartition) *Grant {
	g := &Grant{TopicPartition: partition}
	g.lost, g.markLost = context.WithCancel(ctx)
	g.revoked, g.markRevoked = context.WithCancel(g.lost)
	return g
}

// OnRevoke has drain called when the partition is wanted back, or is lost. The subscription then drains, commits, and returns from Serve.
// drain is called under the Roster's mutex, so that nothing new starts once the member has acted on it. It must not block.
func (g *Grant) OnRevoke(drain func()) {
	g.drain.Store(&drain)
	if g.revoked.Err() != nil {
		drain()
	}
}

func (g *Grant) revoke() {
	g.markRevoked()
	if drain := g.drain.Load(); drain != nil {
		(*drain)()
	}
}

// lose revokes first, so that whoever sees the work cancelled also sees that nothing new may start.
func (g *Grant) lose() {
	g.revoke()
	g.markLost()
}

// GiveUp loses the Grant on purpose. If the partition is still the member's, it is granted again once the subscription has let go.
func (g *Grant) GiveUp() { g.lose() }

// Lost ends when the partition may be another member's already. The subscription then cancels its work, and commits nothing more.
func (g *Grant) Lost() context.Context { return g.lost }

// Confirm waits until the coordinator has confirmed the membership, and reports false if stop is closed first.
// Nothing may be delivered before that. The Grant's lease then lasts for as long as the confirmations come without a gap.
func (g *Grant) Confirm(stop <-chan struct{}) bool {
	if g.lease == nil {
		return true
	}
	term := g.lease.Await(stop)
	g.term.Store(term)
	return term != nil
}

// OnLapse has f called when the lease of a confirmed Grant runs out, unless unwatch is called first.
func (g *Grant) OnLapse(f func()) (unwatch func() bool) {
	if term := g.term.Load(); term != nil {
		return context.AfterFunc(term.Context(), f)
	}
	return func() bool { return false }
}

// Lapsed reports whether the Grant's lease has run out, so that the partition may be another member's by now.
func (g *Grant) Lapsed() bool {
	term := g.term.Load()
	return term != nil && !term.Holds()
}

// AwaitReturn keeps a lapsed Grant until the coordinator answers again, or the Grant is revoked.
// The group may have waited for this member, and then still takes the commit of what was acked before the lapse.
func (g *Grant) AwaitReturn() {
	if g.Lapsed() {
		g.lease.Await(g.revoked.Done())
	}
}

// NoteDelivering says that the partition's records are being delivered. A subscription is not ready before its first Grants are.
func (g *Grant) NoteDelivering() {
	if g.subscription == nil {
		return
	}
	r := g.subscription.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	g.serving = true
	if !g.subscription.started {
		retry.Signal(r.dealDue)
	}
}
