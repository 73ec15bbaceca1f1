// Package overview is the first page, which leads with what needs attention.
package overview

import (
	"cmp"
	"embed"
	"html/template"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/console/internal/web"
)

//go:embed *.html
var templates embed.FS

const (
	title = "Overview"
	// mostFindings are listed. The sections' own pages have the rest.
	mostFindings = 15
)

// Section is a part of the console: the dead letters, or the groups.
type Section interface {
	// Register adds its pages, its changes and its link in the menu.
	Register(*web.Site)
	// Glance returns its part of the overview. What cannot be read is a finding, and no error.
	Glance(*web.Request) (web.Glance, error)
}

type view struct {
	Findings []web.Finding
	More     int
	Loading  bool
	Cards    []template.HTML
}

var urgency = map[web.Tone]int{web.Bad: 2, web.Warning: 1}

// Register adds the overview, and then the sections.
func Register(site *web.Site, sections []Section) {
	page := web.NewPage[view](templates, "overview.html")
	site.Menu(title, web.URL(""))
	site.View("", func(r *web.Request) error {
		glances := make([]web.Glance, len(sections))
		var looking errgroup.Group
		for i, section := range sections {
			looking.Go(func() (err error) {
				glances[i], err = section.Glance(r)
				return err
			})
		}
		if err := looking.Wait(); err != nil {
			return err
		}
		var v view
		for _, g := range glances {
			v.Findings, v.Cards, v.Loading = append(v.Findings, g.Findings...), append(v.Cards, g.Card), v.Loading || g.Loading
		}
		slices.SortStableFunc(v.Findings, func(a, b web.Finding) int { return cmp.Compare(urgency[b.Tone], urgency[a.Tone]) })
		v.More = max(0, len(v.Findings)-mostFindings)
		v.Findings = v.Findings[:len(v.Findings)-v.More]
		return page.Render(r, web.Frame{Title: title, Section: title, Refresh: 5 * time.Second, Waiting: v.Loading}, v)
	})
	for _, section := range sections {
		section.Register(site)
	}
}
