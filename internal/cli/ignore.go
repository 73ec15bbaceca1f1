package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/terminal"
)

func ignoreCommand(f *queueFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ignore [ID...]",
		Short: "Resolve entries without running them",
		Long: `Resolve entries without running them. This cannot be undone, but their records
stay in the topic until 'millrace dlq prune'.`,
		Example: "  millrace dlq ignore 0-42 0-57 --reason 'refunded by hand'\n  millrace dlq ignore --limit 1\n  millrace dlq ignore --all --error 'test order' --dry-run",
	}
	selection, caution := addSelection(cmd), addCaution(cmd, whenSeveral)
	var o dlq.IgnoreOptions
	addAuthor(cmd, &o.By, &o.Reason)
	cmd.RunE = f.run(func(s *session, args []string) error {
		p, err := s.planIgnore(selection, args)
		if err != nil {
			return err
		}
		if s.explained(p) {
			return nil
		}
		if ok, err := s.approve(caution, "ignore "+count(len(p.ids), "entry", "entries")+" of "+s.topic+" for good", len(p.ids), p.sample); !ok || err != nil {
			return err
		}
		result, err := terminal.Spin(cmd.ErrOrStderr(), "ignoring", func() (dlq.Result, error) { return s.queue.IgnoreWith(s.ctx, dlq.Query{IDs: p.ids}, o) })
		what := count(result.Resolved, "entry", "entries")
		if result.Resolved == 1 && len(p.ids) == 1 {
			what = "entry " + string(p.ids[0])
		}
		return s.report(result, "Ignored "+what+".", inFlags(err))
	})
	return cmd
}

func pruneCommand(f *queueFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete the records of resolved entries",
		Long: `Delete the records of resolved entries, and then their state. Kafka deletes only
from a partition's start, so those behind an unresolved entry stay. Their history
stays until it is 90 days old.`,
		Example: "  millrace dlq prune --dry-run\n  millrace dlq prune --yes",
		Args:    noArguments,
	}
	caution := addCaution(cmd, whenSeveral)
	force := cmd.Flags().Bool("force", false, "delete even if none of the records has dead-letter headers")
	cmd.RunE = f.run(func(s *session, _ []string) error {
		plan, err := reading(s, func() (dlq.PrunePlan, error) { return s.queue.PlanPrune(s.ctx) })
		if err != nil {
			return err
		}
		n := plan.Records
		if n > 0 && plan.Foreign == n && !*force {
			return fmt.Errorf("none of the %d resolved records has dead-letter headers, so %s may be a live topic; if it is not, add --force", n, s.topic)
		}
		if len(plan.KeptBy) > 0 && !s.json {
			defer note(cmd, "What lies behind an unresolved entry stays: %v.", plan.KeptBy[:min(len(plan.KeptBy), sampleSize)])
		}
		// With no record to delete, it still clears state that an earlier run left.
		if n > 0 || caution.dryRun {
			if ok, err := s.approve(caution, "delete "+count(n, "resolved record", "resolved records")+" from "+s.topic, n, nil); !ok || err != nil {
				return err
			}
		}
		result, err := terminal.Spin(cmd.ErrOrStderr(), "pruning", func() (dlq.Result, error) { return s.queue.Prune(s.ctx) })
		return s.report(result, "Deleted "+count(result.Resolved, "resolved record", "resolved records")+".", err)
	})
	return cmd
}
