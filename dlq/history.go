package dlq

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/history"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/check"
)

// HistoryQuery selects actions.
type HistoryQuery struct {
	// Entry keeps only the actions on one entry, each with only that entry's outcome. The entry may be resolved, or pruned.
	Entry ID

	// Limit is the most actions to take. Zero means no limit.
	Limit int
}

// Action is a call of Ignore or Process. A call whose Edit has ignored some entries is two actions.
type Action struct {
	Kind       ActionKind
	At         time.Time
	By, Reason string
	Outcomes   []Outcome // one for each entry that the call came to
}

// ActionKind is what was asked for.
type ActionKind string

// The kinds of Action.
const (
	ActionIgnore    ActionKind = "ignore"
	ActionReplay    ActionKind = "replay"
	ActionHandle    ActionKind = "handle"    // with ProcessOptions.Handler
	ActionRepublish ActionKind = "republish" // with ProcessOptions.ToTopic or ToSource
)

var actionKinds = map[string]ActionKind{
	format.Ignored: ActionIgnore, format.Replayed: ActionReplay, format.Handled: ActionHandle, format.Republished: ActionRepublish,
}

// Outcome is what came of an Action for one entry.
type Outcome struct {
	Entry  ID
	State  OutcomeState
	Edited bool   // the entry was to run with an edit
	Topic  string // where it was to be republished
	Error  string // why it failed again
}

// OutcomeState says how an Action has ended for an entry.
type OutcomeState string

// The states of an Outcome.
const (
	OutcomeResolved   OutcomeState = "resolved"
	OutcomeFailed     OutcomeState = "failed"
	OutcomeQueued     OutcomeState = "queued"     // the request waits for its consumer
	OutcomeOvertaken  OutcomeState = "overtaken"  // the entry was resolved in another way first
	OutcomeUnfinished OutcomeState = "unfinished" // the call is still at it, or stopped before it could store a result
	OutcomeGone       OutcomeState = "gone"       // the entry has left the topic with no known result, as when retention deletes it
)

// History returns what operators have done, newest first, and changes nothing. It does not list what consumers do unasked,
// such as a RetrySchedule's replays. Prune deletes an action once its entries are pruned and it is 90 days old.
func (q *Queue) History(ctx context.Context, query HistoryQuery) ([]Action, error) {
	actions := []Action{}
	err := q.operate(ctx, "read the history of", func(v *view) error {
		calls, err := v.readHistory(query)
		for _, call := range slices.Backward(calls) {
			if query.Limit == 0 || len(actions) < query.Limit {
				actions = append(actions, newAction(call))
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return actions, nil
}

func (v *view) readHistory(query HistoryQuery) (calls []*history.Call, err error) {
	if err := check.NotNegative("HistoryQuery.Limit", query.Limit); err != nil {
		return nil, err
	}
	var only format.ID
	if query.Entry != "" {
		if only, err = query.Entry.parse(); err != nil {
			return nil, err
		}
	}
	var log history.Log
	v.OnFact = log.Learn
	v.OnAction = func(a format.Action) {
		if query.Entry != "" {
			a.Targets = slices.DeleteFunc(a.Targets, func(t format.Target) bool { return t.ID != only })
		}
		if a.Topic == v.QueueID() {
			log.Act(a)
		}
	}
	if err := v.open(); err != nil {
		return nil, err
	}
	if query.Entry != "" && only.Offset >= v.ends[only.Partition] {
		return nil, unknownIDs([]string{only.String()})
	}
	v.With(func(l *ledger.Ledger) { calls = log.Calls(l) })
	return calls, v.Confirm()
}

func newAction(call *history.Call) Action {
	a := Action{Kind: actionKinds[call.How], At: call.At, By: call.By, Reason: call.Reason, Outcomes: make([]Outcome, len(call.Outcomes))}
	for i, o := range call.Outcomes {
		a.Outcomes[i] = Outcome{Entry: ID(o.ID.String()), State: OutcomeState(o.State), Edited: o.Edited, Topic: o.To, Error: o.Error}
	}
	return a
}
