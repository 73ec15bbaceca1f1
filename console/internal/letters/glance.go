package letters

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/console/internal/cache"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/internal/show"
)

// mostGrowing causes of each queue are findings.
const mostGrowing = 3

type queueGlance struct {
	Name string
	cache.Reading[*index]
	Kinds    int
	Timeline *timeline
}

// look reads the queues side by side.
func (s *Section) look(r *web.Request) (all []queueGlance, loading bool) {
	all = make([]queueGlance, len(s.queues))
	var looking sync.WaitGroup
	for i, q := range s.queues {
		looking.Go(func() {
			g := queueGlance{Name: q.name, Reading: q.index.Get(r.Context(), struct{}{}), Timeline: periodFor("24h", time.Time{}).timeline()}
			if g.Ready() {
				g.Kinds = len(g.Value.causes)
				for _, row := range g.Value.rows {
					g.Timeline.add(row.FailedAt)
				}
			}
			all[i] = g
		})
	}
	looking.Wait()
	return all, slices.ContainsFunc(all, func(g queueGlance) bool { return g.Outdated })
}

// Glance returns the section's part of the overview.
func (s *Section) Glance(r *web.Request) (g web.Glance, err error) {
	all, loading := s.look(r)
	for i, q := range all {
		g.Findings = append(g.Findings, s.queues[i].findings(q.Reading)...)
	}
	g.Card, err = s.glance.Fragment(r, "queues", all)
	g.Loading = loading
	return g, err
}

func (q *queue) findings(reading cache.Reading[*index]) (findings []web.Finding) {
	whole := web.Link{Text: q.name, URL: q.url("causes")}
	if reading.Err != nil {
		findings = append(findings, web.Finding{Tone: web.Bad, Kind: "Unreadable", Link: whole, Detail: "cannot be read. Check that its brokers are up.", Error: reading.Err.Error()})
	}
	if !reading.Ready() {
		return findings
	}
	x := reading.Value
	growing := slices.DeleteFunc(slices.Clone(x.causes), func(c *cause) bool { return c.Recent == 0 })
	slices.SortStableFunc(growing, func(a, b *cause) int { return cmp.Compare(b.Recent, a.Recent) })
	for _, c := range growing[:min(len(growing), mostGrowing)] {
		findings = append(findings, web.Finding{
			Tone: web.Bad, Kind: "Growing", Link: web.Link{Text: q.name, URL: q.url("entries", "cause", c.ID)}, Error: show.WithoutPackages(c.Pattern),
			Detail: fmt.Sprintf("has %s of this cause from the last %s, and %s in all.", web.Count(c.Recent, "entry", "entries"), web.Span(growingWithin), web.Number(c.Count)),
		})
	}
	if more := len(growing) - mostGrowing; more > 0 {
		findings = append(findings, web.Finding{Tone: web.Warning, Kind: "Growing", Link: whole, Detail: "has " + web.Count(more, "more cause that is", "more causes that are") + " growing."})
	}
	if waiting := x.Count - x.Queued; waiting > 0 && len(growing) == 0 {
		findings = append(findings, web.Finding{Tone: web.Neutral, Kind: "Waiting", Link: whole, Detail: "has " + web.Count(waiting, "entry", "entries") + " to replay or ignore."})
	}
	return findings
}

// queuesPage goes straight to the queue if there is only one.
func (s *Section) queuesPage() web.Handler {
	return func(r *web.Request) error {
		if len(s.queues) == 1 {
			return r.Redirect(s.queues[0].url("causes"))
		}
		all, loading := s.look(r)
		return s.glance.Render(r, web.Frame{Title: title, Section: title, Refresh: freshFor, Waiting: loading}, all)
	}
}
