package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/terminal"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/show"
)

func republishes(o dlq.ProcessOptions) bool { return o.ToTopic != "" || o.ToSource }

func processCommand(f *queueFlags) *cobra.Command {
	var (
		o     dlq.ProcessOptions
		files editFlags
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
  millrace dlq process --all --cause 3f2a9c01b7de --rate 50 --max-failures 5
  millrace dlq process 0-42 --payload-file order.json --wait
  millrace dlq process --all --to-source --reason 'the sink is mended' --yes`,
	}
	selection, caution, flags := addSelection(cmd), addCaution(cmd, whenSeveral), cmd.Flags()
	flags.BoolVar(&o.Wait, "wait", false, "wait until each replay has an outcome")
	flags.Float64Var(&o.Rate, "rate", 0, "the most entries a second")
	flags.IntVar(&o.MaxFailures, "max-failures", 0, "stop once this many have failed again; implies --wait")
	flags.StringVar(&o.ToTopic, "to-topic", "", "republish to this `topic` instead, for every group that reads it")
	flags.BoolVar(&o.ToSource, "to-source", false, "republish each entry to the topic that it came from instead, for every group that reads it")
	flags.BoolVar(&o.KeepTimestamp, "keep-timestamp", false, "republish with the record's own timestamp, from which retention counts, and not the present time")
	flags.StringVar(&files.json, "json-file", "", "run one entry with this `file`'s JSON as its value, encoded by the entry's schema in the Schema Registry")
	flags.StringVar(&files.raw, "payload-file", "", "run one entry with this `file`'s bytes as its value; - is standard input")
	addAuthor(cmd, &o.By, &o.Reason)

	cmd.RunE = f.run(func(s *session, args []string) error {
		if err := refuseEmpty(cmd, "to-topic", "payload-file", "json-file"); err != nil {
			return err
		}
		switch {
		case o.ToSource && o.ToTopic != "":
			return errors.New("give --to-source or --to-topic, not both")
		case o.KeepTimestamp && !republishes(o):
			return errors.New("--keep-timestamp goes with --to-source or --to-topic; a replay keeps the timestamp anyway")
		case files.raw != "" && files.json != "":
			return errors.New("give --payload-file or --json-file, not both")
		}
		p, err := s.planProcess(selection, args, o)
		if err == nil {
			o.Edit, err = s.edit(files, p, caution)
		}
		if err != nil {
			return err
		}
		if len(p.ids) > 0 || len(p.unserved) == 0 && !s.explained(p) || s.json {
			err = s.processPlan(p, caution, o)
		}
		if err == nil && len(p.queued) > 0 && (o.Wait || o.MaxFailures > 0) && !caution.dryRun {
			err = s.awaitQueued(p.queued)
		}
		if n := len(p.unserved); n > 0 {
			problem := "no consumer serves replays for %s, first %s: use --to-topic or --to-source"
			if o.ToSource {
				problem = "no source topic is known for %s, first %s: use --to-topic"
			}
			return errors.Join(err, fmt.Errorf(problem+", or pass over them with --after or a filter",
				count(n, "entry", "entries"), p.unserved[0]))
		}
		return err
	})
	return cmd
}

func (s *session) processPlan(p plan, c *caution, o dlq.ProcessOptions) error {
	action := fmt.Sprintf("replay %s of %s", count(len(p.ids), "entry", "entries"), s.topic)
	switch entries := count(len(p.ids), "entry", "entries"); {
	case o.ToSource:
		action = fmt.Sprintf("republish %s (%s)", entries, p.sources.counts("%d to %s"))
	case o.ToTopic != "":
		action = fmt.Sprintf("republish %s to %s", entries, show.Line(o.ToTopic))
		if p.sources.of[o.ToTopic]+p.sources.of[""] < len(p.ids) {
			note(s.cmd, "warning: %s gets entries that came from another topic (%s). --to-source sends each to its own, and --source-topic chooses one topic's.",
				o.ToTopic, p.sources.counts("%d from %s"))
			c.unusual = terminal.IsTerminal(s.cmd.InOrStdin()) // A script that names one entry goes on without --yes.
		}
	}
	if o.Edit != nil {
		action += " with the file's payload"
	}
	if len(p.ids) > 0 { // finds a bad option, or a missing topic, before the question
		trial := o
		trial.DryRun = true
		if _, err := s.queue.Process(s.ctx, dlq.Query{IDs: p.ofEachSource}, trial); err != nil {
			return inFlags(err)
		}
	} else if !republishes(o) && !s.json {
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

// failedAgain lists the first of the entries that are left, and one error, which the list has no room for.
func (s *session) failedAgain(n int, ids []dlq.ID) error {
	if left, _ := s.queue.Preview(s.ctx, dlq.Query{IDs: ids, Limit: sampleSize}); len(left) > 0 { // the count matters more than the list
		_ = s.writeEntries(s.cmd.ErrOrStderr(), left)
		note(s.cmd, "%s", failure(left[0].ID, left[0].Error))
	}
	return fmt.Errorf("%s failed again", count(n, "entry", "entries"))
}

func (s *session) process(ids []dlq.ID, o dlq.ProcessOptions) error {
	waits := o.Wait || o.MaxFailures > 0 || republishes(o)
	label := "requesting"
	if waits {
		label = "processing"
	}
	bar := terminal.NewProgress(s.cmd.ErrOrStderr(), label, len(ids))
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
		text = fmt.Sprintf("Queued %s for replay. 'millrace dlq causes' shows what is left.", count(r.Queued, "entry", "entries"))
	}
	if err = inFlags(err); err == nil && r.Failed > 0 {
		err = s.failedAgain(r.Failed, ids)
	} else if r.Failed > 0 && !s.json {
		defer note(s.cmd, "'millrace dlq history' shows how they failed.")
	}
	return s.report(r, text, err)
}
