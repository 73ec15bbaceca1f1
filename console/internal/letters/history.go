package letters

import (
	"context"
	"slices"

	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
)

const actionsPerPage, namedEntries = 50, 4

// action is one of a queue's history, with its outcomes counted.
type action struct {
	dlq.Action
	States  []stateCount
	Edited  bool
	Topics  []string     // are the first few that it republished to
	Failure *dlq.Outcome // is the first, or nil
}

type stateCount struct {
	State dlq.OutcomeState
	Tone  web.Tone
	Count int
}

var tones = map[dlq.OutcomeState]web.Tone{
	dlq.OutcomeResolved: web.Good, dlq.OutcomeFailed: web.Bad, dlq.OutcomeUnfinished: web.Warning, dlq.OutcomeGone: web.Bad,
	dlq.OutcomeQueued: web.Neutral, dlq.OutcomeOvertaken: web.Neutral,
}

func newAction(whole dlq.Action) action {
	a := action{Action: whole}
	for _, o := range a.Outcomes {
		i := slices.IndexFunc(a.States, func(s stateCount) bool { return s.State == o.State })
		if i < 0 {
			i, a.States = len(a.States), append(a.States, stateCount{State: o.State, Tone: tones[o.State]})
		}
		a.States[i].Count++
		a.Edited = a.Edited || o.Edited
		if o.Topic != "" && len(a.Topics) < namedEntries && !slices.Contains(a.Topics, o.Topic) {
			a.Topics = append(a.Topics, o.Topic)
		}
		if o.Error != "" && a.Failure == nil {
			a.Failure = new(o)
		}
	}
	return a
}

// Named returns the outcomes whose entries are listed.
func (a action) Named() []dlq.Outcome { return a.Outcomes[:min(len(a.Outcomes), namedEntries)] }

// Unnamed counts the others.
func (a action) Unnamed() int { return len(a.Outcomes) - len(a.Named()) }

func readHistory(ctx context.Context, q *dlq.Queue) (all []action, _ error) {
	actions, err := q.History(ctx, dlq.HistoryQuery{})
	for _, a := range actions {
		all = append(all, newAction(a))
	}
	return all, err
}

// historyOf returns the newest actions on one entry, each with only that entry's outcome.
func historyOf(all []action, id dlq.ID) (own []action) {
	for _, a := range all {
		if i := slices.IndexFunc(a.Outcomes, func(o dlq.Outcome) bool { return o.Entry == id }); i >= 0 && len(own) < actionsPerPage {
			a.Outcomes = a.Outcomes[i : i+1]
			own = append(own, newAction(a.Action))
		}
	}
	return own
}

type historyView struct {
	Tabs    tabs
	Queue   string
	History []action
	Pager   web.Pager
}

func historyPage() handler {
	page := web.NewPage[historyView](templates, "history.html", "shared.html")
	return func(r *web.Request, q *queue) error {
		frame, reading := q.frame(), q.history.Get(r.Context(), struct{}{})
		if frame.Source = reading.Source; !reading.Ready() {
			return q.unready(r, frame, reading.Source)
		}
		v := historyView{Tabs: tabs{q.name, "history"}, Queue: q.name}
		v.History, v.Pager = web.Paginate(r, reading.Value, actionsPerPage, "history", "queue", q.name)
		return page.Render(r, frame, v)
	}
}
