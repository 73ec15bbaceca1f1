package groups

import (
	"cmp"
	"context"
	"html/template"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/console/internal/cache"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
)

// mostExamined bounds the groups whose Status the list and the overview read.
const mostExamined = 20

type listView struct {
	Filter     string
	Rows       []groupRow
	Pager      web.Pager
	Total      int // counts the groups before any filter
	Unexamined int
	Unread     bool // says that there is no list yet
}

type groupRow struct {
	control.Group
	Badges          []badge
	TopicNames, Lag string
	Rate            string
	LagChart        template.HTML
}

// survey is the list of groups, with a closer reading of those that are most likely to need attention.
type survey struct {
	cache.Reading[[]control.Group]
	examined   map[string]cache.Reading[*snapshot]
	unexamined int // counts the groups that were worth a closer reading, and got none
}

func (s *Section) survey(ctx context.Context) survey {
	v := survey{Reading: s.list.Get(ctx, struct{}{}), examined: map[string]cache.Reading[*snapshot]{}}
	worth := slices.DeleteFunc(slices.Clone(v.Value), func(g control.Group) bool { return interest(g) == 0 })
	slices.SortStableFunc(worth, func(a, b control.Group) int {
		return cmp.Or(cmp.Compare(interest(b), interest(a)), cmp.Compare(b.Lag, a.Lag))
	})
	v.unexamined = max(0, len(worth)-mostExamined)

	readings := make([]cache.Reading[*snapshot], len(worth)-v.unexamined)
	var reading sync.WaitGroup
	for i := range readings {
		reading.Go(func() { readings[i] = s.groups.Get(ctx, worth[i].Name) })
	}
	reading.Wait()
	for i, r := range readings {
		v.examined[worth[i].Name] = r
	}
	return v
}

// interest ranks a group by what its Status may add to the list. It is zero if that is nothing.
func interest(g control.Group) int {
	switch {
	case g.Paused || g.Reporting > 0 && g.Lag > 0:
		return 3
	case g.Reporting > 0:
		return 2
	case g.Members > 0 && g.Lag > 0: // Its members may have stopped reporting.
		return 1
	}
	return 0
}

// findings returns those of a group that matter beyond its own page.
func (v survey) findings(g control.Group) (all []web.Finding) {
	switch r := v.examined[g.Name]; {
	case r.Err != nil:
		return []web.Finding{{Tone: web.Warning, Kind: "Unreadable", Link: web.Link{Text: "Its state"}, Detail: "cannot be read.", Error: r.Err.Error()}}
	case r.Ready():
		for _, f := range r.Value.findings {
			if f.Tone != web.Neutral {
				all = append(all, f.Finding)
			}
		}
	case g.Members == 0 && g.Lag > 0:
		all = append(all, unattended(g.Lag).Finding)
	}
	return all
}

func (v survey) row(g control.Group) groupRow {
	row := groupRow{Group: g, Badges: []badge{stateBadge(g.State)}, TopicNames: groupinfo.Some(g.Topics), Lag: amount(g.Lag), Rate: unknown}
	add := func(b badge) {
		if i := slices.IndexFunc(row.Badges, func(other badge) bool { return other.Text == b.Text }); i >= 0 {
			row.Badges[i] = b
		} else {
			row.Badges = append(row.Badges, b)
		}
	}
	for _, f := range v.findings(g) {
		add(badge{f.Tone, strings.ToLower(f.Kind)})
	}
	if g.Paused {
		add(badge{web.Warning, "paused"})
	}
	if g.Limited {
		add(badge{web.Neutral, "limited"})
	}
	if g.Warning != "" {
		add(badge{web.Warning, "incomplete"})
	}
	if r := v.examined[g.Name]; r.Ready() && r.Err == nil {
		row.Lag, row.LagChart = amount(r.Value.lag), r.Value.lags.chart("Lag")
		if r.Value.reported {
			row.Rate = groupinfo.MeasuredRate(r.Value.rate)
		}
	}
	return row
}

func (s *Section) showList(r *web.Request) error {
	all := s.survey(r.Context())
	frame := web.Frame{Title: menu, Section: menu, Refresh: refreshEvery, Source: all.Source}
	switch {
	case !all.Ready() && all.Err != nil:
		return all.Err
	case !all.Ready():
		return r.Loading(frame, "the consumer groups")
	}
	v := listView{Filter: strings.TrimSpace(r.Param("filter")), Total: len(all.Value), Unexamined: all.unexamined}
	groups := slices.DeleteFunc(slices.Clone(all.Value), func(g control.Group) bool {
		return !strings.Contains(strings.ToLower(g.Name), strings.ToLower(v.Filter))
	})
	groups, v.Pager = web.Paginate(r, groups, pageSize, "groups", "filter", v.Filter)
	for _, g := range groups {
		v.Rows = append(v.Rows, all.row(g))
	}
	return s.listPage.Render(r, frame, v)
}
