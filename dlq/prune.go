package dlq

import (
	"context"
	"maps"
	"slices"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
)

// Prune deletes the resolved records, and then their state. Kafka deletes only from
// a partition's start, so those behind an unresolved entry stay. Matched and Resolved
// both count the deleted records. It is safe beside consumers and other operators.
func (q *Queue) Prune(ctx context.Context) (result Result, err error) {
	err = q.operate(ctx, "prune", func(v *view) error {
		stored := map[format.Key]bool{}
		v.OnKey = func(key format.Key, deleted bool) {
			if stored[key] = true; deleted {
				delete(stored, key)
			}
		}
		if err := v.open(); err != nil {
			return err
		}
		before, n, err := v.resolvedPrefixes()
		if err == nil {
			// Also shows that the keys which name another topic name an earlier one.
			err = v.Confirm()
		}
		if err != nil {
			return err
		}
		if result.Matched = n; n > 0 {
			if err := v.DeleteBefore(before); err != nil {
				return err
			}
		}
		result.Resolved = n
		return v.forgetPruned(slices.Collect(maps.Keys(stored)))
	})
	return result, err
}

// Prunable returns how many records Prune would delete now, and changes nothing.
func (q *Queue) Prunable(ctx context.Context) (n int, err error) {
	err = q.operate(ctx, "read", func(v *view) error {
		if err = v.open(); err == nil {
			_, n, err = v.resolvedPrefixes()
		}
		return err
	})
	return n, err
}

// resolvedPrefixes returns where each partition's leading resolved records end, and how many they are.
func (v *view) resolvedPrefixes() (before map[int32]int64, n int, err error) {
	before = map[int32]int64{}
	for partition, end := range v.ends {
		for found, err := range v.Scan(map[int32]int64{partition: end}) {
			if err != nil {
				return nil, 0, err
			}
			if !found.Status.Resolved {
				break
			}
			before[partition] = found.ID.Offset + 1
			n++
		}
	}
	return before, n, nil
}

// forgetPruned goes by the starts that the broker tells, so it also finishes a Prune that was cut short.
func (v *view) forgetPruned(keys []format.Key) error {
	if len(v.ends) == 0 {
		return nil // a broker that is behind may only say that the topic is missing
	}
	if err := v.ReadStarts(); err != nil {
		return err
	}
	if err := v.Confirm(); err != nil {
		return err
	}
	v.With(func(l *ledger.Ledger) {
		keys = slices.DeleteFunc(keys, func(key format.Key) bool { return key.Topic == l.Topic() && !l.Pruned(key.ID) })
	})
	for chunk := range slices.Chunk(keys, stateChunk) {
		if err := v.writer.Forget(v.ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}
