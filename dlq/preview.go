package dlq

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/store"
)

// Preview returns the entries that match, and changes nothing. A queue that is
// not yet created is empty. It reads no further than it must, and holds only the
// records it returns: so set a Limit on a large queue.
func (q *Queue) Preview(ctx context.Context, query Query) ([]Entry, error) {
	entries := []Entry{}
	err := q.operate(ctx, "preview", func(v *view) error {
		return v.find(search{query: query}, func(found *store.Found) {
			entry := newEntry(found.ID, &found.Letter, found.Status)
			entry.Record = format.Clone(entry.Record)
			entries = append(entries, entry)
		})
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// SummaryRow counts the entries of one group and handler whose errors have the same first line.
type SummaryRow struct {
	Group, Handler, Error string
	Count                 int
	Queued                int       // of Count
	Oldest                time.Time // the earliest FailedAt
}

// Summary counts the entries that match, and changes nothing. The largest count comes first.
func (q *Queue) Summary(ctx context.Context, query Query) ([]SummaryRow, error) {
	rows, index := []SummaryRow{}, map[[3]string]int{}
	err := q.operate(ctx, "summarise", func(v *view) error {
		return v.find(search{query: query}, func(found *store.Found) {
			letter := &found.Letter
			key := [3]string{letter.Group, letter.Handler, firstLine(lastError(letter, found.Status))}
			i, ok := index[key]
			if !ok {
				key[2] = strings.Clone(key[2]) // without the lines after it
				i, index[key] = len(rows), len(rows)
				rows = append(rows, SummaryRow{Group: key[0], Handler: key[1], Error: key[2], Oldest: letter.FailedAt})
			}
			row := &rows[i]
			row.Count++
			if found.Status.Queued {
				row.Queued++
			}
			if letter.FailedAt.Before(row.Oldest) {
				row.Oldest = letter.FailedAt
			}
		})
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(rows, func(a, b SummaryRow) int { return cmp.Compare(b.Count, a.Count) })
	return rows, nil
}
