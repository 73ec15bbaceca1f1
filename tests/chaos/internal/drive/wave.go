// Package drive runs scenarios under faults and records their histories. It judges nothing.
package drive

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// startedTogether is how many scenarios start at once.
const startedTogether = 4

// Wave is scenarios that run side by side on one cluster.
type Wave struct {
	Cluster   *cluster.Cluster
	Scenarios []workload.Scenario
	Dir       string // gets a directory for each scenario
	Rounds    int
	Kinds     []history.Kind // the faults of each round
	Messages  int            // the least for each scenario
	RoundTime time.Duration  // about what a round takes, which sets the pace of publishing
	Seed      uint64         // chooses the nodes to kill
	Brief     bool           // each steered scenario gets only a few of the commands and moments
}

// Run returns when the histories are complete. However it ends, no member outlives it.
func (w Wave) Run(ctx context.Context) (err error) {
	limit := time.Duration(w.Rounds)*3*w.RoundTime + settleTimeout + termPatience
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the run took more than %v", limit))
	defer cancel()

	if w.steered() {
		if err := w.Cluster.ElectPreferred(ctx); err != nil {
			return err
		}
	}
	stages := make([]*stage, len(w.Scenarios))
	for i, scenario := range w.Scenarios {
		stages[i] = &stage{}
		defer func() { err = errors.Join(err, stages[i].close()) }()
		if err := stages[i].open(ctx, w, scenario); err != nil {
			return err
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	faultsOver := make(chan struct{})
	work := func(s *stage) {
		group.Go(func() error { return s.named(s.work(ctx, faultsOver)) })
	}
	group.Go(func() error {
		together := startedTogether
		if w.steered() { // Those have little traffic.
			together *= 2
		}
		if err := warmUp(ctx, stages, together, work); err != nil {
			return err
		}
		if err := w.inflict(ctx, stages); err != nil {
			return err
		}
		log.Print("the faults are over")
		close(faultsOver) // hands each fleet to its stage
		return nil
	})
	return group.Wait()
}

// steered reports whether operators give commands in the wave. They do so in all of its scenarios, or in none.
func (w Wave) steered() bool { return w.Scenarios[0].Steered }

// warmUp starts the stages a few at a time, and waits until all are under way. A new cluster is slow enough to pass for a fault.
func warmUp(ctx context.Context, stages []*stage, together int, work func(*stage)) error {
	for few := range slices.Chunk(stages, together) {
		if err := each(few, func(s *stage) error {
			work(s)
			if err := s.fleet.fill(ctx, leastMembers); err != nil {
				return err
			}
			return cluster.Retry(ctx, func() error { return s.committing(ctx) })
		}); err != nil {
			return err
		}
	}
	return each(stages, func(s *stage) error {
		return cluster.Retry(ctx, func() error { return s.keepEvidence(ctx) })
	})
}

func (w Wave) inflict(ctx context.Context, stages []*stage) error {
	node := int(w.Seed % cluster.Nodes)
	if w.steered() {
		return w.steer(ctx, stages, node+1)
	}
	for i := range w.Rounds {
		for _, p := range phases(w.Kinds) {
			log.Print(p.name)
			if p.around == history.Broker || p.around == history.Unclean {
				node = node%cluster.Nodes + 1
			}
			if err := w.play(ctx, p, stages, node, i == 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// play goes through a phase. If outgrow is set, the members see a changed log only once it is longer than the old one.
func (w Wave) play(ctx context.Context, p phase, stages []*stage, node int, outgrow bool) error {
	suffer := func(s *stage) error { return s.fleet.suffer(ctx, p.steps(s.random, s.fleet.config.Scenario)) }
	switch p.around {
	case history.Recreate:
		return each(stages, func(s *stage) error { return s.recreate(ctx, outgrow, suffer) })
	case history.Unclean:
		return w.cutLogs(ctx, stages, node, outgrow, suffer)
	case history.Broker:
		return w.crash(ctx, stages, killedNode, suffer, func() error { return w.killNode(ctx, node, nil) })
	case history.TxnCoordinator:
		return w.killCoordinator(ctx, stages, suffer)
	default:
		return each(stages, suffer)
	}
}

func killedNode(*stage) history.Fault { return history.Fault{Kind: history.Broker} }

// crash runs kill while each stage suffers, and records each stage's fault as lasting until all is in sync again.
func (w Wave) crash(ctx context.Context, stages []*stage, faultOf func(*stage) history.Fault, suffer func(*stage) error, kill func() error) error {
	suffered := make(chan error, 1)
	go func() { suffered <- each(stages, suffer) }()
	begin := history.Now()
	err := kill()
	if err == nil {
		err = w.Cluster.AwaitSync(ctx)
	}
	end := history.Now()
	for _, s := range stages {
		fault := faultOf(s)
		fault.Begin, fault.End = begin, end
		err = errors.Join(err, s.events.Add(history.History{Faults: []history.Fault{fault}}))
	}
	return errors.Join(err, <-suffered)
}

// each runs do for all stages at once.
func each(stages []*stage, do func(*stage) error) error {
	var group errgroup.Group // with no context of its own: the members outlive the phase
	for _, s := range stages {
		group.Go(func() error { return s.named(do(s)) })
	}
	return group.Wait()
}

func (s *stage) named(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", s.group.Name, err)
	}
	return nil
}
