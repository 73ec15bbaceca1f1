package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/cli/connect"
	"github.com/millrace/millrace/internal/cli/console"
)

// queueFlags are those that every dlq command takes.
type queueFlags struct {
	connection connect.Settings
	named      *pflag.FlagSet // those that the environment can set
	topic      string
	json       bool
	timeout    time.Duration
}

func dlqCommand() *cobra.Command {
	f := &queueFlags{named: pflag.NewFlagSet("", pflag.ContinueOnError)}
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "Look at a dead-letter queue, and ignore or process its entries",
		Long: `Look at a dead-letter queue, and ignore or process its entries.

--brokers and --topic name the queue. These two, --command-config and the TLS and
SASL flags can also come from the environment: MILLRACE_BROKERS, MILLRACE_TOPIC,
MILLRACE_SASL_PASSWORD and so on. A flag goes before the environment, and that
before --command-config.

A command gives up when the brokers leave a request unanswered for a minute.
The exit status is 1 if the command fails, or an entry fails again.`,
		Example: `  export MILLRACE_BROKERS=localhost:9092 MILLRACE_TOPIC=orders.dlq
  millrace dlq summary
  millrace dlq preview --error timeout
  millrace dlq process --all --error timeout --wait`,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			return fmt.Errorf("unknown command %q for 'millrace dlq': choose summary, preview, show, ignore, process or prune", args[0])
		},
	}
	f.connection.Declare(f.named)
	f.named.StringVar(&f.topic, "topic", "", "the dead-letter `topic`")
	flags := cmd.PersistentFlags()
	flags.AddFlagSet(f.named)
	flags.BoolVar(&f.json, "json", false, "write JSON, for scripts")
	flags.DurationVar(&f.timeout, "timeout", 0, "give up after this long, such as 5m")
	cmd.AddCommand(summaryCommand(f), previewCommand(f), showCommand(f), ignoreCommand(f), processCommand(f), pruneCommand(f))
	for _, sub := range cmd.Commands() {
		sub.ValidArgsFunction = cobra.NoFileCompletions
	}
	return cmd
}

// session is one run of a dlq command.
type session struct {
	*queueFlags
	ctx      context.Context
	cmd      *cobra.Command
	out      io.Writer
	queue    *dlq.Queue
	warnings *warnings
}

// run returns a cobra RunE that gives work the queue.
func (f *queueFlags) run(work func(s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := errors.Join(connect.FromEnvironment(f.named), check.NotNegative("--timeout", f.timeout)); err != nil {
			return err
		}
		brokers, config, err := f.connection.Resolve(f.named, func(warning string) { note(cmd, "warning: %s", warning) })
		if err != nil {
			return err
		}
		if f.topic = strings.TrimSpace(f.topic); f.topic == "" {
			return errors.New("no queue: give --topic or MILLRACE_TOPIC, such as orders.dlq")
		}
		s := &session{queueFlags: f, ctx: cmd.Context(), cmd: cmd, out: cmd.OutOrStdout(), warnings: &warnings{}}
		defer s.warnings.show(cmd)
		if s.queue, err = dlq.New(dlq.Config{Brokers: brokers, Topic: f.topic, OverwriteSaramaConfig: config}, s.warnings); err != nil {
			return err
		}
		if f.timeout > 0 {
			var cancel context.CancelFunc
			s.ctx, cancel = context.WithTimeoutCause(s.ctx, f.timeout, fmt.Errorf("--timeout (%v) is over", f.timeout))
			defer cancel()
		}
		err = work(s, args)
		// With SASL, the library explains an EOF itself.
		if errors.Is(err, sarama.ErrOutOfBrokers) && (errors.Is(err, io.EOF) && !config.Net.SASL.Enable || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, os.ErrDeadlineExceeded)) {
			err = fmt.Errorf("%w; if it is up, check the TLS and SASL settings", err)
		}
		return errors.Join(err, s.queue.Close())
	}
}

// reading shows a spinner while a large queue is read.
func reading[T any](s *session, read func() (T, error)) (T, error) {
	defer s.warnings.show(s.cmd) // before any question
	return console.Spin(s.cmd.ErrOrStderr(), "reading "+s.topic, read)
}
