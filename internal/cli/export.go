package cli

import (
	"bufio"
	"errors"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/show"
)

func exportCommand(f *queueFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [ID...]",
		Short: "Write entries as JSON Lines",
		Long: `Write the unresolved entries that match as JSON Lines, oldest first: one object
a line, with the fields of 'show --json'. It works on a queue of any size.`,
		Example: "  millrace dlq export > orders.jsonl\n  millrace dlq export --cause 3f2a9c01b7de | jq -r .key",
	}
	filters := addFilters(cmd)
	filters.addPaging(0, "the most to write; 0 for all")
	cmd.RunE = f.run(func(s *session, args []string) error {
		query, err := filters.build(args)
		if err != nil {
			return err
		}
		out, n := bufio.NewWriter(s.out), 0
		for e, err := range s.queue.Entries(s.ctx, query) {
			if err == nil {
				err = show.EncodeJSON(out, s.decode(e).JSON(), "")
			}
			if err != nil {
				return errors.Join(err, out.Flush())
			}
			n++
		}
		if err := out.Flush(); err != nil {
			return err
		}
		note(cmd, "Exported %s.", count(n, "entry", "entries"))
		if n == 0 {
			s.adviseOnFilters(query)
		}
		return nil
	})
	return cmd
}
