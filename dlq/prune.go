package dlq

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/history"
	"github.com/millrace/millrace/dlq/internal/ledger"
)

// historyLasts is how long the history of pruned entries is kept.
const historyLasts = 90 * 24 * time.Hour

// Prune deletes the resolved records, and then their state. Kafka deletes only from
// a partition's start, so those behind an unresolved entry stay. Matched and Resolved
// both count the deleted records. It is safe beside consumers and other operators.
// The History of pruned entries stays until it is 90 days old.
func (q *Queue) Prune(ctx context.Context) (result Result, err error) {
	err = q.operate(ctx, "prune", func(v *view) error {
		stored := map[format.Key]bool{}
		v.OnKey = func(key format.Key, deleted bool) {
			stored[key] = true
			if deleted {
				delete(stored, key)
			}
		}
		var log history.Log
		v.OnFact = log.Learn
		old := map[format.ActionKey][]format.Target{}
		v.OnAction = func(a format.Action) {
			if delete(old, a.ActionKey); len(a.Targets) > 0 && time.Since(a.At) > historyLasts {
				old[a.ActionKey] = a.Targets
			}
			if a.Topic == v.QueueID() {
				log.Act(a)
			}
		}
		if err := v.open(); err != nil {
			return err
		}
		before, plan, err := v.resolvedPrefixes()
		if err == nil {
			// Confirm also proves that a key which names another topic is of a deleted topic, and so may be forgotten.
			err = v.Confirm()
		}
		if err != nil {
			return err
		}
		v.With(func(l *ledger.Ledger) { log.Calls(l) })
		result.Matched = plan.Records
		if plan.Records > 0 {
			if err := v.DeleteBefore(before); err != nil {
				return err
			}
		}
		result.Resolved = plan.Records
		return v.forgetPruned(stored, old, &log)
	})
	return result, err
}

// PrunePlan is what Prune would do.
type PrunePlan struct {
	Records int  // to delete
	Foreign int  // of Records, those with no dead-letter headers. If all are, the topic may be no dead-letter queue
	KeptBy  []ID // each partition's first unresolved record
}

// PlanPrune returns what Prune would delete, and changes nothing.
func (q *Queue) PlanPrune(ctx context.Context) (plan PrunePlan, err error) {
	err = q.operate(ctx, "read", func(v *view) error {
		if err = v.open(); err == nil {
			_, plan, err = v.resolvedPrefixes()
		}
		return err
	})
	return plan, err
}

// resolvedPrefixes returns where each partition's leading resolved records end.
func (v *view) resolvedPrefixes() (before map[int32]int64, plan PrunePlan, err error) {
	before = map[int32]int64{}
	for _, partition := range slices.Sorted(maps.Keys(v.ends)) {
		for found, err := range v.Scan(map[int32]int64{partition: v.ends[partition]}) {
			if err != nil {
				return nil, PrunePlan{}, err
			}
			if !found.Status.Resolved {
				plan.KeptBy = append(plan.KeptBy, ID(found.ID.String()))
				break
			}
			before[partition] = found.ID.Offset + 1
			plan.Records++
			if !format.Recognised(found.Stored) {
				plan.Foreign++
			}
		}
	}
	return before, plan, nil
}

// forgetPruned deletes those of the facts and actions that are only about pruned entries. It asks the broker where the partitions start,
// so it also finishes a Prune that was cut short.
func (v *view) forgetPruned(facts map[format.Key]bool, actions map[format.ActionKey][]format.Target, log *history.Log) error {
	if len(v.ends) == 0 {
		return nil // The topic may only seem to be missing, to a broker that is behind.
	}
	if err := v.ReadStarts(); err != nil {
		return err
	}
	if err := v.Confirm(); err != nil {
		return err
	}
	var (
		keys     []string
		outcomes []format.Action
	)
	v.With(func(l *ledger.Ledger) {
		for key := range facts {
			if key.Topic != l.Topic() || l.Pruned(key.ID) {
				keys = append(keys, key.String())
			}
		}
		for key, targets := range actions {
			if key.Topic != l.Topic() || !slices.ContainsFunc(targets, func(t format.Target) bool { return !l.Pruned(t.ID) }) {
				keys = append(keys, key.String())
				log.Act(format.Action{ActionKey: key})
			}
		}
		outcomes = log.Keep(l.Pruned, rand.Text()[:8])
	})
	if err := v.queue.writer.Record(v.ctx, outcomes); err != nil {
		return err
	}
	for chunk := range slices.Chunk(keys, stateChunk) {
		if err := v.queue.writer.Forget(v.ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}
