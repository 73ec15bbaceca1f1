package letters

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
	"unique"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/show"
)

const (
	// A row keeps these many bytes of an error, a key and a value.
	errorBytes, keyBytes, valueBytes = 160, 48, 96
	// growingWithin is how recent a failure must be for its cause to count as growing.
	growingWithin = 15 * time.Minute
)

// index is a queue's unresolved entries at one time, without their payloads. Nothing changes it once it is read.
type index struct {
	rows   []*row   // are oldest first
	causes []*cause // are commonest first
	byID   map[dlq.ID]*row

	Count, Queued, Held int
	Oldest              time.Time
	untimed, undecoded  int // count the entries without a time of failure, and those that the codec could not read
}

// row is what lists show of an entry.
type row struct {
	ID, HeldBy         dlq.ID
	State              dlq.State
	Replayable, Edited bool
	Attempts, Replays  int
	Holds              int    // counts the entries that are held behind it
	Cause              *cause // is nil for a held entry
	FailedAt, DueAt    time.Time

	// Error, Key and Value are cut short. The error of a replay is whole, since the entry's record does not have it.
	Error, Key, Value string

	origin unique.Handle[origin]
	offset int64 // is the record's in its source topic
}

type origin struct{ Group, Handler, Topic string }

// Origin says where the entry came from.
func (r *row) Origin() origin { return r.origin.Value() }

// isStill reports whether nothing has happened to an entry since the row was read, and it is not another with the same ID.
func (r *row) isStill(e dlq.Entry) bool {
	return e.State == r.State && e.Replays == r.Replays && e.FailedAt.Equal(r.FailedAt) && e.Record.Offset == r.offset
}

type cause struct {
	dlq.Cause
	Recent int // counts the entries that have failed within growingWithin
}

func readIndex(ctx context.Context, q *dlq.Queue, codec dlq.Codec) (*index, error) {
	x, causes := &index{byID: map[dlq.ID]*row{}}, map[string]*cause{}
	recent := time.Now().Add(-growingWithin)
	for e, err := range q.Entries(ctx, dlq.Query{}) {
		if err != nil {
			return nil, err
		}
		r := x.add(show.Decode(ctx, codec, e))
		if id, pattern := e.Cause(); id != "" {
			if causes[id] == nil {
				causes[id] = &cause{Cause: dlq.Cause{ID: id, Group: e.Group, Handler: e.Handler, Pattern: pattern, Example: e.ID}}
				x.causes = append(x.causes, causes[id])
			}
			r.Cause = causes[id]
			r.Cause.add(r, recent)
		}
	}
	slices.SortStableFunc(x.causes, func(a, b *cause) int { return cmp.Compare(b.Count, a.Count) })
	return x, nil
}

func (x *index) add(e show.Entry) *row {
	r := &row{
		ID: e.ID, HeldBy: e.HeldBy, State: e.State, Replayable: e.Replayable, Edited: e.Edited, Attempts: e.Attempts, Replays: e.Replays,
		FailedAt: e.FailedAt, DueAt: e.DueAt, Error: e.Error, Key: beginning(e.Key(), keyBytes), Value: beginning(e.Value(), valueBytes),
		origin: unique.Make(origin{e.Group, e.Handler, e.Record.Topic}), offset: e.Record.Offset,
	}
	if e.Replays == 0 {
		r.Error = beginning(e.Error, errorBytes)
	}
	x.rows, x.byID[r.ID] = append(x.rows, r), r
	x.Count++
	if e.State == dlq.Queued {
		x.Queued++
	}
	if e.State == dlq.Held {
		x.Held++
	}
	if head := x.byID[e.HeldBy]; head != nil {
		head.Holds++
		if head.Cause != nil {
			head.Cause.Held++
		}
	}
	if e.FailedAt.IsZero() {
		x.untimed++
	} else if x.Oldest.IsZero() || e.FailedAt.Before(x.Oldest) {
		x.Oldest = e.FailedAt
	}
	if e.Failure != nil {
		x.undecoded++
	}
	return r
}

func (c *cause) add(r *row, recent time.Time) {
	c.Count++
	if r.State == dlq.Queued {
		c.Queued++
	}
	if r.FailedAt.After(recent) {
		c.Recent++
	}
	if r.FailedAt.After(c.Last) {
		c.Last = r.FailedAt
	}
	if !r.FailedAt.IsZero() && (c.First.IsZero() || r.FailedAt.Before(c.First)) {
		c.First = r.FailedAt
	}
}

// beginning returns a copy of at most limit bytes, which ends in "…" if there were more.
func beginning[T string | []byte](text T, limit int) string {
	if len(text) <= limit {
		return strings.Clone(string(text))
	}
	for back := 0; back < utf8.UTFMax-1 && !utf8.RuneStart(text[limit]); back++ {
		limit--
	}
	return string(text[:limit]) + "…"
}

// Headline returns the first line of the error, without Java's packages.
func (r *row) Headline() string { return headline(r.Error) }

func headline(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return show.WithoutPackages(beginning(strings.TrimSuffix(line, "\r"), errorBytes))
}
