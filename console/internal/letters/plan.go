package letters

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
)

// sampleSize is how many entries a proposal or an outcome lists.
const sampleSize = 10

// plan is the entries that an action will touch, and what is said about them.
type plan struct {
	actions.Proposal
	queue *queue
	rows  []*row
	limit int // is the most rows to take; zero means all
}

// newPlan takes the entry that the address names, or else the ticked ones, or else all that the address's filter chooses.
func newPlan(r *web.Request, q *queue) (*plan, error) {
	f, err := readFilter(r)
	if err != nil {
		return nil, err
	}
	p := &plan{queue: q, Proposal: actions.Proposal{Back: web.Link{Text: q.name, URL: web.URL("entries", f.pairs(q)...)}}}
	if p.limit, err = wholeNumber(r, "limit", "The number of entries"); err != nil {
		return nil, err
	}
	named := r.PostForm["id"]
	if id := r.Param("id"); id != "" {
		named, p.Back = []string{id}, web.Link{Text: "entry " + id, URL: q.url("entry", "id", id)}
	}
	if f.quotesRecords() {
		p.PlainBackURL = q.url("entries")
	}
	if len(named) > 0 {
		f = filter{}
	}
	s := q.choose(r.Context(), f)
	if s.index == nil {
		return nil, cmp.Or[error](s.Err, web.Busy("The queue is still being read, so nothing was done. Go back, and try again in a moment."))
	}
	p.rows, p.Warnings = slices.Clone(s.chosen), s.doubts(f)
	if len(named) > 0 {
		wanted := map[dlq.ID]bool{}
		for _, id := range named {
			wanted[dlq.ID(id)] = true
		}
		p.rows = slices.DeleteFunc(p.rows, func(r *row) bool { return !wanted[r.ID] })
		p.leftOut(len(wanted)-len(p.rows), "resolved since the page was shown")
	}
	return p, nil
}

// passOver leaves out the rows that are what why says, such as "already queued".
func (p *plan) passOver(why string, unfit func(*row) bool) {
	all := len(p.rows)
	p.rows = slices.DeleteFunc(p.rows, unfit)
	p.leftOut(all-len(p.rows), why)
}

func (p *plan) passOverHeld() {
	p.passOver("held behind an earlier one of the same key, and will follow that by itself", func(r *row) bool { return r.State == dlq.Held })
}

// count returns how many of the rows are in a state.
func (p *plan) count(state dlq.State) (n int) {
	for _, r := range p.rows {
		if r.State == state {
			n++
		}
	}
	return n
}

func (p *plan) leftOut(n int, why string) {
	if n > 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("Left out: %s, %s.", entries(n), why))
	}
}

// settle applies the limit, and lists the entries. It returns what to call them, such as "12 entries of orders.dlq".
func (p *plan) settle() (subject string, _ error) {
	if len(p.rows) == 0 {
		return "", web.Stale(strings.Join(append([]string{"No entry is left to act on."}, p.Warnings...), "\n"))
	}
	if p.limit > 0 {
		p.rows = slices.Clone(p.rows[:min(len(p.rows), p.limit)])
	}
	p.Table = web.Table{Caption: "Entries", Headings: []string{"ID", "State", "Source", "Error"}, More: max(0, len(p.rows)-sampleSize)}
	held, causes := 0, map[*cause]bool{}
	for i, r := range p.rows {
		if held += r.Holds; r.Cause != nil {
			causes[r.Cause] = true
		}
		if i < sampleSize {
			p.Table.Rows = append(p.Table.Rows, []web.Link{p.queue.link(r.ID), {Text: r.State.String()}, {Text: r.Origin().Topic}, {Text: r.Headline()}})
		}
	}
	if len(causes) > 1 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("These entries have %s different causes.", web.Number(len(causes))))
	}
	if held > 0 {
		p.Facts = append(p.Facts, fmt.Sprintf("Held behind them: %s. Whatever is still held runs by itself once the entry before it is resolved.", entries(held)))
	}
	if len(p.rows) == 1 {
		return "entry " + string(p.rows[0].ID) + " of " + p.queue.name, nil
	}
	p.Facts = append(p.Facts, "It touches only the entries that are counted here, and none that somebody else changes first.")
	return entries(len(p.rows)) + " of " + p.queue.name, nil
}

func (q *queue) link(id dlq.ID) web.Link {
	return web.Link{Text: string(id), URL: q.url("entry", "id", string(id))}
}

func entries(n int) string { return web.Count(n, "entry", "entries") }

// wholeNumber reads a field that may be empty, which is zero. A typed zero is refused, since it would mean no limit.
func wholeNumber(r *web.Request, field, name string) (int, error) {
	if r.Field(field) == "" {
		return 0, nil
	}
	n, err := strconv.Atoi(r.Field(field))
	if err != nil || n < 1 {
		return 0, web.Invalid("%s must be a whole number from 1 up, or be left empty.", name)
	}
	return n, nil
}

// pace reads how fast entries are to run, and says it.
func (p *plan) pace(r *web.Request) (o dlq.ProcessOptions, err error) {
	if text := r.Field("rate"); text != "" {
		if o.Rate, err = strconv.ParseFloat(text, 64); err != nil || !(o.Rate > 0) || math.IsInf(o.Rate, 0) {
			return o, web.Invalid("The rate must be a number above 0, or be left empty.")
		}
		p.Facts = append(p.Facts, fmt.Sprintf("At most %v run each second.", o.Rate))
	}
	return o, nil
}
