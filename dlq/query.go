package dlq

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/check"
)

// Query selects unresolved entries, oldest first. An entry must meet every field
// that is set. Query{Limit: 1} is the next one.
type Query struct {
	// IDs may come in any order. One that the topic does not hold is an error, and
	// then nothing is done. One that is already resolved matches nothing.
	IDs []ID

	// Group, Topic and Handler must be equal; Topic is the source topic. ErrorContains minds case.
	Group, Topic, Handler, ErrorContains string

	// Key is the record key. Nil matches any.
	Key []byte

	// Cause is a Cause.ID. It selects the entries that Causes counts, and so no Held one.
	Cause string

	// Contains is text in the key, the value or a header's value. It minds case. A key or a value that
	// Config.Codec knows is searched as its compact JSON; if that fails, as raw bytes, and an error is logged.
	Contains string

	// Header is the name of a header that the record must have, and HeaderContains text in that header's value, or without Header in any.
	Header, HeaderContains string

	// Since and Until bound Entry.FailedAt: at or after the one, and before the other. An entry without
	// a FailedAt matches only if its record's timestamp proves that it does; for the others an error is logged.
	Since, Until time.Time

	// After continues after an entry, also one that has been resolved since.
	// Unlike Skip, it misses nothing when entries are resolved between pages.
	After ID

	// Skip leaves out the first matches. Limit is the most to take; zero means no limit.
	Skip, Limit int

	// All confirms that every match is meant. Ignore and Process refuse a Query with none of IDs, Limit and All.
	All bool
}

var errUnbounded = errors.New("the Query would take every match; set IDs, Limit or All")

func (q Query) bounded() bool { return len(q.IDs) > 0 || q.Limit != 0 || q.All }

func (id ID) parse() (format.ID, error) {
	parsed, ok := format.ParseID(strings.TrimSpace(string(id)))
	if !ok {
		return parsed, fmt.Errorf("%q is not an ID, which is <partition>-<offset>, such as 0-42", id)
	}
	return parsed, nil
}

// selector applies the fields of a Query that go by an entry's place in a scan.
type selector struct {
	query Query
	named map[format.ID]bool // true once seen
	left  int                // named, and not yet seen
	after *format.ID         // nil once it is passed
	skip  int
	taken int
}

func newSelector(q Query) (*selector, error) {
	if err := cmp.Or(check.NotNegative("Query.Skip", q.Skip), check.NotNegative("Query.Limit", q.Limit)); err != nil {
		return nil, err
	}
	s := &selector{query: q, skip: q.Skip, named: map[format.ID]bool{}}
	for _, id := range q.IDs {
		parsed, err := id.parse()
		if err != nil {
			return nil, err
		}
		s.named[parsed] = false
	}
	s.left = len(s.named)
	if q.After != "" {
		after, err := q.After.parse()
		if err != nil {
			return nil, err
		}
		s.after = &after
	}
	return s, nil
}

// wants must see every record, in order. It reports whether the record is an entry that IDs and After allow.
func (s *selector) wants(found *store.Found) (bool, error) {
	_, named := s.named[found.ID]
	if named {
		s.named[found.ID] = true
		s.left--
	}
	if after := s.after; after != nil {
		if found.ID.Partition == after.Partition && found.ID.Offset >= after.Offset {
			s.after = nil
		}
		if s.after != nil || found.ID == *after {
			return false, nil
		}
	}
	switch {
	case found.Status.Resolved:
		return false, nil
	case found.Entry != found.ID && named:
		return false, fmt.Errorf("%s is a copy within entry %s; use that ID", found.ID, found.Entry)
	}
	return found.Entry == found.ID && (named || len(s.named) == 0), nil
}

// take applies Skip and Limit to an entry that it wants.
func (s *selector) take() bool {
	switch {
	case s.skip > 0:
		s.skip--
		return false
	case s.full():
		return false
	}
	s.taken++
	return true
}

func (s *selector) full() bool { return s.query.Limit > 0 && s.taken == s.query.Limit }

// done reports whether no later record matters.
func (s *selector) done() bool { return s.left == 0 && (len(s.named) > 0 || s.full()) }

// unknown names the first few IDs that the scan did not find.
func (s *selector) unknown() error {
	const most = 10
	var ids []string
	for _, id := range s.query.IDs {
		if parsed, _ := id.parse(); !s.named[parsed] && len(ids) < most {
			s.named[parsed] = true
			ids = append(ids, strings.TrimSpace(string(id)))
		}
	}
	switch {
	case len(ids) == 0:
		return nil
	case s.left > most:
		ids = append(ids, fmt.Sprintf("and %d more", s.left-most))
	}
	return unknownIDs(ids)
}

func unknownIDs(ids []string) error {
	return fmt.Errorf("%w %s: no such entry was parked, or it has been pruned", ErrUnknownID, strings.Join(ids, ", "))
}
