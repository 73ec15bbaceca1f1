package groups

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
)

// mostOnCard bounds the groups on the overview's card.
const mostOnCard = 8

// Glance returns the section's part of the overview.
func (s *Section) Glance(r *web.Request) (glance web.Glance, err error) {
	all := s.survey(r.Context())
	glance.Loading = all.Outdated || !all.Ready() && all.Err == nil
	for _, reading := range all.examined {
		glance.Loading = glance.Loading || reading.Outdated && reading.Err == nil
	}
	if all.Err != nil {
		glance.Findings = append(glance.Findings, web.Finding{
			Tone: web.Bad, Kind: "Unreadable", Link: listLink, Detail: "cannot be read. Check that these brokers are up, and that the console may read there.", Error: all.Err.Error(),
		})
	}

	need := map[string]int{} // ranks the groups by their worst finding
	var stopped []web.Finding
	groups := slices.SortedStableFunc(slices.Values(all.Value), func(a, b control.Group) int { return cmp.Compare(b.Lag, a.Lag) })
	for _, g := range groups {
		for _, f := range all.findings(g) {
			f.Link = web.Link{Text: g.Name + ": " + f.Text, URL: groupLink(g.Name).URL}
			if _, examined := all.examined[g.Name]; !examined { // A cluster may have many abandoned groups, which must not hide the others.
				stopped = append(stopped, f)
				continue
			}
			need[g.Name] = max(need[g.Name], map[web.Tone]int{web.Bad: 2, web.Warning: 1}[f.Tone])
			glance.Findings = append(glance.Findings, f)
		}
	}
	glance.Findings = slices.Concat(glance.Findings, all.incomplete(), stopped[:min(len(stopped), mostOfAKind)])
	if more := len(stopped) - mostOfAKind; more > 0 {
		link := web.Link{Text: web.Count(more, "more group has", "more groups have"), URL: listLink.URL}
		glance.Findings = append(glance.Findings, web.Finding{Tone: web.Warning, Kind: "Stopped", Link: link, Detail: "lag and no members."})
	}

	slices.SortStableFunc(groups, func(a, b control.Group) int {
		return cmp.Or(cmp.Compare(need[b.Name], need[a.Name]), cmp.Compare(interest(b), interest(a)))
	})
	card := listView{Total: len(groups), Unexamined: all.unexamined, Unread: !all.Ready()}
	for _, g := range groups[:min(len(groups), mostOnCard)] {
		card.Rows = append(card.Rows, all.row(g))
	}
	glance.Card, err = s.listPage.Fragment(r, "card", card)
	return glance, err
}

// incomplete returns one finding for all the groups that have only the list's warning, since a denied control topic gives each the same.
func (v survey) incomplete() []web.Finding {
	var names []string
	var warning string
	for _, g := range v.Value {
		if _, examined := v.examined[g.Name]; g.Warning != "" && !examined {
			names, warning = append(names, g.Name), cmp.Or(warning, g.Warning)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []web.Finding{{Tone: web.Warning, Kind: "Incomplete", Link: web.Link{Text: groupinfo.Some(names), URL: listLink.URL}, Detail: "can be read only in part.", Error: warning}}
}
