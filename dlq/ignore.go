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
func (q *Queue) Ignore(ctx context.Context, query Query) (result Result, err error) {
	err = q.operate(ctx, "ignore entries of", func(v *view) error {
		if !query.bounded() {
			return errUnbounded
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
				n, err := v.resolve(v.ctx, "ignored", chunk...)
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
