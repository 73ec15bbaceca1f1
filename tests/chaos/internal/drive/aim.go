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
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// aim calls apply, and brings about the moment for the request that apply makes. It reports whether that has come about.
func (s *stage) aim(ctx context.Context, moment history.Moment, partition int32, apply func(context.Context)) (struck bool, err error) {
	var applying sync.WaitGroup
	waiting, leave := context.WithCancel(ctx) // It ends when the operators no longer wait.
	defer leave()
	defer applying.Wait()
	begin := func() {
		applying.Go(func() {
			defer leave()
			apply(waiting)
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
		victim, commit := s.catchCommit(waiting, begin)
		if commit == nil {
			return false, context.Cause(ctx)
		}
		return s.strikeAtCommit(ctx, moment, victim, commit)
	case history.KilledLater:
		victim, commit := s.catchCommit(waiting, begin)
		if commit == nil {
			return false, context.Cause(ctx)
		}
		leave() // An operator who stayed would find the commit, and answer for the member.
		return s.killBeforeAnswer(ctx, victim, commit)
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

// catchCommit begins the request, and returns the first commit that applies it, with its member's index.
// The commit is nil if ctx ends first, as it does for a request that is refused.
func (s *stage) catchCommit(ctx context.Context, begin func()) (victim int, commit *proxy.Caught) {
	key := kmsg.OffsetCommit
	if s.fleet.config.Scenario.Transactional() {
		key = kmsg.TxnOffsetCommit
	}
	traps := s.fleet.trapAll(key, s.desk.namesNewRequest())
	begin()
	return catchFirst(ctx, traps)
}

// killBeforeAnswer lets a commit through, but keeps its member's writes from the control topic. The member works on, and is then killed.
// Only the commits can tell the next owner that the request was applied, and applying it again would take that work back.
func (s *stage) killBeforeAnswer(ctx context.Context, victim int, commit *proxy.Caught) (struck bool, err error) {
	topic := []byte(s.group.ControlTopic())
	trap := s.fleet.members[victim].proxy.TrapIf(kmsg.Produce, func(request []byte) bool { return bytes.Contains(request, topic) })
	commit.Forward()
	write := trap.Await(ctx, time.Second)
	if write != nil {
		write.Swallow()
	}
	_ = cluster.Sleep(ctx, 2*workload.CommitInterval)
	return write != nil, s.upset(ctx, s.stepOf(history.Kill, victim))
}

// strikeAtCommit inflicts a moment's fault on the member whose commit is caught.
func (s *stage) strikeAtCommit(ctx context.Context, moment history.Moment, victim int, caught *proxy.Caught) (struck bool, err error) {
	struck = true
	fault := s.stepOf(faultAt(moment), victim)
	switch {
	case moment == history.KilledAfter && s.fleet.config.Scenario.Transactional():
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
