package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// takeHold is how long a message that was let through may take to reach its handler.
const takeHold = 500 * time.Millisecond

// trial is a condition as one subscription went through it. A handler that starts again has a new gate, and so a new trial.
type trial struct {
	history.Condition
	handler int
	calls   []*history.Call // those in its scope that ran at some time during it, by Begin
}

// indexTrials leaves out the subscriptions that made no call.
func (c *checker) indexTrials() {
	byProcess := map[history.Process][]*history.Call{}
	for i := range c.Calls {
		call := &c.Calls[i]
		byProcess[call.Process] = append(byProcess[call.Process], call)
	}
	for _, calls := range byProcess {
		slices.SortStableFunc(calls, func(a, b *history.Call) int { return cmp.Compare(a.Begin, b.Begin) })
	}
	type gate struct{ handler, restarts int }
	for _, condition := range c.Conditions {
		trials := map[gate]*trial{}
		for _, call := range byProcess[condition.Process] {
			if call.End <= condition.Since || call.Begin >= condition.Until || !condition.Scope.Covers(call.Partition) {
				continue
			}
			g := gate{handler: c.handlerOf(call.Partition)}
			for _, r := range c.Restarts {
				if r.Process == call.Process && r.Handler == g.handler && r.Stopped <= call.Begin {
					g.restarts++
				}
			}
			if condition.Kind == history.PauseFor && c.restartedIn(condition, g.handler, call.Begin) {
				continue // PauseFor was for the subscription that has ended
			}
			if trials[g] == nil {
				trials[g] = &trial{Condition: condition, handler: g.handler}
				c.trials = append(c.trials, trials[g])
			}
			trials[g].calls = append(trials[g].calls, call)
		}
	}
}

func (c *checker) restartedIn(condition history.Condition, handler int, by history.Time) bool {
	return slices.ContainsFunc(c.Restarts, func(r history.Restart) bool {
		return r.Process == condition.Process && r.Handler == handler && condition.Since <= r.Stopped && r.Stopped <= by
	})
}

func (c *checker) handlerOf(partition int32) int {
	return c.Scenario.HandlerOf(workload.TopicOf(partition))
}

// heldFrom returns when all that was let through before the given time has begun. A freeze puts that off.
func (c *checker) heldFrom(p history.Process, at history.Time) history.Time {
	held := at.Add(takeHold)
	for _, f := range c.upsets {
		if f.Kind == history.Freeze && f.Process == p && f.Begin <= held && at <= f.End {
			held = f.End.Add(takeHold)
		}
	}
	return held
}

// width is the most messages of the trial that can have been let through at one time.
func (c *checker) width(t *trial) int {
	if c.Scenario.BatchesByKey() {
		return workload.KeyCalls * workload.KeyBatchSize
	}
	if c.Scenario.Model != millrace.PartitionConcurrent {
		return c.limit()
	}
	partitions := map[int32]bool{}
	for _, call := range t.calls {
		partitions[call.Partition] = true
	}
	return len(partitions)
}

// oncePerBatch keeps only the first message of each call of a batch handler.
func (c *checker) oncePerBatch(calls []*history.Call) []*history.Call {
	if !c.Scenario.BatchHandler {
		return calls
	}
	return slices.CompactFunc(slices.Clone(calls), func(a, b *history.Call) bool { return a.Begin == b.Begin })
}

// begunAfter returns the calls that began after the given time.
func (t *trial) begunAfter(at history.Time) []*history.Call {
	if i := slices.IndexFunc(t.calls, func(call *history.Call) bool { return call.Begin > at }); i >= 0 {
		return t.calls[i:]
	}
	return nil
}

func describeCall(call *history.Call) string {
	return fmt.Sprintf("the call for %v at %v", call.Place, call.Begin)
}
