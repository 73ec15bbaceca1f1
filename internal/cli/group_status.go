package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/cli/terminal"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/show"
)

// refreshEvery is the wait between the refreshes of --watch.
const refreshEvery = 2 * time.Second

func statusCommand(f *groupFlags) *cobra.Command {
	var watch, all bool
	cmd := &cobra.Command{
		Use:     "status GROUP",
		Aliases: []string{"describe"},
		Short:   "Show what needs attention in a group, and its partitions and members",
		Long: `Show what needs attention in a group, and then its partitions, its members and
the skips and rewinds of the last day. It changes nothing.

Of a large group it shows the partitions that need attention, and then those that
lag most. --all and --json show every one. Columns with nothing in them are left out.

--watch goes on until Ctrl-C or --timeout. It shows a refresh that fails, and tries again.`,
		Example: "  millrace group status billing\n  millrace group status billing --watch\n  millrace group status billing --json",
		Args:    takes(1, 1),
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "refresh every 2 s; with --json, write one value a line")
	cmd.Flags().BoolVar(&all, "all", false, "leave nothing out, however large the group is")
	cmd.RunE = f.run(func(s *steering, args []string) error {
		if watch {
			return s.watch(args[0], all)
		}
		status, err := s.status(args[0])
		switch {
		case err != nil:
			return err
		case s.json:
			return writeJSON(s.out, newStatusJSON(status))
		}
		return statusPage(s.out, status, all).writeTo(s.out)
	})
	return cmd
}

func (s *steering) status(group string) (control.Status, error) {
	return calling(s, "reading the group", func() (control.Status, error) { return s.client.Status(s.ctx, group) })
}

// watch shows the status until the command's context ends. That end is an error only if the last refresh failed, or none was made.
func (s *steering) watch(group string, all bool) error {
	var (
		seen    bool
		last    string // is the last page that was shown
		failure error  // is that of the last refresh that came to an end
	)
	for {
		status, err := s.status(group)
		switch {
		case err != nil && s.ctx.Err() != nil && (seen || failure != nil):
			return failure
		case err != nil && !seen && (s.ctx.Err() != nil || errors.Is(err, control.ErrNotFound)):
			return err
		}
		failure, seen = err, seen || err == nil
		switch {
		case failure != nil:
			err = s.showFailedRefresh(failure, last)
		case s.json:
			err = show.EncodeJSON(s.out, newStatusJSON(status), "")
		default:
			last = statusPage(s.out, status, all).String()
			err = terminal.Redraw(s.out, last)
		}
		if err != nil {
			return err
		}
		if !retry.Sleep(refreshEvery, s.ctx.Done()) {
			return failure
		}
	}
}

// showFailedRefresh keeps the last page on a terminal, under the failure.
func (s *steering) showFailedRefresh(failure error, last string) error {
	text := "The refresh at " + utc(time.Now()) + " failed, and is tried again: " + show.Text(s.withAdvice(failure).Error())
	if s.json || last == "" || !terminal.IsTerminal(s.out) {
		note(s.cmd, "%s", text)
		return nil
	}
	return terminal.Redraw(s.out, text+"\nWHAT FOLLOWS IS OLD.\n\n"+last)
}
