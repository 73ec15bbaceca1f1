package member

import (
	"cmp"
	"context"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// beginCall returns the time, and never the same one twice, because the checker tells calls apart by their beginnings.
func (w *worker) beginCall() history.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.began = max(history.Now(), w.began+1)
	return w.began
}

// callBatch is one call of the batch handler. It marks the deliveries that succeed as Done.
func (w *worker) callBatch(ctx context.Context, batch []*input) error {
	begin := w.beginCall()
	if w.scenario.BatchesByKey() || w.scenario.Emission == workload.ByBatch {
		return w.callAsOne(ctx, batch, begin)
	}
	failed := millrace.BatchError{}
	for i, d := range batch {
		failed[i] = w.call(ctx, d, begin)
	}
	return failed
}

// callAsOne acts like a transaction: if a message spoils the call, none of it has succeeded.
func (w *worker) callAsOne(ctx context.Context, batch []*input, begin history.Time) error {
	failed, skipped := w.attemptByKey(ctx, batch)
	var whole error
	for i, d := range batch {
		if whole == nil && w.scenario.Spoils(d.ID) {
			whole = failed[i]
		}
	}
	shared := w.sharedFailure(batch, failed, skipped)

	calls := make([]history.Call, len(batch))
	for i, d := range batch {
		err := cmp.Or(whole, failed[i], shared)
		calls[i], d.LastCall = callOf(ctx, d, begin, err), begin
		switch {
		case d.Outcome == history.Done:
			d.Reruns++
		case err != nil:
			d.Outcome = history.Failed
		case skipped[i]:
			d.Outcome = history.Skipped
		default:
			d.Outcome = history.Done
		}
	}
	w.record(calls...)
	if whole != nil {
		return whole
	}
	return failed
}

// sharedFailure returns the first failure of a call that has published with the batch's context, or nil.
// The handler's error names only the failed messages, and it is for Millrace to fail the others too.
func (w *worker) sharedFailure(batch []*input, failed millrace.BatchError, skipped map[int]bool) error {
	if w.scenario.Emission != workload.ByBatch || w.scenario.Control {
		return nil
	}
	var first error
	published := false
	for i, d := range batch {
		first = cmp.Or(first, failed[i])
		published = published || !skipped[i] && w.scenario.Outputs(d.ID) > 0
	}
	if !published {
		return nil
	}
	return first
}

// attemptByKey runs the messages in order. Under KeyConcurrent it skips those behind a failed one of their key.
func (w *worker) attemptByKey(ctx context.Context, batch []*input) (failed millrace.BatchError, skipped map[int]bool) {
	failed, skipped = millrace.BatchError{}, map[int]bool{}
	blocked := map[string]bool{}
	for i, d := range batch {
		key := string(w.scenario.Key(d.ID))
		if blocked[key] {
			skipped[i] = true
			_ = w.fail(d) // A passing failure is used up, or it could come first in the call's last attempt.
			continue
		}
		if err := w.attempt(ctx, d); err != nil {
			failed[i], blocked[key] = err, w.scenario.Model == millrace.KeyConcurrent
		}
	}
	return failed, skipped
}
