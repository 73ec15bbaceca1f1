package dlq

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/pattern"
	"github.com/millrace/millrace/dlq/internal/store"
)

// Cause counts the entries of one group and handler whose last errors differ only in ids, numbers, times and the like.
type Cause struct {
	// ID is for Query.Cause. It is the same in every process, for the same group, handler and pattern.
	// A later release may find better patterns, so do not store it.
	ID string

	// Pattern is the error, with what varies replaced. It is empty for entries that have no error.
	Group, Handler, Pattern string

	// Example is the oldest entry.
	Example ID

	// Count is the number of entries that Query.Cause selects, and Queued those of them that wait for their consumer.
	Count, Queued int

	// Held counts the entries that wait behind those. They have not failed, so they belong to no cause.
	Held int

	// First and Last are the earliest and the latest Entry.FailedAt. They are zero if no entry has one.
	First, Last time.Time
}

// Causes counts the entries that match by their cause, and changes nothing. The largest count comes first.
// It works the patterns out as it reads, so it covers every entry, whoever wrote it. It keeps no payload.
func (q *Queue) Causes(ctx context.Context, query Query) ([]Cause, error) {
	var (
		causes []*Cause
		namer  causeNamer
	)
	byID, ofHead := map[causeID]*Cause{}, map[format.ID]*Cause{}
	s := search{query: query, passOver: func(found *store.Found) bool { return found.Status.Held }, onHeld: func(head format.ID) {
		if cause := ofHead[head]; cause != nil {
			cause.Held++
		}
	}}
	err := q.operate(ctx, "find the causes in", func(v *view) error {
		return v.find(s, func(found *store.Found) bool {
			letter := &found.Letter
			id, pattern := namer.name(letter.Group, letter.Handler, lastError(letter, found.Status))
			cause := byID[id]
			if cause == nil {
				cause = &Cause{ID: id.String(), Group: letter.Group, Handler: letter.Handler, Pattern: string(pattern), Example: ID(found.ID.String())}
				causes, byID[id] = append(causes, cause), cause
			}
			cause.count(found)
			if letter.Holds {
				ofHead[found.ID] = cause
			}
			return true
		})
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(causes, func(a, b *Cause) int { return cmp.Compare(b.Count, a.Count) })
	sorted := make([]Cause, len(causes))
	for i, cause := range causes {
		sorted[i] = *cause
	}
	return sorted, nil
}

// Cause returns the ID and the Pattern of the entry's Cause. Both are empty for a Held entry.
func (e Entry) Cause() (id, pattern string) {
	if e.State == Held {
		return "", ""
	}
	sum, text := new(causeNamer).name(e.Group, e.Handler, e.Error)
	return sum.String(), string(text)
}

func (c *Cause) count(found *store.Found) {
	c.Count++
	if found.Status.Queued {
		c.Queued++
	}
	at := found.Letter.FailedAt
	if c.First = earlier(c.First, at); at.After(c.Last) {
		c.Last = at
	}
}

// earlier returns the earlier of two times, of which a zero one is unknown.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// causeID is short enough to type. Counting and selecting both go by it alone, so they always agree.
type causeID [6]byte

func (id causeID) String() string { return hex.EncodeToString(id[:]) }

func parseCauseID(text string) (id causeID, _ error) {
	raw, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil || len(raw) != len(id) {
		return id, fmt.Errorf("%q is not the ID of a cause, which has %d hex digits", text, 2*len(id))
	}
	return causeID(raw), nil
}

// causeNamer works out entries' causes without allocating. The zero value is ready.
type causeNamer struct{ buffer []byte }

// name returns the ID of an entry's cause, and its pattern, which holds until the next call.
func (n *causeNamer) name(group, handler, failure string) (causeID, []byte) {
	names := append(append(append(append(n.buffer[:0], group...), 0), handler...), 0)
	n.buffer = pattern.Append(names, failure)
	sum := sha256.Sum256(n.buffer)
	return causeID(sum[:]), n.buffer[len(names):]
}
