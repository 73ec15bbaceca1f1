package dlq

import (
	"context"
	"slices"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/store"
)

// stateChunk is how many facts are sent together.
const stateChunk = 2000

// Ignore resolves the entries that match without running them, for good. Their records
// stay in the topic until Prune. A Queued entry's replay is called off unless it has
// begun. Beside an error, the Result counts what the broker has confirmed.
func (q *Queue) Ignore(ctx context.Context, query Query) (Result, error) {
	return q.IgnoreWith(ctx, query, IgnoreOptions{})
}

// IgnoreOptions is what IgnoreWith takes beside its Query.
type IgnoreOptions struct {
	// By and Reason go into the History. An empty By stands for the process's user and host. They may have 200 and 500 bytes.
	By, Reason string
}

// IgnoreWith is Ignore, with options.
func (q *Queue) IgnoreWith(ctx context.Context, query Query, o IgnoreOptions) (result Result, err error) {
	err = q.operate(ctx, "ignore entries of", func(v *view) error {
		if !query.bounded() {
			return errUnbounded
		}
		if err := v.sign(o.By, o.Reason); err != nil {
			return err
		}
		var held, others []format.ID
		if err := v.find(search{query: query, whole: true}, func(found *store.Found) bool {
			if found.Status.Held {
				held = append(held, found.ID)
			} else {
				others = append(others, found.ID)
			}
			return true
		}); err != nil {
			return err
		}
		result.Matched = len(held) + len(others)
		// Held entries go first, since a consumer runs them as soon as their head is resolved.
		for _, ids := range [][]format.ID{held, others} {
			for chunk := range slices.Chunk(ids, stateChunk) {
				n, err := v.ignore(chunk)
				result.Resolved += n
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
	return result, err
}

// ignore returns how many of the entries it has resolved.
func (v *view) ignore(ids []format.ID) (int, error) {
	targets := make([]format.Target, len(ids))
	for i, id := range ids {
		targets[i].ID = id
	}
	if err := v.record(format.Ignored, targets); err != nil {
		return 0, err
	}
	return v.resolve(v.ctx, format.Ignored, ids...)
}
