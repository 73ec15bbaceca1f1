package drive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/member"
)

const (
	leastMembers    = 2
	firstPartitions = 4
)

// fleet is a scenario's members, and what is done to them. One goroutine uses it at a time.
type fleet struct {
	cluster    *cluster.Cluster
	events     *history.Writer
	config     member.Config // of the newest member
	members    []*process
	partitions int32
}

// fill starts members until there are n. They are killed when ctx ends.
func (f *fleet) fill(ctx context.Context, n int) error {
	for len(f.members) < n {
		f.config.Process++
		p, err := spawn(ctx, f.config)
		if err != nil {
			return err
		}
		f.members = append(f.members, p)
	}
	return nil
}

// suffer goes through the steps, and replaces the members that they leave missing.
func (f *fleet) suffer(ctx context.Context, steps []step) error {
	for _, s := range steps {
		if err := cluster.Sleep(ctx, s.pause); err != nil {
			return err
		}
		fault := history.Fault{Kind: s.kind, Begin: history.Now()}
		var err error
		if fault.Process, err = f.inflict(ctx, s); err != nil {
			return fmt.Errorf("%s for %v: %w", s.kind, fault.Process, err)
		}
		fault.End = history.Now()
		if err := errors.Join(f.events.Add(history.History{Faults: []history.Fault{fault}}), f.fill(ctx, leastMembers)); err != nil {
			return err
		}
	}
	return nil
}

// inflict returns when the fault is over, and says whom it concerned.
func (f *fleet) inflict(ctx context.Context, s step) (history.Process, error) {
	i := s.victim % len(f.members)
	victim := f.members[i]
	switch s.kind {
	case history.Join:
		err := f.fill(ctx, len(f.members)+1)
		return f.config.Process, err
	case history.Grow:
		f.partitions++
		return 0, f.cluster.Grow(ctx, f.config.Topic, f.partitions)
	case history.Term:
		f.members = slices.Delete(f.members, i, i+1)
		return victim.id, f.record(victim.term())
	case history.Kill:
		if f.members = slices.Delete(f.members, i, i+1); !victim.kill() {
			return victim.id, f.record(victim.exit)
		}
		return victim.id, nil
	case history.Freeze:
		if err := freeze(victim.cmd.Process); err != nil {
			return victim.id, err
		}
		return victim.id, errors.Join(cluster.Sleep(ctx, s.lasts), thaw(victim.cmd.Process))
	case history.Reset:
		defer victim.proxy.Reset()()
		return victim.id, cluster.Sleep(ctx, s.lasts)
	case history.Hole:
		defer victim.proxy.Silence()()
		return victim.id, cluster.Sleep(ctx, s.lasts)
	default:
		return 0, errors.New("not a fault of one scenario")
	}
}

// stop ends all members at once, gracefully.
func (f *fleet) stop() error {
	exits := make([]history.Exit, len(f.members))
	var stopping sync.WaitGroup
	for i, p := range f.members {
		stopping.Go(func() { exits[i] = p.term() })
	}
	stopping.Wait()
	f.members = nil
	return f.record(exits...)
}

// abandon kills the members that are left.
func (f *fleet) abandon() {
	for _, p := range f.members {
		p.kill()
	}
}

func (f *fleet) record(exits ...history.Exit) error {
	return f.events.Add(history.History{Exits: exits})
}
