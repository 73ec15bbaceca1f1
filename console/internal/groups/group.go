package groups

import (
	"cmp"
	"errors"
	"html/template"
	"net/url"
	"slices"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/console/internal/cache"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
)

// These bound the tables of a group's page that have no pages of their own.
const mostMembers, mostOrders, mostRequests = 100, 50, 20

type groupView struct {
	Name     string
	State    badge
	Findings []finding
	Forms    []web.Link

	Lag, Rate, InFlight string
	LagChart, RateChart template.HTML
	PartitionCount      int

	Topics      []string
	Topic, Sort string
	Partitions  []partitionRow
	Pager       web.Pager

	Orders   leading[orderRow]
	Members  leading[memberRow]
	Requests leading[requestRow]
}

// leading is the first rows of a table.
type leading[T any] struct {
	Rows        []T
	Total, More int
}

func firstOf[T any](all []T, most int) leading[T] {
	return leading[T]{all[:min(len(all), most)], len(all), max(0, len(all)-most)}
}

type partitionRow struct {
	control.Partition
	Name, Owner, Lag, Rate, InFlight string
	Badges                           []badge
	LagChart                         template.HTML
	StandsStill                      bool // says that the oldest record is likely to stay the same, so that a link can offer to skip it
}

// orderRow is a pause or a limit.
type orderRow struct {
	Badge        badge
	What, Effect string
	By, Reason   string
	At           time.Time
	Buttons      []button
}

type memberRow struct {
	control.Member
	Name       string
	Partitions int
}

type requestRow struct {
	control.Request
	Subject, Result string
	Badge           badge
}

// read returns the group that a request names. Without an error, a reading that is not ready is still under way.
func (s *Section) read(r *web.Request) (reading cache.Reading[*snapshot], err error) {
	if r.Param("name") == "" {
		return reading, web.NotFound("The address names no group. Choose one under Groups.")
	}
	reading = s.groups.Get(r.Context(), r.Param("name"))
	switch {
	case errors.Is(reading.Err, control.ErrNotFound):
		return reading, web.NotFound("The " + reading.Err.Error() + ".\nA group appears once a member has joined it. Choose one under Groups.")
	case !reading.Ready():
		return reading, reading.Err
	}
	return reading, nil
}

func (s *Section) showGroup(r *web.Request) error {
	// The filter's form sends the name escaped, since a hidden field cannot hold every byte that a name may have.
	if name, err := url.QueryUnescape(r.Param("escaped")); err == nil && name != "" {
		return r.Redirect(web.URL("group", "name", name, "topic", r.Param("topic"), "sort", r.Param("sort")))
	}
	reading, err := s.read(r)
	if err != nil {
		return err
	}
	frame := web.Frame{Title: r.Param("name"), Section: menu, Trail: []web.Link{listLink}, Refresh: refreshEvery, Source: reading.Source}
	if !reading.Ready() {
		return r.Loading(frame, "group "+r.Param("name"))
	}
	g := reading.Value
	v := groupView{
		Name: g.Group, State: stateBadge(g.State), Findings: g.findings, Forms: formLinks(g.Group),
		Lag: amount(g.lag), Rate: unknown, InFlight: unknown, LagChart: g.lags.chart("Lag"), RateChart: g.rates.chart("Acks a second"),
		PartitionCount: len(g.Partitions), Topics: g.topics, Topic: r.Param("topic"), Sort: r.Param("sort"),
		Orders: firstOf(g.orderRows(), mostOrders), Members: firstOf(g.memberRows(), mostMembers), Requests: firstOf(g.requestRows(), mostRequests),
	}
	if g.reported {
		v.Rate, v.InFlight = groupinfo.MeasuredRate(g.rate), web.Number(g.inFlight)
	}
	partitions, pager := web.Paginate(r, g.partitionsOf(v.Topic, v.Sort), pageSize, "group", "name", g.Group, "topic", v.Topic, "sort", v.Sort)
	for _, p := range partitions {
		v.Partitions = append(v.Partitions, g.partitionRow(p))
	}
	v.Pager = pager
	return s.groupPage.Render(r, frame, v)
}

