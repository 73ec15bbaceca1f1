// Package history works out what came of operators' actions, from the records of a state topic in their order. It is pure.
package history

import (
	"slices"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
)

// State is what came of an action for one entry. Resolved, Failed and Overtaken are stored as they are spelt here.
type State string

// The states, which package dlq explains.
const (
	Unfinished State = "unfinished"
	Queued     State = "queued"
	Resolved   State = "resolved"
	Failed     State = "failed"
	Overtaken  State = "overtaken"
	Gone       State = "gone"
)

// Call is all that one call of Ignore or Process did in one way. Its Action has no Targets.
type Call struct {
	format.Action
	Outcomes []*Outcome
}

// Outcome is a target, and what became of it. Its Error is that of a failure that the action led to.
type Outcome struct {
	format.Target
	State   State
	how     string
	deleted bool
	kept    bool // says that the State is stored, and so outlasts the entry's facts
}

// Log holds the calls that it was told of. The zero value is empty.
type Log struct {
	calls  []*Call
	byName map[[2]string]*Call
	parts  map[format.ActionKey][]*Outcome
	open   map[format.ID][]*Outcome // by entry, the outcomes that a later fact may settle
}

// Act takes an action. One that was stored twice counts once, and one without targets is a tombstone.
func (l *Log) Act(a format.Action) {
	if l.parts == nil {
		l.byName, l.parts, l.open = map[[2]string]*Call{}, map[format.ActionKey][]*Outcome{}, map[format.ID][]*Outcome{}
	}
	if a.How == format.Outcomes {
		l.restore(a)
		return
	}
	earlier, known := l.parts[a.ActionKey]
	for _, o := range earlier {
		o.deleted = len(a.Targets) == 0
	}
	if known || len(a.Targets) == 0 {
		return
	}
	name := [2]string{a.Call, a.How}
	call := l.byName[name]
	if call == nil {
		call = &Call{Action: a}
		call.Targets = nil
		l.calls, l.byName[name] = append(l.calls, call), call
	}
	for _, target := range a.Targets {
		// Compaction keeps only an entry's last failure, so each action repeats the failure before it.
		l.Learn(format.Fact{
			Key: format.Key{ID: target.ID, Kind: format.Failed}, Letter: target.Letter, Replays: target.Replays, Request: target.Request, Error: target.Error,
		})
		// A fact does not name its call. It counts for the last action of its kind, so an earlier one stays unfinished.
		l.open[target.ID] = slices.DeleteFunc(l.open[target.ID], func(o *Outcome) bool { return o.how == a.How })
		target.Error = ""
		outcome := &Outcome{Target: target, State: Unfinished, how: a.How}
		call.Outcomes, l.open[target.ID] = append(call.Outcomes, outcome), append(l.open[target.ID], outcome)
		l.parts[a.ActionKey] = append(l.parts[a.ActionKey], outcome)
	}
}

// Learn takes a fact.
func (l *Log) Learn(f format.Fact) {
	open, ok := l.open[f.ID]
	if !ok {
		return
	}
	if l.open[f.ID] = slices.DeleteFunc(open, func(o *Outcome) bool { return o.learn(f) }); len(l.open[f.ID]) == 0 {
		delete(l.open, f.ID)
	}
}

// learn reports whether the fact settles the outcome.
func (o *Outcome) learn(f format.Fact) bool {
	answers := max(0, f.Request-o.Request) // counts the requests that a consumer has answered since the action began
	switch {
	case f.Letter.Differs(o.Letter): // The queue was truncated, and another letter has the ID now.
		return false
	case f.Kind == format.Resolved && f.How == o.how && (o.how != format.Replayed || f.Request > 0): // A schedule's replay answers no request.
		o.State = Resolved
	case f.Kind == format.Resolved:
		o.State = Overtaken
	case f.Kind == format.Failed && (o.how == format.Replayed && answers > 0 || o.how == format.Handled && f.Replays-o.Replays > answers):
		o.State, o.Error = Failed, f.Error
	default:
		return false
	}
	return true
}

// Calls returns the calls, oldest first, and must come last. state must have had the same facts.
func (l *Log) Calls(state *ledger.Ledger) []*Call {
	for id, open := range l.open {
		status := state.Status(id)
		for _, o := range open {
			switch {
			case o.kept:
			case state.Pruned(id):
				o.State = Gone
			case status.Resolved:
				o.State = Overtaken
			case status.Requested && o.how == format.Replayed:
				o.State = Queued
			}
		}
	}
	return slices.DeleteFunc(l.calls, func(call *Call) bool {
		call.Outcomes = slices.DeleteFunc(call.Outcomes, func(o *Outcome) bool { return o.deleted })
		return len(call.Outcomes) == 0
	})
}
