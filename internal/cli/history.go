package cli

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/show"
)

func historyCommand(f *queueFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [ID]",
		Short: "Show who has ignored, processed or edited entries, why, and what came of it",
		Long: `Show who has ignored, processed or edited entries, why, and what came of it,
newest first. With an ID it shows that entry's history, also once it is resolved.`,
		Example: "  millrace dlq history\n  millrace dlq history 0-42\n  millrace dlq history --limit 0 --json",
	}
	limit := cmd.Flags().Int("limit", 20, "the most actions to list; 0 for all")
	cmd.RunE = f.run(func(s *session, args []string) error {
		query := dlq.HistoryQuery{Limit: *limit}
		if ids := splitIDs(args); len(ids) == 1 {
			query.Entry = ids[0]
		} else if len(args) > 0 {
			return errors.New("history takes one ID, such as 0-42, or none for the whole queue")
		}
		if err := check.NotNegative("--limit", *limit); err != nil {
			return err
		}
		if *limit > 0 && *limit < math.MaxInt {
			query.Limit++ // to learn whether there are more
		}
		actions, err := reading(s, func() ([]dlq.Action, error) { return s.queue.History(s.ctx, query) })
		if *limit > 0 && len(actions) > *limit {
			actions = actions[:*limit]
			defer note(cmd, "There are older ones: --limit 0 lists all.")
		}
		switch {
		case err != nil:
			return err
		case s.json:
			return writeJSON(s.out, convert(actions, newActionJSON))
		case len(actions) == 0:
			_, err := fmt.Fprintf(s.out, "No action on %s is recorded.\n", strings.TrimPrefix(string(query.Entry)+" of "+s.topic, " of "))
			return err
		}
		return writeHistory(s.out, actions)
	})
	return cmd
}

func writeHistory(out io.Writer, actions []dlq.Action) error {
	rows, remarks := [][]string{{"WHEN", "BY", "ACTION", "ENTRIES", "OUTCOME"}}, []string{""}
	for _, a := range actions {
		var entries, states, topics tally
		var remark []string
		action, failed := string(a.Kind), ""
		for _, o := range a.Outcomes {
			states.add(string(o.State))
			topics.add(o.Topic)
			if len(entries.names) < mostNamed {
				entries.add(string(o.Entry))
			}
			if o.Error != "" && failed == "" {
				failed = failure(o.Entry, o.Error)
			}
		}
		if slices.ContainsFunc(a.Outcomes, func(o dlq.Outcome) bool { return o.Edited }) {
			action = "edit and " + action
		}
		if a.Kind == dlq.ActionRepublish {
			action += " to " + topics.list()
		}
		which, outcome := strings.Join(entries.names, ","), states.counts("%d %s")
		if more := len(a.Outcomes) - len(entries.names); more > 0 {
			which += fmt.Sprintf(" and %d more", more)
		} else if len(a.Outcomes) == 1 {
			outcome = states.list()
		}
		if a.Reason != "" {
			remark = append(remark, "reason: "+show.Line(a.Reason))
		}
		if failed != "" {
			remark = append(remark, failed)
		}
		rows = append(rows, []string{utc(a.At), show.Cell(a.By, nameWidth), action, which, outcome})
		remarks = append(remarks, strings.Join(remark, "\n"))
	}
	p := newPage(out)
	p.tableWithRemarks(fold(rows, remarks, p.width))
	return p.writeTo(out)
}

// Scripts depend on these fields: add to them, and change none.
type (
	actionJSON struct {
		Action dlq.ActionKind `json:"action"`
		authorJSON
		Outcomes []entryOutcomeJSON `json:"outcomes"`
	}
	entryOutcomeJSON struct {
		Entry  dlq.ID           `json:"id"`
		State  dlq.OutcomeState `json:"state"`
		Edited bool             `json:"edited"`
		Topic  string           `json:"topic"`
		Error  string           `json:"error"`
	}
)

func newActionJSON(a dlq.Action) actionJSON {
	return actionJSON{a.Kind, authorJSON{a.By, a.Reason, show.InRange(a.At)}, convert(a.Outcomes, func(o dlq.Outcome) entryOutcomeJSON { return entryOutcomeJSON(o) })}
}
