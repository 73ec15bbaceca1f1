package cli

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
	"github.com/millrace/millrace/internal/show"
)

func listCommand(f *groupFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "list [TEXT]",
		Aliases: []string{"ls"},
		Short:   "List the consumer groups, with their members and lag; with TEXT, those whose names contain it",
		Example: "  millrace group list",
		Args:    cobra.MaximumNArgs(1),
		RunE: f.run(func(s *steering, args []string) error {
			groups, err := calling(s, "reading the groups", func() ([]control.Group, error) { return s.client.List(s.ctx) })
			if len(args) > 0 {
				groups = slices.DeleteFunc(groups, func(g control.Group) bool { return !strings.Contains(g.Name, args[0]) })
			}
			switch {
			case err != nil:
				return err
			case s.json:
				return writeJSON(s.out, convert(groups, newGroupJSON))
			case len(groups) == 0:
				_, err = fmt.Fprintln(s.out, "The cluster has no such consumer group that you may describe.")
				return err
			}
			defer s.warnOfGroups(groups)
			return writeGroups(s.out, groups)
		}),
	}
}

func writeGroups(out io.Writer, groups []control.Group) error {
	rows := [][]string{{"GROUP", "STATE", "MEMBERS", "REPORTING", "LAG", "STEERED", "TOPICS"}}
	for _, g := range groups {
		var orders []string
		if g.Paused {
			orders = append(orders, "paused")
		}
		if g.Limited {
			orders = append(orders, "limited")
		}
		lag := strconv.FormatInt(g.Lag, 10)
		if g.Warning != "" {
			lag += "?"
		}
		rows = append(rows, []string{
			show.Cell(g.Name, nameWidth), groupinfo.State(g.State), strconv.Itoa(g.Members), strconv.Itoa(g.Reporting), lag,
			cellOf(orders), show.Cell(groupinfo.Some(g.Topics), 2*nameWidth),
		})
	}
	p := newPage(out)
	p.table(rows)
	return p.writeTo(out)
}

// warnOfGroups shows each warning once, since a denied control topic gives all groups the same.
func (s *steering) warnOfGroups(groups []control.Group) {
	var warnings []string
	names := map[string][]string{}
	for _, g := range groups {
		if g.Warning != "" && names[g.Warning] == nil {
			warnings = append(warnings, g.Warning)
		}
		names[g.Warning] = append(names[g.Warning], g.Name)
	}
	for _, warning := range warnings {
		note(s.cmd, "warning: %s", show.Line(groupinfo.Some(names[warning])+": "+warning))
	}
}
