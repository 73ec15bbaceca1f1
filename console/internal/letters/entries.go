package letters

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/console/internal/web"
)

const entriesPerPage = 50

type entriesView struct {
	Tabs    tabs
	Filter  filter
	Cause   *cause // is the one that the filter names, if the queue has it
	Rows    []*row
	Matches int
	Pager   web.Pager
	Doubts  []string

	Filtered, MoreFilters bool

	// These addresses carry the filter.
	Export, Replay, Republish, Ignore string
}

func entriesPage() handler {
	page := web.NewPage[entriesView](templates, "entries.html", "shared.html")
	return func(r *web.Request, q *queue) error {
		f, err := readFilter(r)
		if err != nil {
			return err
		}
		frame, s := q.frame(), q.choose(r.Context(), f)
		if frame.Source = s.Source; s.index == nil {
			return q.unready(r, frame, s.Source)
		}
		if f.search != (search{}) {
			frame.Refresh = 0 // Each refresh would read the queue for this one page.
		}
		pairs := f.pairs(q)
		v := entriesView{
			Tabs: tabs{q.name, "entries"}, Filter: f, Matches: len(s.chosen), Doubts: s.doubts(f), Filtered: f != filter{},
			MoreFilters: f.Group+f.Handler+f.Source+f.Key+f.Header+f.Since+f.Until+f.HeldBy != "",
			Export:      web.URL("export", pairs...), Replay: web.ChangeURL("replay", pairs...),
			Republish: web.ChangeURL("republish", pairs...), Ignore: web.ChangeURL("ignore", pairs...),
		}
		v.Rows, v.Pager = web.Paginate(r, s.chosen, entriesPerPage, "entries", pairs...)
		if i := slices.IndexFunc(s.causes, func(c *cause) bool { return c.ID == f.Cause }); i >= 0 {
			v.Cause = s.causes[i]
		}
		return page.Render(r, frame, v)
	}
}

// doubts say what a filter cannot know.
func (x *index) doubts(f filter) (doubts []string) {
	if f.Since+f.Until != "" && x.untimed > 0 {
		doubts = append(doubts, fmt.Sprintf("Kafka Connect and Streams record no time of failure. Of their %s here, a filter by time takes only those that must match.",
			web.Count(x.untimed, "entry", "entries")))
	}
	if f.Contains != "" && x.undecoded > 0 {
		doubts = append(doubts, fmt.Sprintf("%s did not decode, and so the search saw only raw bytes there. An entry's page says why.", web.Count(x.undecoded, "entry", "entries")))
	}
	return doubts
}
