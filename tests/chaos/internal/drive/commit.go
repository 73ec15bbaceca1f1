package drive

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/proxy"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	// commitPatience is how long a fault waits for its victim to commit. A new member must first get its partitions.
	commitPatience = 10 * time.Second
	// zombieLead is how long a zombie goes on committing without heartbeats. The commit that is then
	// caught is late enough for the member to be waiting for it still when its partitions have moved.
	zombieLead = workload.SessionTimeout - 1500*time.Millisecond
	// takeOver is the time that the next owners get to read their offsets, once the group has gone on.
	takeOver = 400 * time.Millisecond
)

// strike inflicts a fault that is aimed at a moment of the victim's commit. It returns when the fault is over.
// The fault has no Kind if nothing was done, because the victim did not commit.
func (f *fleet) strike(ctx context.Context, s step) (fault history.Fault, err error) {
	victim := f.victimOf(s)
	var end *proxy.Caught
	if !f.config.Scenario.Control {
		end = victim.proxy.Trap(kmsg.EndTxn).Await(ctx, commitPatience)
	}
	fault = history.Fault{Kind: s.kind, Process: victim.id, Begin: history.Now()}
	var struck bool
	switch {
	case s.kind == history.KillSent:
		struck, err = end != nil, f.kill(victim)
		fault.End = history.Now()
		if struck && s.variant && cluster.Sleep(ctx, s.lasts) == nil {
			_ = end.EndTransaction(ctx) // The commit may be too late, and either outcome must leave each output once.
		}
	case s.kind == history.Zombie:
		if end != nil {
			end.Forward()
		}
		struck = f.silenceInCommit(ctx, victim)
	case end == nil:
		return history.Fault{}, context.Cause(ctx)
	case s.kind == history.LateEnd:
		struck = deliverLate(ctx, victim, end)
	case s.kind == history.RacingEnd:
		struck = deliverBeforeAbort(ctx, victim, end, s.lasts)
	default:
		struck = loseAnswer(ctx, end, s.variant)
	}
	if fault.Missed = !struck; fault.End == 0 {
		fault.End = history.Now()
	}
	return fault, err
}

// silenceInCommit stops a member's heartbeats, and then all its traffic while its offsets are on their way. Once the group
// has gone on without the member, those offsets arrive, and the member may finish its commit before it hears from the group.
// It reports whether all that came about.
func (f *fleet) silenceInCommit(ctx context.Context, victim *process) (struck bool) {
	defer victim.proxy.SilenceCoordinator()()
	_ = cluster.Sleep(ctx, zombieLead)
	offsets := victim.proxy.Trap(kmsg.TxnOffsetCommit).Await(ctx, time.Second)
	heal := victim.proxy.Silence()

	waiting, cancel := context.WithTimeout(ctx, workload.RebalanceTimeout)
	defer cancel()
	stayed := cluster.Retry(waiting, func() error {
		return f.cluster.GoneOnWithout(waiting, f.config.Group, victim.id, victim.instance)
	})
	_ = cluster.Sleep(ctx, takeOver)
	heal()
	if offsets != nil {
		offsets.Forward()
	}
	_ = cluster.Sleep(ctx, time.Second)
	return offsets != nil && stayed == nil
}

// deliverLate keeps an EndTxn until the member has given up on it, and delivers it in the middle of the member's next transaction.
// It reports whether there was one.
func deliverLate(ctx context.Context, victim *process, end *proxy.Caught) (struck bool) {
	trap := victim.proxy.Trap(kmsg.Produce)
	end.Swallow()
	next := trap.Await(ctx, workload.TransactionTimeout+commitPatience)
	_ = end.EndTransaction(ctx) // The checker judges what the broker has made of it.
	if next != nil {
		next.Forward()
	}
	return next != nil
}

// deliverBeforeAbort cuts the connection of an EndTxn, and delivers the request a while later, just ahead of the member's abort.
// It reports whether the transaction was committed.
func deliverBeforeAbort(ctx context.Context, victim *process, end *proxy.Caught, delay time.Duration) (struck bool) {
	trap := victim.proxy.Trap(kmsg.InitProducerID)
	end.HangUp()
	if abort := trap.Await(ctx, time.Second); abort != nil {
		defer abort.Forward()
	}
	return cluster.Sleep(ctx, delay) == nil && end.EndTransaction(ctx) == nil
}

// loseAnswer delivers an EndTxn, and then leaves the member waiting or cuts its connection.
// It reports whether the transaction was committed.
func loseAnswer(ctx context.Context, end *proxy.Caught, silently bool) (struck bool) {
	struck = end.EndTransaction(ctx) == nil
	if !silently {
		end.HangUp()
		return struck
	}
	end.Swallow()
	_ = cluster.Sleep(ctx, workload.TransactionTimeout)
	return struck
}
