package history

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/text"
)

// Prune deletes the facts that outcomes are worked out from, so it first stores those outcomes beside their action.

// Keep returns the records that store the known outcomes of pruned entries. Calls must come first. mark tells the records from those of another Prune.
func (l *Log) Keep(pruned func(format.ID) bool, mark string) (records []format.Action) {
	for key, outcomes := range l.parts {
		record := format.Action{ActionKey: key, How: format.Outcomes}
		record.Part += "/" + mark
		for _, o := range outcomes {
			if !o.kept && !o.deleted && slices.Contains([]State{Resolved, Failed, Overtaken}, o.State) && pruned(o.ID) {
				record.At = l.byName[[2]string{key.Call, o.how}].At // The record then expires with its action.
				record.Targets = append(record.Targets, format.Target{ID: o.ID, Outcome: string(o.State), Error: text.Cut(o.Error, format.MaxHistoryError)})
			}
		}
		if len(record.Targets) > 0 {
			records = append(records, record)
		}
	}
	return records
}

// restore takes a record that Keep has made.
func (l *Log) restore(record format.Action) {
	key := record.ActionKey
	key.Part, _, _ = strings.Cut(key.Part, "/")
	for _, o := range l.parts[key] {
		if i := slices.IndexFunc(record.Targets, func(t format.Target) bool { return t.ID == o.ID }); i >= 0 {
			o.State, o.Error, o.kept = State(record.Targets[i].Outcome), record.Targets[i].Error, true
		}
	}
}
