package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/cli/terminal"
)

// groupFlags are those that every group command takes.
type groupFlags struct {
	*clusterFlags
	controlTopic string
}

func groupCommand() *cobra.Command {
	f := &groupFlags{clusterFlags: newClusterFlags()}
	cmd := &cobra.Command{
		Use:        "group",
		Aliases:    []string{"groups"},
		SuggestFor: []string{"status", "pause", "resume", "limit", "skip", "rewind"},
		Short:      "See what a consumer group is stuck on, and pause, limit, skip or rewind it",
		Long: `See what a consumer group is stuck on, and pause, limit, skip or rewind it.

Members report and obey if their SubscriberConfig has a Control. Of any other
group, list and status show what Kafka tells, and skip and rewind work while it
is stopped.

--brokers, --control-topic, --command-config and the TLS and SASL flags can also
come from the environment: MILLRACE_BROKERS, MILLRACE_CONTROL_TOPIC and so on. A
flag goes before the environment, and that before --command-config.

A command gives up when the brokers leave a request unanswered for a minute.
The exit status is 1 if the command fails, a member cannot apply a change, or a
partition does not move.`,
		Example: `  export MILLRACE_BROKERS=localhost:9092
  millrace group status billing
  millrace group pause billing orders --for 30m --reason 'the bank is down'
  millrace group skip billing orders/3@1042 --park`,
	}
	f.named.StringVar(&f.controlTopic, "control-topic", control.DefaultTopic, "the `topic` that the members' Control uses")
	f.equip(cmd, listCommand(f), statusCommand(f), pauseCommand(f), resumeCommand(f), limitCommand(f), skipCommand(f), rewindCommand(f))
	return cmd
}

// steering is one run of a group command.
type steering struct {
	invocation
	client       *control.Client
	controlTopic string
}

// run returns a cobra RunE that gives work a control client.
func (f *groupFlags) run(work func(s *steering, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return f.invoke(cmd, func(in invocation) error {
			topic := strings.TrimSpace(f.controlTopic)
			if topic == "" {
				return errors.New("--control-topic is empty; give a value, or leave it out")
			}
			client, err := control.New(control.Config{Brokers: in.brokers, Topic: topic, OverwriteSaramaConfig: in.sarama}, in.warnings)
			if err != nil {
				return inFlags(err)
			}
			return errors.Join(work(&steering{in, client, topic}, args), client.Close())
		})
	}
}

// calling shows a spinner during a call of the control client, and puts its error in the command's words.
func calling[T any](s *steering, label string, call func() (T, error)) (T, error) {
	defer s.warnings.show(s.cmd) // They come before any question.
	result, err := terminal.Spin(s.cmd.ErrOrStderr(), label, call)
	return result, inFlags(err)
}

// addAuthor declares the flags that say who acts, and why.
func addAuthor(cmd *cobra.Command, by, reason *string) {
	cmd.Flags().StringVar(reason, "reason", "", "why, as `text` for whoever looks later")
	cmd.Flags().StringVar(by, "by", "", "the `name` to record, instead of your user and host")
}