// partitionsOf takes an empty topic for all. Unless it sorts by lag, it keeps equally urgent partitions in their order, so that rows stay put between refreshes.
func (s *snapshot) partitionsOf(topic, sort string) []control.Partition {
	partitions := slices.DeleteFunc(slices.Clone(s.Partitions), func(p control.Partition) bool { return topic != "" && p.Topic != topic })
	slices.SortStableFunc(partitions, func(a, b control.Partition) int {
		if sort == "lag" {
			return cmp.Compare(b.Lag, a.Lag)
		}
		return cmp.Compare(groupinfo.Urgency(b), groupinfo.Urgency(a))
	})
	return partitions
}

func (s *snapshot) partitionRow(p control.Partition) partitionRow {
	row := partitionRow{
		Partition: p, Name: groupinfo.PartitionName(p.Topic, p.Partition), Owner: cmp.Or(s.names[p.Owner], p.Owner, unknown),
		Lag: amount(p.Lag), Rate: unknown, InFlight: unknown, LagChart: s.partitionLags[partitionID{p.Topic, p.Partition}].chart("Lag"),
		StandsStill: p.Owner == "" || groupinfo.Urgency(p) > 0,
	}
	if !p.ReportedAt.IsZero() {
		row.Rate, row.InFlight = groupinfo.MeasuredRate(p.Rate), web.Number(p.InFlight)
	}
	add := func(applies bool, tone web.Tone, text string) {
		if applies {
			row.Badges = append(row.Badges, badge{tone, text})
		}
	}
	add(p.Fault != "", web.Bad, "fault")
	add(p.Breaker == millrace.BreakerOpen, web.Bad, "breaker open")
	add(p.Breaker != millrace.BreakerOpen && groupinfo.IsStuck(p), web.Bad, "stuck")
	add(p.Pause != nil, web.Warning, "paused")
	add(p.PausedBy.Program, web.Warning, "paused by the program")
	add(p.PausedBy.Handler, web.Warning, "paused by a handler")
	add(p.Old, web.Warning, "old report")
	return row
}

func (s *snapshot) orderRows() (rows []orderRow) {
	for _, p := range groupinfo.Pauses(s.Status) {
		rows = append(rows, orderRow{badge{web.Warning, "pause"}, p.What, "paused " + pauseEnd(p.Until), p.By, p.Reason, p.At, []button{resumeButton(s.Group, p)}})
	}
	for _, l := range s.Limits {
		row := orderRow{badge{web.Neutral, "limit"}, groupinfo.OrderScope(l.Topic, -1), limitEffect(l), l.By, l.Reason, l.At, nil}
		field := "in-flight"
		if l.Rate != nil {
			field = "rate"
		}
		if !isExemption(l) {
			about := "the limit of " + row.What + " to " + groupinfo.LimitAmount(l)
			row.Buttons = []button{{"Lift", about, web.ChangeURL("limit", "name", s.Group), map[string]string{"topic": l.Topic, field: "0"}}}
		}
		rows = append(rows, row)
	}
	return rows
}

// memberRows puts those in trouble first.
func (s *snapshot) memberRows() []memberRow {
	owned := map[string]int{}
	for _, p := range s.Partitions {
		owned[p.Owner]++
	}
	var troubled, well []memberRow
	for _, m := range s.Members {
		row := memberRow{m, s.names[m.ID], owned[m.ID]}
		if m.ReportedAt.IsZero() || m.Old || m.Fault != "" {
			troubled = append(troubled, row)
		} else {
			well = append(well, row)
		}
	}
	return append(troubled, well...)
}

// requestRows puts the newest first.
func (s *snapshot) requestRows() (rows []requestRow) {
	tones := map[control.State]web.Tone{control.Done: web.Good, control.Open: web.Warning, control.Refused: web.Bad, control.Expired: web.Bad}
	for _, r := range slices.Backward(s.Requests) {
		state := groupinfo.RequestState(r)
		rows = append(rows, requestRow{r, groupinfo.RequestSubject(r), groupinfo.RequestResult(r), badge{tones[state], string(state)}})
	}
	return rows
}
