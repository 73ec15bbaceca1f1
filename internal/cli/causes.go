package cli

import (
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/show"
)

func causesCommand(f *queueFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "causes",
		Short: "Count the unresolved entries by what went wrong",
		Long: `Count the unresolved entries by what went wrong, the commonest cause first.

Errors that differ only in ids, numbers, times and the like have one cause.
Give a cause's ID as --cause to the commands that choose entries.`,
		Example: "  millrace dlq causes\n  millrace dlq causes --since 1h --json\n  millrace dlq process --all --cause 3f2a9c01b7de --rate 50",
		Args:    noArguments,
	}
	filters := addFilters(cmd)
	top := cmd.Flags().Int("top", 20, "list the `N` commonest causes; 0 for all")
	cmd.RunE = f.run(func(s *session, _ []string) error {
		query, err := filters.build(nil)
		if err == nil {
			err = check.NotNegative("--top", *top)
		}
		if err != nil {
			return err
		}
		causes, err := reading(s, func() ([]dlq.Cause, error) { return s.queue.Causes(s.ctx, query) })
		if len(causes) == 1 && causes[0].Group+causes[0].Handler+causes[0].Pattern == "" {
			defer s.warnOfTopic()
		}
		if *top > 0 && len(causes) > *top {
			defer noteRarerCauses(cmd, causes[*top:])
			causes = causes[:*top]
		}
		switch {
		case err != nil:
			return err
		case s.json:
			return writeJSON(s.out, convert(causes, newCauseJSON))
		case len(causes) == 0:
			return s.nothing(query)
		}
		return writeCauses(s.out, causes)
	})
	return cmd
}

func noteRarerCauses(cmd *cobra.Command, causes []dlq.Cause) {
	entries := 0
	for _, cause := range causes {
		entries += cause.Count
	}
	note(cmd, "Left out: %s with %s. --top 0 lists all.", count(len(causes), "rarer cause", "rarer causes"), count(entries, "entry", "entries"))
}

// writeCauses gives each pattern a line of its own, since it is what people read, and must not be cut.
func writeCauses(out io.Writer, causes []dlq.Cause) error {
	rows := [][]string{{"CAUSE", "COUNT", "QUEUED", "HELD", "FIRST", "LAST", "EXAMPLE", "GROUP", "HANDLER"}}
	patterns := []string{""}
	for _, c := range causes {
		rows = append(rows, []string{
			c.ID, strconv.Itoa(c.Count), positive(c.Queued), positive(c.Held), utc(c.First), utc(c.Last), string(c.Example),
			show.Cell(c.Group, nameWidth), show.Cell(c.Handler, nameWidth),
		})
		if c.Pattern == "" {
			c.Pattern = "(no error)"
		}
		patterns = append(patterns, show.Line(show.WithoutPackages(c.Pattern)))
	}
	p := newPage(out)
	p.tableWithRemarks(fold(rows, patterns, p.width))
	return p.writeTo(out)
}

func positive(n int) string {
	if n == 0 {
		return "-"
	}
	return strconv.Itoa(n)
}

// Scripts depend on these fields: add to them, and change none.
type causeJSON struct {
	ID      string    `json:"id"`
	Group   string    `json:"group"`
	Handler string    `json:"handler"`
	Pattern string    `json:"pattern"`
	Example dlq.ID    `json:"example"`
	Count   int       `json:"count"`
	Queued  int       `json:"queued"`
	Held    int       `json:"held"`
	First   time.Time `json:"first,omitzero"`
	Last    time.Time `json:"last,omitzero"`
}

func newCauseJSON(c dlq.Cause) causeJSON {
	c.First, c.Last = show.InRange(c.First), show.InRange(c.Last)
	return causeJSON(c)
}
