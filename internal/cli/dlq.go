package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/connect"
	"github.com/millrace/millrace/internal/cli/terminal"
	"github.com/millrace/millrace/schemaregistry"
)

// queueFlags are those that every dlq command takes.
type queueFlags struct {
	*clusterFlags
	topic string
}

func dlqCommand() *cobra.Command {
	f := &queueFlags{clusterFlags: newClusterFlags()}
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "Look at a dead-letter queue, and ignore or process its entries",
		Long: `Look at a dead-letter queue, and ignore or process its entries.

--brokers and --topic name the queue. These two, --command-config and the TLS and
SASL flags can also come from the environment: MILLRACE_BROKERS, MILLRACE_TOPIC,
MILLRACE_SASL_PASSWORD and so on. A flag goes before the environment, and that
before --command-config.

A Schema Registry takes MILLRACE_SCHEMA_REGISTRY, and for its login
MILLRACE_SCHEMA_REGISTRY_USERNAME and MILLRACE_SCHEMA_REGISTRY_PASSWORD. OAuth
takes MILLRACE_OAUTH_TOKEN_URL, MILLRACE_OAUTH_CLIENT_ID,
MILLRACE_OAUTH_CLIENT_SECRET, MILLRACE_OAUTH_SCOPE and MILLRACE_OAUTH_EXTENSIONS.

A command gives up when the brokers leave a request unanswered for a minute.
The exit status is 1 if the command fails, or an entry fails again.`,
		Example: `  export MILLRACE_BROKERS=localhost:9092 MILLRACE_TOPIC=orders.dlq
  millrace dlq causes
  millrace dlq preview --cause 3f2a9c01b7de
  millrace dlq process --all --cause 3f2a9c01b7de --reason 'the bank is back' --wait`,
	}
	connect.DeclareRegistry(f.named)
	f.named.StringVar(&f.topic, "topic", "", "the dead-letter `topic`")
	f.equip(cmd, causesCommand(f), summaryCommand(f), previewCommand(f), showCommand(f), exportCommand(f),
		ignoreCommand(f), processCommand(f), historyCommand(f), pruneCommand(f))
	return cmd
}

// session is one run of a dlq command.
type session struct {
	invocation
	topic string
	queue *dlq.Queue

	codec        dlq.Codec // is nil without a Schema Registry
	decodeFailed bool
}

// run returns a cobra RunE that gives work the queue.
func (f *queueFlags) run(work func(s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return f.invoke(cmd, func(in invocation) (err error) {
			s := &session{invocation: in, topic: strings.TrimSpace(f.topic)}
			if s.topic == "" {
				return errors.New("no queue: give --topic or MILLRACE_TOPIC, such as orders.dlq")
			}
			if s.codec, err = in.newCodec(); err != nil {
				return err
			}
			if s.queue, err = dlq.New(dlq.Config{Brokers: in.brokers, Topic: s.topic, OverwriteSaramaConfig: in.sarama, Codec: s.codec}, in.warnings); err != nil {
				return err
			}
			return errors.Join(work(s, args), s.queue.Close())
		})
	}
}

// newCodec returns the Schema Registry's codec, or nil if there is no registry.
func (in invocation) newCodec() (dlq.Codec, error) {
	r := in.registry
	if r.URL == "" {
		return nil, nil
	}
	codec, err := schemaregistry.New(schemaregistry.Config{URL: r.URL, Username: r.Username, Password: r.Password, Token: r.Token, TLS: r.TLS})
	if err != nil {
		return nil, err
	}
	return codec, nil
}

// reading shows a spinner while a large queue is read.
func reading[T any](s *session, read func() (T, error)) (T, error) {
	defer s.warnings.show(s.cmd) // before any question
	return terminal.Spin(s.cmd.ErrOrStderr(), "reading "+s.topic, read)
}
