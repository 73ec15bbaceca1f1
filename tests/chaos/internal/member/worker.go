package member

import (
	"context"
	"errors"
	"sync"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// worker is the application: it answers each message as its fate says, and heeds its context.
type worker struct {
	scenario workload.Scenario
	lingers  <-chan history.Time

	mu   sync.Mutex
	seen map[workload.ID]int // only those whose fate depends on it
}

func newWorker(scenario workload.Scenario, lingers <-chan history.Time) *worker {
	return &worker{scenario: scenario, lingers: lingers, seen: map[workload.ID]int{}}
}

// attempt runs the message once. It marks d as Done if that succeeds.
func (w *worker) attempt(ctx context.Context, d *history.Delivery) error {
	if err := w.work(ctx, d.ID); err != nil {
		return err // not Transient: it is for the middleware to see that this is no reason to park
	}
	switch fate := w.scenario.Fate(d.ID); {
	case fate == workload.Nacks && w.count(d.ID) <= 2:
		return dlq.Transient(errors.New("busy"))
	case fate == workload.Flaky && w.count(d.ID) == 1:
		return errors.New("flaky")
	case fate == workload.Curable && d.ReplayOf == history.Stamp{}:
		return errors.New("curable")
	case fate == workload.Poison:
		return dlq.Permanent(errors.New("poison"))
	}
	d.Outcome = history.Done
	return nil
}

// work takes the message's time. It fails only if ctx ends.
func (w *worker) work(ctx context.Context, id workload.ID) error {
	takes := w.scenario.Work(id)
	select {
	case until := <-w.lingers:
		takes = until.Sub(history.Now())
	default:
	}
	if takes <= 0 {
		return ctx.Err()
	}
	return cluster.Sleep(ctx, takes)
}

func (w *worker) count(id workload.ID) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[id]++
	return w.seen[id]
}
