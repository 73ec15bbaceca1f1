package member

import (
	"context"
	"errors"
	"log"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// errDown is not marked as transient: it is for the breaker to see that it is no reason to park.
var errDown = errors.New("the dependency is down")

// input is a message in the handler, and the record of its delivery.
type input struct {
	*history.Delivery
	msg      *message.Message
	returned []*message.Message // the outputs of the last attempt that the handler is to return
}

// worker is the application: it answers each message as its fate and the conditions say, and heeds its context.
type worker struct {
	scenario   workload.Scenario
	commands   commands
	conditions *conditions
	emitter    *emitter
	events     *history.Writer

	mu    sync.Mutex
	seen  map[workload.ID]int // only those whose fate depends on it
	began history.Time        // of the latest call of a batch handler
}

func newWorker(scenario workload.Scenario, commands commands, conditions *conditions, emitter *emitter, events *history.Writer) *worker {
	return &worker{scenario: scenario, commands: commands, conditions: conditions, emitter: emitter, events: events, seen: map[workload.ID]int{}}
}

// call runs the message once, in a call of the handler that began at the given time. It marks d as Done if that succeeds.
func (w *worker) call(ctx context.Context, d *input, begin history.Time) error {
	err := w.attempt(ctx, d)
	if err == nil {
		d.Outcome = history.Done
	}
	w.record(callOf(ctx, d, begin, err))
	return err
}

// callOf describes a run that ends now, with that error.
func callOf(ctx context.Context, d *input, begin history.Time, err error) history.Call {
	return history.Call{
		Place: d.Place, ID: d.ID, Process: d.Process, Begin: begin, End: history.Now(),
		Refused: errors.Is(err, errDown), Cancelled: ctx.Err() != nil,
	}
}

func (w *worker) record(calls ...history.Call) {
	if !w.scenario.Flow {
		return
	}
	if err := w.events.Add(history.History{Calls: calls}); err != nil {
		log.Fatalf("cannot record a call: %v", err)
	}
}

func (w *worker) attempt(ctx context.Context, d *input) error {
	if err := w.emitter.emit(ctx, d); err != nil {
		return err
	}
	if err := w.work(ctx, d.Delivery); err != nil {
		return err // not Transient: it is for the middleware to see that this is no reason to park
	}
	// The fate's failures are used up first, so that they never add to those of a condition.
	own := w.fail(d)
	if w.conditions.holds(history.Outage) {
		return errDown
	}
	if w.conditions.throttle(ctx, d.Delivery) {
		return errors.New("retry later")
	}
	return own
}

// fail returns the error that the message's fate has for this run, if any.
func (w *worker) fail(d *input) error {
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
	return nil
}

// work takes the message's time. It fails only if ctx ends.
func (w *worker) work(ctx context.Context, d *history.Delivery) error {
	takes := w.scenario.Work(d.ID)
	if hang := w.commands.hang.Load(); hang != nil && hang.Place == d.Place {
		takes = max(takes, hang.Until.Sub(history.Now()))
	}
	if w.conditions.holds(history.InFlight) {
		takes += 5 * time.Millisecond // so that calls would pile up without the limit
	}
	select {
	case until := <-w.commands.lingers:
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
