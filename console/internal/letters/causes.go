package letters

import (
	"time"

	"github.com/millrace/millrace/console/internal/web"
)

const causesPerPage = 25

type causesView struct {
	*index
	Tabs     tabs
	Causes   []causeLine
	Kinds    int       // counts all causes
	Timeline *timeline // is nil if no entry has a time of failure
	Periods  []period
	Pager    web.Pager
}

type causeLine struct {
	*cause
	Timeline *timeline
}

// mostSince returns the time since which all but the oldest twentieth were parked, so that a few stragglers do not squeeze a chart.
func (x *index) mostSince() time.Time {
	if n := len(x.rows) / 20; n > 0 && x.rows[n].FailedAt.After(x.Oldest) {
		return x.rows[n].FailedAt
	}
	return x.Oldest
}

func causesPage() handler {
	page := web.NewPage[causesView](templates, "causes.html", "shared.html")
	return func(r *web.Request, q *queue) error {
		frame, reading := q.frame(), q.index.Get(r.Context(), struct{}{})
		if frame.Source = reading.Source; !reading.Ready() {
			return q.unready(r, frame, reading.Source)
		}
		x := reading.Value
		p := periodFor(r.Param("period"), x.mostSince())
		v := causesView{index: x, Tabs: tabs{q.name, "causes"}, Kinds: len(x.causes), Periods: periods}
		var shown []*cause
		shown, v.Pager = web.Paginate(r, x.causes, causesPerPage, "causes", "queue", q.name, "period", r.Param("period"))
		timelines := map[*cause]*timeline{}
		for _, c := range shown {
			timelines[c] = p.timeline()
			v.Causes = append(v.Causes, causeLine{c, timelines[c]})
		}
		if x.untimed < x.Count {
			v.Timeline = p.timeline()
			for _, row := range x.rows {
				v.Timeline.add(row.FailedAt)
				if t := timelines[row.Cause]; t != nil {
					t.add(row.FailedAt)
				}
			}
		}
		return page.Render(r, frame, v)
	}
}
