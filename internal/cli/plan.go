package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/console"
)

// sampleSize is how many entries a dry run or a question lists.
const sampleSize = 10

// caution is the flags of a command that changes the queue.
type caution struct{ dryRun, yes bool }

func addCaution(cmd *cobra.Command) *caution {
	c := &caution{}
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "only say what would be done")
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask before acting on more than one; needed without a terminal")
	return c
}

func addSelection(cmd *cobra.Command) *queryFlags {
	q := addFilters(cmd)
	q.addPaging(0, "take the oldest `N` that match; 1 is the next entry")
	cmd.Flags().BoolVar(&q.query.All, "all", false, "take every entry that matches")
	return q
}

// plan is the entries that a command will act on. It acts by their IDs, so what is parked while it asks is left alone.
type plan struct {
	ids, unserved []dlq.ID // the second are not replayable, and are left out of a plan for replays
	sample        []dlq.Entry
}

func (s *session) plan(selection *queryFlags, args []string, replays bool) (plan, error) {
	query, err := selection.build(args)
	switch {
	case err != nil:
		return plan{}, err
	case len(query.IDs) == 0 && query.Limit == 0 && !query.All:
		return plan{}, errors.New("say which entries: give IDs, --limit N (1 for the next) or --all")
	}
	var p plan
	o := dlq.ProcessOptions{DryRun: true, Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		if replays && !e.Replayable {
			p.unserved = append(p.unserved, e.ID)
		} else if p.ids = append(p.ids, e.ID); len(p.sample) < sampleSize {
			p.sample = append(p.sample, e)
		}
		return nil, dlq.ErrIgnore
	}}
	if !replays {
		o.Handler = func(*message.Message) error { return nil } // never called, but makes it take Queued entries too
	}
	_, err = reading(s, func() (dlq.Result, error) { return s.queue.Process(s.ctx, query, o) })
	if err != nil {
		return plan{}, fmt.Errorf("cannot read queue %q: %w", s.topic, errors.Unwrap(err))
	}
	return p, nil
}

// approve reports whether to go on with an action on n records, such as "ignore 3 entries". If not, the output is written.
func (s *session) approve(c *caution, action string, n int, sample []dlq.Entry) (bool, error) {
	list := func(s *session) error {
		if len(sample) == 0 {
			return nil
		}
		err := writeEntries(s.out, sample)
		if err == nil && n > len(sample) {
			_, err = fmt.Fprintf(s.out, "and %d more\n", n-len(sample))
		}
		return err
	}
	switch {
	case s.json && (c.dryRun || n == 0):
		return false, writeJSON(s.out, resultJSON{Matched: n, DryRun: c.dryRun})
	case n == 0:
		_, err := fmt.Fprintf(s.out, "Nothing to %s in %s.\n", strings.Fields(action)[0], s.topic)
		return false, err
	case c.dryRun:
		err := list(s)
		if err == nil {
			_, err = fmt.Fprintf(s.out, "Dry run: would %s.\n", action)
		}
		return false, err
	case n == 1 || c.yes:
		return true, nil
	case !console.IsTerminal(s.cmd.InOrStdin()):
		return false, fmt.Errorf("this would %s, and there is no terminal to ask at; add --yes, or --dry-run to look first", action)
	}

	aside := *s
	aside.out = s.cmd.ErrOrStderr()
	if err := list(&aside); err != nil {
		return false, err
	}
	return true, aside.ask(strings.ToUpper(action[:1]) + action[1:] + "? [y/N] ")
}

func (s *session) ask(question string) error {
	_, _ = fmt.Fprint(s.out, question)
	answers := make(chan string, 1)
	go func() { // a read of a terminal cannot be cancelled; the process ends soon after the context
		answer, _ := bufio.NewReader(s.cmd.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
		return errors.New("not confirmed; nothing was done")
	case <-s.ctx.Done():
		return fmt.Errorf("nothing was done: %w", context.Cause(s.ctx))
	}
}

// report writes a result, also that of an operation which then failed with err.
func (s *session) report(result dlq.Result, text string, err error) error {
	var failure error
	switch {
	case s.json:
		failure = writeJSON(s.out, resultJSON{result.Matched, result.Resolved, result.Queued, result.Failed, false})
	case err == nil || result.Resolved+result.Queued+result.Failed > 0:
		_, failure = fmt.Fprintln(s.out, text)
	}
	return errors.Join(err, failure)
}
