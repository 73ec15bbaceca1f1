package letters

import (
	"fmt"
	"html/template"
	"slices"
	"time"

	"github.com/millrace/millrace/console/internal/chart"
	"github.com/millrace/millrace/console/internal/web"
)

// period is how far back a chart reaches.
type period struct {
	Name, Words string
	step        time.Duration
	steps       int
}

var periods = []period{
	{"1h", "hour", time.Minute, 60}, {"24h", "24 hours", 30 * time.Minute, 48}, {"7d", "7 days", 3 * time.Hour, 56}, {"30d", "30 days", 12 * time.Hour, 60},
}

// periodFor returns the period with a name, or else the shortest that reaches back to a time.
func periodFor(name string, oldest time.Time) period {
	if i := slices.IndexFunc(periods, func(p period) bool { return p.Name == name }); i >= 0 {
		return periods[i]
	}
	if i := slices.IndexFunc(periods, func(p period) bool { return !oldest.Before(p.start()) }); i >= 0 {
		return periods[i]
	}
	return periods[len(periods)-1]
}

// start is on a whole step, so that the bars do not change shape at each refresh.
func (p period) start() time.Time {
	return time.Now().Truncate(p.step).Add(-time.Duration(p.steps-1) * p.step)
}

// timeline counts entries by when they were parked.
type timeline struct {
	period
	from   time.Time
	counts []int
	total  int
}

func (p period) timeline() *timeline {
	return &timeline{period: p, from: p.start(), counts: make([]int, p.steps)}
}

// add counts a time in the future, which another machine's clock may have told, as now.
func (t *timeline) add(at time.Time) {
	if !at.Before(t.from) {
		t.counts[min(int(at.Sub(t.from)/t.step), t.steps-1)]++
		t.total++
	}
}

func (t *timeline) label() string {
	return fmt.Sprintf("%s parked in the last %s", web.Count(t.total, "entry", "entries"), t.Words)
}

// Spark draws it small.
func (t *timeline) Spark() template.HTML { return chart.Bars("spark", t.label(), t.counts, nil) }

// Chart draws it large.
func (t *timeline) Chart() template.HTML {
	return chart.Bars("", t.label(), t.counts, func(i int) string {
		return fmt.Sprintf("%s from %s", web.Number(t.counts[i]), web.UTC(t.from.Add(time.Duration(i)*t.step)))
	})
}

// From returns when it begins.
func (t *timeline) From() time.Time { return t.from }

// Scale says what the tallest bar stands for.
func (t *timeline) Scale() string {
	return fmt.Sprintf("at most %s in %s", web.Number(slices.Max(t.counts)), web.Span(t.step))
}
