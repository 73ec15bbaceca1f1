package drive

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	// spellLead is how long a condition has been in force when another fault comes during it.
	spellLead = 700 * time.Millisecond
	// spellGap is the least time between two conditions. Pauses with none between them would be one long pause.
	spellGap = time.Second
)

// spell is a condition that has no times yet. It is short, because the rule against stalls makes no allowance for it.
type spell struct {
	history.Condition
	lasts time.Duration
}

func newSpell(random *rand.Rand, kind history.Kind, scenario workload.Scenario) spell {
	s := spell{history.Condition{Kind: kind}, between(random, 2*time.Second, 3*time.Second)}
	counts := scenario.FirstPartitions()
	topic := history.Scope{Narrow: true, Topic: random.IntN(len(counts))}
	scopes := []history.Scope{{}, topic}
	switch kind {
	case history.Pause:
		some := topic
		for _, partition := range random.Perm(int(counts[topic.Topic]))[:counts[topic.Topic]/2] {
			some.Partitions = append(some.Partitions, int32(partition))
		}
		others := some
		others.Except = true
		scopes = append(scopes, some, others)
	case history.Rate:
		s.Limit = 4 + random.IntN(12) // well below the traffic
	case history.InFlight:
		s.Limit = 1 + random.IntN(3)
	default:
		return s
	}
	s.Scope = scopes[random.IntN(len(scopes))]
	return s
}

// approach waits for a step's turn, and imposes its condition on the way. If the step is nothing more, it waits that out.
func (f *fleet) approach(ctx context.Context, s step) error {
	before, after := s.pause-spellLead, spellLead
	switch {
	case s.during.Kind == "":
		return cluster.Sleep(ctx, s.pause)
	case s.kind.Flow():
		before, after = s.pause, s.during.lasts
	}
	if err := cluster.Sleep(ctx, max(before, f.imposed.Until.Add(spellGap).Sub(history.Now()))); err != nil {
		return err
	}

	fault := history.Fault{Kind: s.during.Kind, Begin: history.Now()}
	fault.End = fault.Begin.Add(s.during.lasts)
	f.imposed = s.during.Condition
	f.imposed.Until = fault.End
	for _, p := range f.members {
		condition := f.imposed
		if s.kind == history.Term && condition.Kind == history.Pause && p == f.victimOf(s) {
			condition.Until = fault.End.Add(termPatience) // a stop that waited for Resume would be too late
		}
		p.impose(condition)
	}
	if err := f.events.Add(history.History{Faults: []history.Fault{fault}}); err != nil {
		return err
	}
	return cluster.Sleep(ctx, after)
}
