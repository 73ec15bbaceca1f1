// Package cli is the millrace command.
package cli

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/show"
)

// Run runs the command line and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "millrace",
		Short:         "Millrace is a Kafka Pub/Sub for Watermill",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(consoleCommand(), demoCommand(), dlqCommand(), groupCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	if err := root.ExecuteContext(ctx); err != nil {
		if ctx.Err() != nil {
			_, _ = fmt.Fprintln(stderr) // past the terminal's ^C
		}
		note(root, "millrace: %v", err)
		return 1
	}
	return 0
}

// note tells people something, and keeps out of what a script reads.
func note(cmd *cobra.Command, format string, values ...any) {
	_, _ = fmt.Fprintln(cmd.ErrOrStderr(), show.Text(fmt.Sprintf(format, values...)))
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
