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
	"github.com/millrace/millrace/tests/chaos/internal/proxy"
)

const (
	leastMembers = 2
	// keptInstances is the size up to which a fleet of static members restarts each one that ends.
	// A larger fleet shrinks, so that the group also has to give up on an instance id.
	keptInstances = 3
)

// fleet is a scenario's members, and what is done to them. One goroutine uses it at a time.
type fleet struct {
	cluster    *cluster.Cluster
	events     *history.Writer
	config     member.Config // of the newest member
	members    []*process
	partitions []int32           // how many each topic has
	fetches    proxy.Gate        // of every member
	freeIDs    []string          // the instance ids of the members that have exited, the latest last
	imposed    history.Condition // the latest; a member that starts while it lasts gets it too
}

// fill starts members until there are n. They are killed when ctx ends.
func (f *fleet) fill(ctx context.Context, n int) error {
	for len(f.members) < n {
		f.config.Process++
		if f.config.Scenario.Static {
			if err := f.chooseInstance(); err != nil {
				return err
			}
		}
		if f.config.Scenario.Steered {
			if err := f.events.Add(history.History{Starts: []history.Start{{Process: f.config.Process, At: history.Now()}}}); err != nil {
				return err
			}
		}
		p, err := spawn(ctx, f.config, &f.fetches)
		if err != nil {
			return err
		}
		f.members = append(f.members, p)
		if history.Now() < f.imposed.Until {
			p.impose(f.imposed)
		}
	}
	return nil
}

// chooseInstance gives the next member the instance id that was freed last, or else a new one.
func (f *fleet) chooseInstance() error {
	f.config.Instance = fmt.Sprint("instance-", len(f.members)+1)
	if last := len(f.freeIDs) - 1; last >= 0 {
		f.config.Instance, f.freeIDs = f.freeIDs[last], f.freeIDs[:last]
	}
	instance := history.Instance{Process: f.config.Process, ID: f.config.Instance, Since: history.Now()}
	return f.events.Add(history.History{Instances: []history.Instance{instance}})
}

// remove forgets a member that has exited.
func (f *fleet) remove(p *process) {
	f.members = slices.DeleteFunc(f.members, func(other *process) bool { return other == p })
	if p.instance != "" {
		f.freeIDs = append(f.freeIDs, p.instance)
	}
}

// suffer goes through the steps, and replaces the members that they leave missing.
func (f *fleet) suffer(ctx context.Context, steps []step) error {
	for _, s := range steps {
		if err := f.approach(ctx, s); err != nil {
			return err
		}
		if s.kind.Flow() {
			continue
		}
		if err := f.undergo(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// undergo inflicts one fault at once, records it, and replaces a member that it leaves missing.
func (f *fleet) undergo(ctx context.Context, s step) error {
	least := leastMembers
	if f.config.Scenario.Static {
		least = min(len(f.members), keptInstances)
	}
	fault, err := f.inflict(ctx, s)
	if err != nil {
		return fmt.Errorf("%s for %v: %w", s.kind, fault.Process, err)
	}
	if fault.Kind == "" {
		return nil
	}
	return errors.Join(f.events.Add(history.History{Faults: []history.Fault{fault}}), f.fill(ctx, least))
}

func (f *fleet) victimOf(s step) *process { return f.members[s.victim%len(f.members)] }

// inflict returns when the fault is over. The fault has no Kind if nothing was done.
func (f *fleet) inflict(ctx context.Context, s step) (fault history.Fault, err error) {
	if s.kind.Aimed() {
		return f.strike(ctx, s)
	}
	victim := f.victimOf(s)
	if s.linger {
		victim.linger(history.Now().Add(lingerLead + s.lasts))
		if err := cluster.Sleep(ctx, lingerLead); err != nil {
			return fault, err
		}
	}

	fault = history.Fault{Kind: s.kind, Process: victim.id, Begin: history.Now()}
	heal := func() {}
	switch s.kind {
	case history.Join:
		err = f.fill(ctx, len(f.members)+1)
		fault.Process = f.config.Process
	case history.Grow:
		f.partitions[s.topic]++
		fault.Process, err = 0, f.cluster.Grow(ctx, f.config.Group.Topics[s.topic], f.partitions[s.topic])
	case history.Handler:
		err = victim.restart(member.Restart{Handler: f.config.Scenario.HandlerOf(s.topic), Pause: s.stopped})
	case history.Term:
		err = f.record(victim.term())
		f.remove(victim)
	case history.Kill:
		err = f.kill(victim)
	case history.Freeze:
		err = freeze(victim.cmd.Process)
		heal = func() { err = errors.Join(err, thaw(victim.cmd.Process)) }
	case history.Reset:
		heal = victim.proxy.Reset()
	case history.Hole, history.Blackout:
		heal = victim.proxy.Silence()
	case history.Coordinator:
		heal = victim.proxy.SilenceCoordinator()
	default:
		err = errors.New("not a fault of one member")
	}
	if err == nil && s.onceStruck != nil {
		s.onceStruck()
	}
	if err == nil {
		err = cluster.Sleep(ctx, s.lasts)
	}
	fault.End = history.Now()
	heal()
	return fault, err
}

// kill records the exit of a member that had gone by itself.
func (f *fleet) kill(victim *process) error {
	defer f.remove(victim)
	if !victim.kill() {
		return f.record(victim.exit)
	}
	return nil
}

// stop ends all members at once, gracefully.
func (f *fleet) stop() error {
	exits := make([]history.Exit, len(f.members))
	var stopping sync.WaitGroup
	for i, p := range f.members {
		stopping.Go(func() { exits[i] = p.term() })
	}
	stopping.Wait()
	for _, p := range slices.Clone(f.members) {
		f.remove(p)
	}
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
