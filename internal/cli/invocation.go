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

	"github.com/millrace/millrace/clientconfig"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/cli/connect"
)

// clusterFlags are those that every command which works on a cluster takes.
type clusterFlags struct {
	named   *pflag.FlagSet // holds the flags that the environment can set
	json    bool
	timeout time.Duration
}

func newClusterFlags() *clusterFlags {
	f := &clusterFlags{named: pflag.NewFlagSet("", pflag.ContinueOnError)}
	connect.Declare(f.named)
	return f
}

// equip makes parent a command that only has subcommands, and gives them all the flags.
func (f *clusterFlags) equip(parent *cobra.Command, subcommands ...*cobra.Command) {
	flags := parent.PersistentFlags()
	flags.AddFlagSet(f.named)
	flags.BoolVar(&f.json, "json", false, "write JSON, for scripts")
	flags.DurationVar(&f.timeout, "timeout", 0, "give up after this long, such as 5m")
	for _, sub := range subcommands {
		sub.ValidArgsFunction = cobra.NoFileCompletions
	}
	parent.AddCommand(subcommands...)
	parent.SuggestionsMinimumDistance = 2
	parent.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		names, last := convert(subcommands, (*cobra.Command).Name), len(subcommands)-1
		return fmt.Errorf("unknown command %q for '%s': choose %s or %s", args[0], cmd.CommandPath(), strings.Join(names[:last], ", "), names[last])
	}
}

// invocation is one run of a command on a cluster.
type invocation struct {
	ctx      context.Context // ends at Ctrl-C, or when --timeout is over
	cmd      *cobra.Command
	out      io.Writer
	json     bool
	brokers  []string
	sarama   *sarama.Config
	registry clientconfig.SchemaRegistry // has an empty URL if there is none
	warnings *warnings
}

// invoke reads the flags and the environment, and runs work.
func (f *clusterFlags) invoke(cmd *cobra.Command, work func(invocation) error) error {
	if err := check.NotNegative("--timeout", f.timeout); err != nil {
		return err
	}
	client, err := connect.Load(f.named)
	if err != nil {
		return err
	}
	for _, warning := range client.Warnings {
		note(cmd, "warning: %s", warning)
	}
	in := invocation{
		ctx: cmd.Context(), cmd: cmd, out: cmd.OutOrStdout(), json: f.json, warnings: &warnings{},
		brokers: client.Brokers, sarama: client.Sarama, registry: client.SchemaRegistry,
	}
	defer in.warnings.show(cmd)
	if f.timeout > 0 {
		var cancel context.CancelFunc
		in.ctx, cancel = context.WithTimeoutCause(in.ctx, f.timeout, fmt.Errorf("--timeout (%v) is over", f.timeout))
		defer cancel()
	}
	return in.withAdvice(work(in))
}

// withAdvice adds a likely cause to the error of a broker that hangs up or stays silent.
func (in invocation) withAdvice(err error) error {
	hungUp := errors.Is(err, io.EOF) && !in.sarama.Net.SASL.Enable // With SASL, the library explains an EOF itself.
	if errors.Is(err, sarama.ErrOutOfBrokers) && (hungUp || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, os.ErrDeadlineExceeded)) {
		return fmt.Errorf("%w; if it is up, check the TLS and SASL settings", err)
	}
	return err
}

// refuseEmpty fails if one of the flags is given with no value, so that an unset shell variable does not pass for a flag left out.
func refuseEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty; give a value, or leave it out", name)
		}
	}
	return nil
}
