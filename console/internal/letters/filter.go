package letters

import (
	"cmp"
	"context"
	"strings"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/input"
)

// filter chooses entries. Its fields are as they were typed, and an empty one chooses all.
type filter struct {
	Cause, State, HeldBy, Group, Handler, Source string
	search
}

// search is the part of a filter that an index cannot answer, so that the queue must be read for it.
type search struct{ Contains, Error, Key, Header, Since, Until string }

// fields returns the filter's fields by their names in an address.
func (f *filter) fields() []field {
	return []field{
		{"cause", &f.Cause}, {"state", &f.State}, {"behind", &f.HeldBy}, {"group", &f.Group}, {"handler", &f.Handler}, {"source", &f.Source},
		{"contains", &f.Contains}, {"error", &f.Error}, {"key", &f.Key}, {"header", &f.Header}, {"since", &f.Since}, {"until", &f.Until},
	}
}

type field struct {
	name  string
	value *string
}

// readFilter refuses a search in records to a user who may not see them, since its answers would tell what they hold.
func readFilter(r *web.Request) (f filter, err error) {
	for _, field := range f.fields() {
		*field.value = strings.TrimSpace(r.Param(field.name))
	}
	f.Cause, f.State = strings.ToLower(f.Cause), strings.ToLower(f.State)
	if f.quotesRecords() {
		if err := r.NeedPayloads(); err != nil {
			return f, err
		}
	}
	if _, err = f.query(); err == nil && f.State != "" {
		err = new(dlq.State).UnmarshalText([]byte(f.State))
	}
	if err != nil {
		return f, web.Invalid("%v.", err)
	}
	return f, nil
}

// pairs returns the queue and the filter as names and values, for web.URL.
func (f filter) pairs(q *queue, more ...string) []string {
	pairs := []string{"queue", q.name}
	for _, field := range f.fields() {
		pairs = append(pairs, field.name, *field.value)
	}
	return append(pairs, more...)
}

// quotesRecords reports whether the search has text of a key, a header or a value.
func (s search) quotesRecords() bool { return s.Contains+s.Key+s.Header != "" }

func (s search) query() (q dlq.Query, err error) {
	q = dlq.Query{Contains: s.Contains, ErrorContains: s.Error}
	if s.Key != "" {
		q.Key = []byte(s.Key)
	}
	q.Header, q.HeaderContains, _ = strings.Cut(s.Header, "=")
	if q.Since, err = input.Time("Since", s.Since); err == nil {
		q.Until, err = input.Time("Until", s.Until)
	}
	return q, err
}

func (s search) run(ctx context.Context, q *dlq.Queue) (map[dlq.ID]bool, error) {
	query, err := s.query()
	if err != nil {
		return nil, err
	}
	found := map[dlq.ID]bool{}
	for e, err := range q.Entries(ctx, query) {
		if err != nil {
			return nil, err
		}
		found[e.ID] = true
	}
	return found, nil
}

// admits applies all of the filter but its search.
func (f *filter) admits(cause string, state dlq.State, heldBy dlq.ID, from origin) bool {
	is := func(wanted, value string) bool { return wanted == "" || wanted == value }
	return is(f.Cause, cause) && is(f.State, state.String()) && is(f.HeldBy, string(heldBy)) &&
		is(f.Group, from.Group) && is(f.Handler, from.Handler) && is(f.Source, from.Topic)
}

// selection is the rows that a filter chooses. Without an index, its Source says why there is none.
type selection struct {
	*index
	web.Source
	chosen []*row
}

func (q *queue) choose(ctx context.Context, f filter) selection {
	var found map[dlq.ID]bool
	var searched web.Source
	if f.search != (search{}) {
		q.index.Peek(struct{}{}) // The two readings then run side by side.
		reading := q.searches.Get(ctx, f.search)
		if found, searched = reading.Value, reading.Source; !reading.Ready() {
			return selection{Source: searched}
		}
	}
	reading := q.index.Get(ctx, struct{}{})
	s := selection{index: reading.Value, Source: reading.Source}
	if !reading.Ready() {
		return s
	}
	if s.Err, s.Outdated = cmp.Or(s.Err, searched.Err), s.Outdated || searched.Outdated; found != nil && searched.At.Before(s.At) {
		s.At = searched.At
	}
	if f == (filter{}) {
		s.chosen = s.rows
		return s
	}
	for _, r := range s.rows {
		cause := ""
		if r.Cause != nil {
			cause = r.Cause.ID
		}
		if (found == nil || found[r.ID]) && f.admits(cause, r.State, r.HeldBy, r.Origin()) {
			s.chosen = append(s.chosen, r)
		}
	}
	return s
}
