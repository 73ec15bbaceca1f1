package dlq

import (
	"cmp"
	"context"
	"iter"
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
	for entry, err := range q.Entries(ctx, query) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// Entries is Preview one at a time, for a queue of any size. An error is the last thing it yields.
func (q *Queue) Entries(ctx context.Context, query Query) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if err := q.operate(ctx, "read", func(v *view) error {
			return v.find(search{query: query}, func(found *store.Found) bool {
				entry := newEntry(found.ID, &found.Letter, found.Status)
				entry.Record = format.Clone(entry.Record)
				return yield(entry, nil)
			})
		}); err != nil {
			yield(Entry{}, err)
		}
	}
}

// SummaryRow counts the entries of one group and handler whose errors have the same first line.
// A Held entry counts with its head, if that matches too.
type SummaryRow struct {
	Group, Handler, Error string
	Count                 int
	Queued, Held          int       // of Count
	HeldBy                []ID      // the first few entries that those are held behind
	Oldest                time.Time // the earliest FailedAt; zero if no entry has one
}

const mostHeads = 10

// Summary counts the entries that match, and changes nothing. The largest count comes first.
func (q *Queue) Summary(ctx context.Context, query Query) ([]SummaryRow, error) {
	rows, index := []SummaryRow{}, map[[3]string]int{}
	rowOfHead := map[format.ID]int{}
	err := q.operate(ctx, "summarise", func(v *view) error {
		return v.find(search{query: query}, func(found *store.Found) bool {
			letter := &found.Letter
			key := [3]string{letter.Group, letter.Handler, firstLine(lastError(letter, found.Status))}
			i, ok := rowOfHead[found.Status.HeldBy]
			ok = ok && found.Status.Held
			if !ok {
				i, ok = index[key]
			}
			if !ok {
				key[2] = strings.Clone(key[2]) // The copy does not keep the error's later lines in memory.
				i, index[key] = len(rows), len(rows)
				rows = append(rows, SummaryRow{Group: key[0], Handler: key[1], Error: key[2], Oldest: letter.FailedAt})
			}
			row := &rows[i]
			row.Count++
			if found.Status.Queued {
				row.Queued++
			}
			if head := ID(found.Status.HeldBy.String()); found.Status.Held {
				row.Held++
				if len(row.HeldBy) < mostHeads && !slices.Contains(row.HeldBy, head) {
					row.HeldBy = append(row.HeldBy, head)
				}
			} else if letter.Holds {
				rowOfHead[found.ID] = i
			}
			row.Oldest = earlier(row.Oldest, letter.FailedAt)
			return true
		})
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(rows, func(a, b SummaryRow) int { return cmp.Compare(b.Count, a.Count) })
	return rows, nil
}
