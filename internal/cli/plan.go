package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/dlq"
)

// sampleSize is how many entries a dry run or a question lists.
const sampleSize = 10

// whenSeveral says when the dlq commands ask.
const whenSeveral = "before acting on more than one"

func addSelection(cmd *cobra.Command) *queryFlags {
	q := addFilters(cmd)
	q.addPaging(0, "take the oldest `N` that match; 1 is the next entry")
	cmd.Flags().BoolVar(&q.query.All, "all", false, "take every entry that matches")
	return q
}

// plan is the entries that a command will act on. It acts by their IDs, so what is parked while it asks is left alone.
type plan struct {
	ids, unserved []dlq.ID // the second cannot run in the way that was asked for
	sources       tally    // counts ids by their source topic
	sample        []dlq.Entry
	queued        []dlq.ID // named, and passed over
	ofEachSource  []dlq.ID // the first of ids from each source topic
	named         bool     // the entries were chosen by ID
}

func (q *queryFlags) buildBounded(args []string) (dlq.Query, error) {
	query, err := q.build(args)
	if err == nil && len(query.IDs) == 0 && query.Limit == 0 && !query.All {
		err = errors.New("say which entries: give IDs, --limit N (1 for the next) or --all")
	}
	return query, err
}

func (s *session) planIgnore(selection *queryFlags, args []string) (p plan, err error) {
	query, err := selection.buildBounded(args)
	if err != nil {
		return p, err
	}
	_, err = reading(s, func() (none struct{}, err error) {
		for e, err := range s.queue.Entries(s.ctx, query) {
			if err != nil {
				return none, err
			}
			p.add(e)
		}
		return none, nil
	})
	if err != nil {
		return p, err
	}
	s.doubtTopic(p.sample)
	err = s.explainRest(query, &p, false)
	return p, err
}

func (p *plan) add(e dlq.Entry) {
	p.ids = append(p.ids, e.ID)
	if p.sources.add(e.Record.Topic); p.sources.of[e.Record.Topic] == 1 {
		p.ofEachSource = append(p.ofEachSource, e.ID)
	}
	switch {
	case len(p.sample) < sampleSize:
		p.sample = append(p.sample, e)
	case p.sources.of[e.Record.Topic] == 1 && len(p.sample) < 2*sampleSize: // An entry from another topic must not hide among many.
		p.sample = append(p.sample, e)
	}
}

func (s *session) planProcess(selection *queryFlags, args []string, asked dlq.ProcessOptions) (plan, error) {
	query, err := selection.buildBounded(args)
	if err != nil {
		return plan{}, err
	}
	var p plan
	replays := !republishes(asked)
	o := dlq.ProcessOptions{DryRun: true, Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
		if replays && !e.Replayable || asked.ToSource && e.Record.Topic == "" {
			p.unserved = append(p.unserved, e.ID)
		} else {
			p.add(e)
		}
		return nil, dlq.ErrIgnore
	}}
	if !replays {
		o.Handler = func(*message.Message) error { return nil } // never called, but makes it take Queued entries too
	}
	_, err = reading(s, func() (dlq.Result, error) { return s.queue.Process(s.ctx, query, o) })
	if err != nil {
		return plan{}, err
	}
	s.doubtTopic(p.sample)
	err = s.explainRest(query, &p, replays)
	return p, err
}

// explainRest says why entries that were named are not in the plan.
func (s *session) explainRest(query dlq.Query, p *plan, replays bool) error {
	p.named = len(query.IDs) > 0
	rest := without(convert(query.IDs, canonical), slices.Concat(p.ids, p.unserved))
	if len(rest) == 0 {
		return nil
	}
	unresolved, err := s.queue.Preview(s.ctx, dlq.Query{IDs: rest})
	if err != nil {
		return err
	}
	var present, held, others []dlq.ID
	for _, e := range unresolved {
		present = append(present, e.ID)
		switch {
		case e.State == dlq.Queued && replays:
			p.queued = append(p.queued, e.ID)
		case e.State == dlq.Held && replays:
			held = append(held, e.ID)
		default:
			others = append(others, e.ID)
		}
	}
	s.notePassedOver(without(rest, present), "Already resolved: %s. 'millrace dlq history ID' tells what was done.")
	s.notePassedOver(p.queued, "Already queued: %s.")
	s.notePassedOver(held, "Held, and will follow once the entry before is resolved: %s.")
	s.notePassedOver(others, "Left out by the other flags: %s.")
	return nil
}

// canonical writes a valid ID as the queue does, without leading zeros.
func canonical(id dlq.ID) dlq.ID {
	var partition, offset int64
	_, _ = fmt.Sscanf(string(id), "%d-%d", &partition, &offset) // The queue has accepted it.
	return dlq.ID(fmt.Sprintf("%d-%d", partition, offset))
}

// without returns the IDs that are not among others, each once.
func without(ids, others []dlq.ID) (rest []dlq.ID) {
	if len(ids) == 0 {
		return nil
	}
	seen := make(map[dlq.ID]bool, len(others))
	for _, id := range others {
		seen[id] = true
	}
	for _, id := range ids {
		if !seen[id] {
			seen[id], rest = true, append(rest, id)
		}
	}
	return rest
}

func (s *session) notePassedOver(ids []dlq.ID, format string) {
	var names tally
	for _, id := range ids {
		names.add(string(id))
	}
	if len(ids) > 0 && !s.json {
		note(s.cmd, format, names.list())
	}
}

// explained reports whether there is nothing to do, and explainRest has said why.
func (s *session) explained(p plan) bool { return p.named && len(p.ids) == 0 && !s.json }

// doubtTopic warns if the entries look like the records of a live topic.
func (s *session) doubtTopic(entries []dlq.Entry) {
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e dlq.Entry) bool { return e.Record.Topic+e.Handler+e.Error != "" }) {
		s.warnOfTopic()
	}
}

func (s *session) warnOfTopic() {
	if !s.json {
		note(s.cmd, "warning: these records have no dead-letter headers. Is %s really a dead-letter queue?", s.topic)
	}
}

// approve reports whether to go on with an action on n records, such as "ignore 3 entries". If not, the output is written.
func (s *session) approve(c *caution, action string, n int, sample []dlq.Entry) (bool, error) {
	list := func(out io.Writer) error {
		if len(sample) == 0 {
			return nil
		}
		err := s.writeEntries(out, sample)
		if err == nil && n > len(sample) {
			_, err = fmt.Fprintf(out, "and %d more\n", n-len(sample))
		}
		return err
	}
	switch {
	case s.json && (c.dryRun || n == 0):
		return false, writeJSON(s.out, resultJSON{Matched: n, DryRun: c.dryRun})
	case n == 0:
		_, err := fmt.Fprintf(s.out, "Nothing to %s in %s. (A misspelt topic or filter looks the same.)\n", strings.Fields(action)[0], s.topic)
		return false, err
	case c.dryRun:
		err := list(s.out)
		if err == nil {
			_, err = fmt.Fprintf(s.out, "Dry run: would %s.\n", action)
		}
		return false, err
	case n == 1 && !c.unusual || c.yes:
		return true, nil
	}
	return true, s.confirm(action, list)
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
