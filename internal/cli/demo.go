package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/demo"
	"github.com/millrace/millrace/internal/input"
)

func demoCommand() *cobra.Command {
	var o demo.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Compare the consumption models, and show an outage and the dead-letter queue",
		Long: `Run one Router handler under each consumption model, and compare them. Take the
handler's database down, with and without the breaker. Then park some bad
messages, preview them, ignore one and process the rest.

With --keep it then serves the web console on loopback, with a day of dead
letters and some running groups, to try that, 'millrace dlq' and 'millrace group'
on. It stays up until Ctrl-C, or for 4 hours.

It starts an embedded broker on loopback. With --brokers it uses that cluster
instead: it creates topics and groups named millrace-demo-*, and deletes them
when it ends. It fails if a message is lost, or a step gets no answer for 30 s.`,
		Example: "  millrace demo\n  millrace demo --keep\n  millrace demo --brokers localhost:9092",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Brokers, err = input.Brokers("--brokers", o.Brokers...); err != nil {
				return err
			}
			if cmd.Flags().Changed("brokers") && len(o.Brokers) == 0 {
				return errors.New("--brokers is empty; give host:port, or leave it out for the embedded broker")
			}
			return demo.Run(cmd.Context(), o, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	cmd.Flags().StringSliceVar(&o.Brokers, "brokers", nil, "comma-separated `host:port` list of a real cluster")
	cmd.Flags().BoolVar(&o.Keep, "keep", false, "stay up, with the web console and data to practise on")
	return cmd
}
