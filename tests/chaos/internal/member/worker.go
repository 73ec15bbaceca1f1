package member

import (
	"errors"
	"sync"
	"time"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// worker is the application: it answers each message as its fate says.
type worker struct {
	scenario workload.Scenario

	mu   sync.Mutex
	seen map[workload.ID]int // only those whose fate depends on it
}

func newWorker(scenario workload.Scenario) *worker {
	return &worker{scenario: scenario, seen: map[workload.ID]int{}}
}

// attempt runs the message once. It marks d as Done if that succeeds.
func (w *worker) attempt(d *history.Delivery) error {
	time.Sleep(w.scenario.Work(d.ID))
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

func (w *worker) count(id workload.ID) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[id]++
	return w.seen[id]
}
