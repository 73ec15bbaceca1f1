// Package drive runs scenarios under faults and records their histories. It judges nothing.
package drive

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// Wave is scenarios that run side by side on one cluster.
type Wave struct {
	Cluster   *cluster.Cluster
	Scenarios []workload.Scenario
	Dir       string // gets a directory for each scenario
	Rounds    int    // each has every kind of fault
	Messages  int    // the least for each scenario
	Seed      uint64 // chooses the nodes to kill
}

// Run returns when the histories are complete. However it ends, no member outlives it.
func (w Wave) Run(ctx context.Context) (err error) {
	limit := time.Duration(w.Rounds)*3*roundTime + settleTimeout + termPatience
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the run took more than %v", limit))
	defer cancel()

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
	for _, s := range stages {
		group.Go(func() error { return s.named(s.work(ctx, faultsOver)) })
	}
	group.Go(func() error {
		if err := w.inflict(ctx, stages); err != nil {
			return err
		}
		log.Print("the faults are over")
		close(faultsOver) // hands each fleet to its stage
		return nil
	})
	return group.Wait()
}

func (w Wave) inflict(ctx context.Context, stages []*stage) error {
	for _, s := range stages {
		if err := s.fleet.fill(ctx, leastMembers); err != nil {
			return s.named(err)
		}
	}
	// A new cluster is slow enough to pass for a fault.
	for _, s := range stages {
		if err := cluster.Retry(ctx, func() error { return s.underWay(ctx) }); err != nil {
			return s.named(err)
		}
	}
	node := int(w.Seed % cluster.Nodes)
	for _, p := range phases(w.Rounds) {
		log.Print(p.name)
		var group errgroup.Group // with no context of its own: the members outlive the phase
		for _, s := range stages {
			group.Go(func() error { return s.named(s.fleet.suffer(ctx, p.steps(s.random))) })
		}
		if p.crash {
			node = node%cluster.Nodes + 1
			group.Go(func() error { return w.crash(ctx, node, stages) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (w Wave) crash(ctx context.Context, node int, stages []*stage) error {
	fault := history.Fault{Kind: history.Broker, Begin: history.Now()}
	err := w.Cluster.Crash(ctx, node, nodeDown)
	fault.End = history.Now()
	for _, s := range stages {
		err = errors.Join(err, s.events.Add(history.History{Faults: []history.Fault{fault}}))
	}
	return err
}

func (s *stage) named(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", s.topic, err)
	}
	return nil
}
