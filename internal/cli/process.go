package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/console"
	"github.com/millrace/millrace/internal/retry"
)

// asFlags puts the library's errors in the command's words.
var asFlags = strings.NewReplacer("MaxFailures", "--max-failures", "invalid Rate", "invalid --rate", "invalid ToTopic", "invalid --to-topic")

func processCommand(f *queueFlags) *cobra.Command {
	var (
		o           dlq.ProcessOptions
		payloadFile string
	)
	cmd := &cobra.Command{
		Use:     "process [ID...]",
		Aliases: []string{"replay", "retry"},
		Short:   "Run entries again, in the consumer that failed",
		Long: `Run entries again, once each, in the consumer group that failed and no other.

It stores a request, which the consumer serves now or when it is back. An entry
that succeeds is resolved; one that fails stays, with its new error. Entries that
are held or already queued are passed over.`,
		Example: `  millrace dlq process --limit 1 --wait
  millrace dlq process --all --error timeout --rate 50 --max-failures 5
  millrace dlq process 0-42 --payload-file order.json --wait
  millrace dlq process --all --to-topic orders.retry --yes`,
	}
	selection, caution, flags := addSelection(cmd), addCaution(cmd, whenSeveral), cmd.Flags()
	flags.BoolVar(&o.Wait, "wait", false, "wait until each replay has an outcome")
	flags.Float64Var(&o.Rate, "rate", 0, "the most entries a second")
	flags.IntVar(&o.MaxFailures, "max-failures", 0, "stop once this many have failed again; implies --wait")
	flags.StringVar(&o.ToTopic, "to-topic", "", "republish to this `topic` instead, for every group that reads it")
	flags.StringVar(&payloadFile, "payload-file", "", "run one entry with this `file`'s bytes as its value; - is standard input")

	cmd.RunE = f.run(func(s *session, args []string) error {
		if err := refuseEmpty(cmd, "to-topic", "payload-file"); err != nil {
			return err
		}
		p, err := s.planProcess(selection, args, o.ToTopic == "")
		if err == nil && payloadFile != "" {
			o.Edit, err = s.payloadEdit(payloadFile, p, caution.yes)
		}
		if err != nil {
			return err
		}
		if len(p.ids) > 0 || len(p.unserved)+len(p.queued) == 0 || s.json {
			err = s.processPlan(p, caution, o)
		}
		if err == nil && len(p.queued) > 0 && (o.Wait || o.MaxFailures > 0) && !caution.dryRun {
			err = s.awaitQueued(p.queued)
		}
		if n := len(p.unserved); n > 0 {
			return errors.Join(err, fmt.Errorf("no consumer serves replays for %s, first %s: use --to-topic, or pass over them with --after or a filter",
				count(n, "entry", "entries"), p.unserved[0]))
		}
		return err
	})
	return cmd
}

func (s *session) processPlan(p plan, c *caution, o dlq.ProcessOptions) error {
	action := fmt.Sprintf("replay %s of %s", count(len(p.ids), "entry", "entries"), s.topic)
	if o.ToTopic != "" {
		action = fmt.Sprintf("republish %s to %s", count(len(p.ids), "entry", "entries"), console.Line(o.ToTopic))
	}
	if len(p.ids) > 0 { // finds a bad option before the question
		trial := o
		trial.DryRun = true
		if _, err := s.queue.Process(s.ctx, dlq.Query{IDs: p.ids[:1]}, trial); err != nil {
			return errors.New(asFlags.Replace(err.Error()))
		}
	} else if o.ToTopic == "" && !s.json {
		defer note(s.cmd, "Entries that are held or already queued are passed over.")
	}
	if ok, err := s.approve(c, action, len(p.ids), p.sample); !ok || err != nil {
		return err
	}
	return s.process(p.ids, o)
}

// awaitQueued waits for the outcomes of requests that were made before.
func (s *session) awaitQueued(ids []dlq.ID) error {
	for {
		left, err := s.queue.Preview(s.ctx, dlq.Query{IDs: ids})
		switch {
		case err != nil:
			return fmt.Errorf("still queued: %w", err)
		case len(left) == 0:
			note(s.cmd, "Those that were queued are now resolved.")
			return nil
		case !slices.ContainsFunc(left, func(e dlq.Entry) bool { return e.State == dlq.Queued }):
			return s.failedAgain(len(left), ids)
		}
		retry.Sleep(500*time.Millisecond, s.ctx.Done())
	}
}

// failedAgain lists the first of the entries that are left.
func (s *session) failedAgain(n int, ids []dlq.ID) error {
	if left, _ := s.queue.Preview(s.ctx, dlq.Query{IDs: ids, Limit: sampleSize}); len(left) > 0 { // the count matters more than the list
		_ = writeEntries(s.cmd.ErrOrStderr(), left)
	}
	return fmt.Errorf("%s failed again", count(n, "entry", "entries"))
}

func (s *session) process(ids []dlq.ID, o dlq.ProcessOptions) error {
	waits := o.Wait || o.MaxFailures > 0 || o.ToTopic != ""
	label := "requesting"
	if waits {
		label = "processing"
	}
	bar := console.NewProgress(s.cmd.ErrOrStderr(), label, len(ids))
	o.OnProgress = func(r dlq.Result) {
		if !waits {
			r.Resolved += r.Queued
		}
		bar.Set(r.Resolved + r.Failed)
	}
	r, err := s.queue.Process(s.ctx, dlq.Query{IDs: ids}, o)
	bar.End()

	text := fmt.Sprintf("Of %s: %d resolved, %d failed again, %d queued.", count(r.Matched, "entry", "entries"), r.Resolved, r.Failed, r.Queued)
	if !waits {
		text = fmt.Sprintf("Queued %s for replay. 'millrace dlq summary' shows what is left.", count(r.Queued, "entry", "entries"))
	}
	if err != nil {
		err = errors.New(asFlags.Replace(err.Error()))
	} else if r.Failed > 0 {
		err = s.failedAgain(r.Failed, ids)
	}
	return s.report(r, text, err)
}
