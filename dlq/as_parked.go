package dlq

import (
	"context"

	"github.com/millrace/millrace/dlq/internal/ledger"
)

// AsParked returns an entry as it was when it was parked, and changes nothing. It reads only that record, so it is
// quick in a queue of any size, and works until the entry is pruned. It knows nothing of what has happened since:
// the entry is Pending, with its first Error and no Replays, even if it is resolved. Preview has the present state.
func (q *Queue) AsParked(ctx context.Context, id ID) (entry Entry, err error) {
	err = q.operate(ctx, "read", func(v *view) error {
		place, err := id.parse()
		if err != nil {
			return err
		}
		letter, err := v.One(place)
		if letter != nil && err == nil {
			entry = newEntry(place, letter, ledger.Status{})
		} else if err == nil {
			err = unknownIDs([]string{place.String()})
		}
		return err
	})
	return entry, err
}
