package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/connect"
	"github.com/millrace/millrace/internal/cli/serve"
)

// consolePatience bounds each wait for the brokers, so that a page soon names one that is down.
const consolePatience = 10 * time.Second

// consoleFlags are those of the console command. Only the cluster's, the topics and the registry can come from the environment.
type consoleFlags struct {
	*clusterFlags
	topics                 []string
	controlTopic           string
	noGroups, allowChanges bool
	server                 serve.Options
}

func consoleCommand() *cobra.Command {
	f := &consoleFlags{clusterFlags: newClusterFlags()}
	cmd := &cobra.Command{
		Use:        "console",
		SuggestFor: []string{"ui", "web", "serve", "dashboard"},
		Short:      "Serve a web console for dead letters and consumer groups",
		Long: `Serve a web console for dead letters and consumer groups, until Ctrl-C.

It shows the cluster's groups, and each queue that --topic names. It is
read-only without --allow-changes.

On loopback it needs no login, and acts as your user. Any other address needs
--htpasswd, or --user-header with --trusted-proxy.

--brokers, --topic, --control-topic, --schema-registry, --command-config and the
--tls and --sasl flags can also come from the environment, as for 'millrace dlq'.`,
		Example: `  millrace console --brokers localhost:9092 --topic orders.dlq --allow-changes
  millrace console --topic orders.dlq --listen :8443 --allow-host ops.example \
    --https-cert cert.pem --https-key key.pem --htpasswd users \
    --allow-changes --may-act on-call`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	connect.DeclareRegistry(f.named)
	f.named.StringSliceVar(&f.topics, "topic", nil, "a dead-letter `topic` to show; repeat it for more")
	f.named.StringVar(&f.controlTopic, "control-topic", control.DefaultTopic, "the `topic` that the members' Control uses")
	flags, who := cmd.Flags(), &f.server.Access
	flags.AddFlagSet(f.named)
	flags.BoolVar(&f.noGroups, "no-groups", false, "leave consumer groups out")
	flags.BoolVar(&f.allowChanges, "allow-changes", false, "let users replay, edit, ignore, pause, skip and so on")
	flags.StringVar(&f.server.Listen, "listen", "127.0.0.1:8080", "`host:port` to serve on; port 0 takes a free one")
	flags.StringVar(&f.server.CertFile, "https-cert", "", "PEM `file` of the console's own certificate, to serve HTTPS")
	flags.StringVar(&f.server.KeyFile, "https-key", "", "PEM `file` of its key, unless that is in the same file")
	flags.StringSliceVar(&who.Hosts, "allow-host", nil, "host `names` to answer to, beside localhost")
	flags.StringVar(&who.Htpasswd, "htpasswd", "", "`file` of users who may log in, from 'htpasswd -B'")
	flags.StringVar(&who.UserHeader, "user-header", "", "the `header` in which a proxy names the user")
	flags.StringSliceVar(&who.Proxies, "trusted-proxy", nil, "IP `addresses` or CIDR ranges of that proxy")
	flags.StringSliceVar(&who.MayAct, "may-act", nil, "only these `users` may make changes")
	flags.StringSliceVar(&who.MaySeePayloads, "may-see-payloads", nil, "only these `users` see keys, headers and values; '' for nobody")
	return cmd
}

func (f *consoleFlags) run(cmd *cobra.Command) error {
	if err := refuseEmpty(cmd, "htpasswd", "user-header", "https-cert", "https-key"); err != nil {
		return err
	}
	who := &f.server.Access
	for _, list := range []*[]string{&who.Hosts, &who.Proxies, &who.MayAct, &who.MaySeePayloads} {
		*list = cleaned(*list)
	}
	if who.MayAct != nil && !f.allowChanges {
		return errors.New("--may-act needs --allow-changes; without that nobody may act")
	}
	server, err := serve.New(cmd.Context(), f.server)
	if err != nil {
		return err
	}
	return f.invoke(cmd, func(in invocation) error { return f.serve(in, server) })
}

func (f *consoleFlags) serve(in invocation, server *serve.Server) (err error) {
	topics, controlTopic := cleaned(f.topics), strings.TrimSpace(f.controlTopic)
	switch {
	case len(topics) == 0 && in.cmd.Flags().Changed("topic"):
		return errors.New("--topic is empty; give a value, or leave it out")
	case len(topics) == 0 && f.noGroups:
		return errors.New("nothing to show: --no-groups needs --topic or MILLRACE_TOPIC, such as orders.dlq")
	case controlTopic == "" && !f.noGroups:
		return errors.New("--control-topic is empty; give a value, or --no-groups to leave groups out")
	}
	in.sarama.Metadata.Timeout = consolePatience
	errorLog := serve.NewErrorLog(in.cmd.ErrOrStderr())
	config := console.Config{AllowChanges: f.allowChanges}
	if config.Codec, err = in.newCodec(); err != nil {
		return err
	}
	for _, topic := range topics {
		queue, invalid := dlq.New(dlq.Config{Brokers: in.brokers, Topic: topic, OverwriteSaramaConfig: in.sarama, Codec: config.Codec}, errorLog)
		if invalid != nil {
			return fmt.Errorf("--topic: %w", invalid)
		}
		defer func() { err = errors.Join(err, queue.Close()) }()
		config.Queues = append(config.Queues, queue)
	}
	if !f.noGroups {
		if config.Control, err = control.New(control.Config{Brokers: in.brokers, Topic: controlTopic, OverwriteSaramaConfig: in.sarama}, errorLog); err != nil {
			return inFlags(err)
		}
		defer func() { err = errors.Join(err, config.Control.Close()) }()
	}

	for _, warning := range server.Warnings {
		note(in.cmd, "warning: %s", warning)
	}
	mode := "It is read-only; --allow-changes lets you act."
	if f.allowChanges {
		mode = "Changes are allowed."
	}
	return server.Run(in.ctx, config, errorLog, func(url string) {
		_, _ = fmt.Fprintf(in.out, "The console is at %s\n%s Ctrl-C ends it.\n", url, mode)
	})
}

// cleaned trims a flag's values, and drops the empty and the repeated ones. The result is nil only if the flag was left out.
func cleaned(values []string) []string {
	kept := values[:0:0]
	for _, value := range values {
		if value = strings.TrimSpace(value); value != "" && !slices.Contains(kept, value) {
			kept = append(kept, value)
		}
	}
	return kept
}
