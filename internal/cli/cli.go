// Package cli is the millrace command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/demo"
)

// Run runs the command line and returns its exit status.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "millrace",
		Short:         "Millrace is a Kafka Pub/Sub for Watermill",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(demoCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	if err := root.ExecuteContext(ctx); err != nil {
		if ctx.Err() != nil {
			_, _ = fmt.Fprintln(stderr) // past the terminal's ^C
		}
		_, _ = fmt.Fprintln(stderr, "millrace:", printable(err.Error()))
		return 1
	}
	return 0
}

func demoCommand() *cobra.Command {
	var brokers []string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run one Router handler under each consumption model, and compare them",
		Long: `Run one Router handler under each consumption model, and compare them.

It starts an embedded broker on loopback. With --brokers it uses that cluster
instead: it creates a topic and groups named millrace-demo-*, and deletes them
when it ends. It fails if a message is lost.`,
		Example: "  millrace demo\n  millrace demo --brokers localhost:9092",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for i := range brokers {
				brokers[i] = strings.TrimSpace(brokers[i])
			}
			brokers = slices.DeleteFunc(brokers, func(broker string) bool { return broker == "" })
			if cmd.Flags().Changed("brokers") && len(brokers) == 0 {
				return errors.New("--brokers is empty; give host:port, or leave it out for the embedded broker")
			}
			for _, broker := range brokers {
				if _, _, err := net.SplitHostPort(broker); err != nil {
					return fmt.Errorf("--brokers takes host:port: %w", err)
				}
			}
			return demo.Run(cmd.Context(), brokers, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	cmd.Flags().StringSliceVar(&brokers, "brokers", nil, "comma-separated `host:port` list of a real cluster")
	return cmd
}

// printable keeps a broker's or a user's control characters from the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
