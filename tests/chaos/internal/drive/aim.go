package drive

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/proxy"
)

// aim calls apply, and brings about the moment for the request that apply makes. It reports whether that has come about.
func (s *stage) aim(ctx context.Context, moment history.Moment, partition int32, apply func()) (struck bool, err error) {
	var applying sync.WaitGroup
	defer applying.Wait()
	unanswered, answered := context.WithCancel(ctx)
	defer answered()
	begin := func() {
		applying.Go(func() {
			defer answered()
			apply()
		})
	}

	switch moment {
	case history.Joining:
		return s.aimAtRebalance(ctx, begin)
	case history.Leaving:
		_, owner := s.partitionIn(s.desk.status(ctx), partition)
		begin()
		_ = cluster.Sleep(ctx, between(s.random, 0, 100*time.Millisecond))
		return true, s.upset(ctx, s.stepOf(history.Term, owner))
	case history.Expiring:
		_, owner := s.partitionIn(s.desk.status(ctx), partition)
		freeze := s.stepOf(history.Freeze, owner)
		freeze.onceStruck = begin
		return true, s.upset(ctx, freeze)
	case history.KilledBefore, history.KilledAfter, history.Frozen, history.CutOff:
		return s.aimAtCommit(ctx, unanswered, moment, begin)
	default:
		begin()
		return true, nil
	}
}

// aimAtRebalance starts a member, and begins the request when the first of the others asks to join again.
func (s *stage) aimAtRebalance(ctx context.Context, begin func()) (struck bool, err error) {
	traps := s.fleet.trapAll(kmsg.JoinGroup, func([]byte) bool { return true })
	err = s.upset(ctx, s.stepOf(history.Join, 0))
	_, join := catchFirst(ctx, traps)
	begin()
	if join != nil {
		_ = cluster.Sleep(ctx, between(s.random, 0, 200*time.Millisecond))
		join.Forward()
	}
	return join != nil, err
}

// aimAtCommit catches the first commit that applies the request, and strikes the member that has sent it.
// It gives up when unanswered ends: a request that is refused has no such commit.
func (s *stage) aimAtCommit(ctx, unanswered context.Context, moment history.Moment, begin func()) (struck bool, err error) {
	key, transactional := kmsg.OffsetCommit, s.fleet.config.Scenario.Transactional()
	if transactional {
		key = kmsg.TxnOffsetCommit
	}
	traps := s.fleet.trapAll(key, s.desk.namesNewRequest())
	begin()
	victim, caught := catchFirst(unanswered, traps)
	if caught == nil {
		return false, context.Cause(ctx)
	}

	struck = true
	fault := s.stepOf(faultAt(moment), victim)
	switch {
	case moment == history.KilledAfter && transactional:
		end := s.fleet.members[victim].proxy.Trap(kmsg.EndTxn)
		caught.Forward()
		caught = end.Await(ctx, time.Second)
		fault.onceStruck = func() { struck = caught != nil && caught.EndTransaction(ctx) == nil }
	case moment == history.KilledAfter:
		fault.onceStruck = func() { struck = caught.CommitOffsets(ctx) == nil }
	case moment == history.KilledBefore:
	case s.random.IntN(2) == 0: // The commit arrives, and the member does not learn of it.
		fault.onceStruck = caught.Forward
	default: // The commit arrives once the group has gone on without the member.
		defer caught.Forward()
	}
	err = s.upset(ctx, fault)
	return struck, err
}

// namesNewRequest returns a test for a commit whose metadata names a request that the operators have not been told of yet.
func (d *desk) namesNewRequest() func(commit []byte) bool {
	const field = ";request="
	d.mu.Lock()
	defer d.mu.Unlock()
	known := slices.Clone(d.requests)
	return func(commit []byte) bool {
		named := bytes.Count(commit, []byte(field))
		for _, id := range known {
			named -= bytes.Count(commit, []byte(field+id))
		}
		return named > 0
	}
}

// trapAll sets a trap for each member. catchFirst must follow.
func (f *fleet) trapAll(key kmsg.Key, fits func(request []byte) bool) (traps []*proxy.Trap) {
	for _, p := range f.members {
		traps = append(traps, p.proxy.TrapIf(key, fits))
	}
	return traps
}

// catchFirst returns the first request that springs a trap, with the trap's index, and lets all others go on. The request is nil if none comes in time.
func catchFirst(ctx context.Context, traps []*proxy.Trap) (index int, first *proxy.Caught) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		waiting sync.WaitGroup
		winner  sync.Once
	)
	for i, trap := range traps {
		waiting.Go(func() {
			caught := trap.Await(ctx, commitPatience)
			if caught == nil {
				return
			}
			winner.Do(func() { index, first, caught = i, caught, nil })
			cancel()
			if caught != nil {
				caught.Forward()
			}
		})
	}
	waiting.Wait()
	return index, first
}
