package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
	"github.com/millrace/millrace/internal/show"
)

// addRequestFlags declares what skip and rewind have in common.
func addRequestFlags(cmd *cobra.Command, by, reason *string, expiry *time.Duration) *caution {
	addAuthor(cmd, by, reason)
	cmd.Flags().Var((*span)(expiry), "expires", "drop the request if no member takes it up within this long, at most 1h (default 2m)")
	return addCaution(cmd, "first")
}

func skipCommand(f *groupFlags) *cobra.Command {
	var o control.SkipOptions
	cmd := &cobra.Command{
		Use:   "skip GROUP TOPIC/PARTITION@OFFSET",
		Short: "Finish one record without running it, or park it",
		Long: `Finish one record without running it, and keep every other ack. With --park it
goes to the group's dead-letter queue, from where it can be processed later.

It works on a running group and on a stopped one, and takes effect once. If the
record's handler is running, its context is cancelled. Ctrl-C takes back no request
that is stored.`,
		Example: "  millrace group skip billing orders/3@1042\n  millrace group skip billing orders/3@1042 --park --reason 'bad address' --yes",
		Args:    takes(2, 2),
	}
	caution := addRequestFlags(cmd, &o.By, &o.Reason, &o.Expiry)
	cmd.Flags().BoolVar(&o.Park, "park", false, "move the record to the group's dead-letter queue")
	cmd.Flags().StringVar(&o.Queue, "queue", "", "that queue's `topic`, for a stopped group whose members have left no report")
	cmd.RunE = f.run(func(s *steering, args []string) error {
		scope, offset, err := parseRecord(args)
		if err = cmp.Or(err, refuseEmpty(cmd, "queue")); err != nil {
			return err
		}
		plan, err := calling(s, "finding the record", func() (*control.Plan, error) { return s.client.PlanSkip(s.ctx, scope, offset, o) })
		if err != nil {
			return err
		}
		r := request{Plan: plan, action: "skip", done: "Skipped"}
		r.object = show.Line(groupinfo.RecordName(scope.Topic, scope.Partitions[0], offset) + " of group " + scope.Group)
		if o.Park {
			r.action, r.done = "park", "Parked"
			r.object += " in " + show.Line(cmp.Or(plan.Queue, "its dead-letter queue"))
		}
		return s.carryOut(r, caution)
	})
	return cmd
}

func rewindCommand(f *groupFlags) *cobra.Command {
	var (
		o  control.RewindOptions
		to string
	)
	cmd := &cobra.Command{
		Use:   "rewind GROUP [TOPIC[/PARTITION]] --to TIME|OFFSET|oldest|newest",
		Short: "Move a group back or forward, to a time, an offset or an end",
		Long: `Move a group, one of its topics or some partitions back or forward. All before the
place then counts as finished. All from there on runs, also what was acked.

A whole number is an offset. A time is an age such as 90m or 2d, or 2026-03-01 or
2026-03-01T12:00 in UTC, or RFC 3339. The counts are of offsets, so they are too high
for a compacted topic or one with transactions.

It works on a running group, whose partitions drain first, and on a stopped one. It
takes effect once. Ctrl-C takes back no request that is stored.`,
		Example: "  millrace group rewind billing --to 2h --dry-run\n  millrace group rewind billing orders/3 --to 1042\n  millrace group rewind billing orders --to newest --yes",
		Args:    takes(1, 2),
	}
	caution := addRequestFlags(cmd, &o.By, &o.Reason, &o.Expiry)
	cmd.Flags().StringVar(&to, "to", "", "the `place` to go to: a time, an offset, oldest or newest")
	cmd.RunE = f.run(func(s *steering, args []string) error {
		scope, scopeErr := parseScope(args)
		place, placeErr := groupinfo.ParsePlace("--to", to)
		if err := cmp.Or(scopeErr, placeErr); err != nil {
			return err
		}
		plan, err := calling(s, "finding the offsets", func() (*control.Plan, error) { return s.client.PlanRewind(s.ctx, scope, place, o) })
		if err != nil {
			return err
		}
		where := groupinfo.PlaceName(place)
		return s.carryOut(request{Plan: plan, action: "rewind", done: "Rewound", object: groupinfo.ScopeName(scope) + " to " + where, to: place.String()}, caution)
	})
	return cmd
}

// request is a planned skip or rewind, with the words for it.
type request struct {
	*control.Plan
	action, done, object string // are as in "skip", "Skipped" and "orders/3@1042 of group billing"
	to                   string // is a rewind's place, and is empty for a skip
}

// carryOut shows a plan, asks, applies it and reports, as far as the flags say.
func (s *steering) carryOut(r request, c *caution) error {
	if e := r.Earlier; e != nil {
		note(s.cmd, "There is an earlier request: %s, %s: %s.", groupinfo.RequestSubject(*e), author(e.By, e.At, e.Reason), groupinfo.RequestResult(*e))
	}
	if total := groupinfo.EffectOf(r.Moves); r.to != "" {
		if total.Passed > 0 {
			note(s.cmd, "warning: this moves FORWARD over %s, which will never run.", count(total.Passed, "unfinished record", "unfinished records"))
		}
		if total.Repeated > 0 && r.Queue != "" {
			note(s.cmd, "warning: parked records run again too, and keep their entries in %s; ignore those, or processing them runs them once more.", show.Line(r.Queue))
		}
	}
	action := fmt.Sprintf("%s %s, %v", r.action, r.object, groupinfo.EffectOf(r.Moves))
	switch {
	case c.dryRun && s.json:
		return writeJSON(s.out, newOutcomeJSON(r, nil))
	case c.dryRun:
		if err := r.writePlan(s.out); err != nil {
			return err
		}
		_, err := fmt.Fprintf(s.out, "Dry run: would %s.\n", action)
		return err
	case !c.yes:
		if err := s.confirm(action, r.writePlan); err != nil {
			return err
		}
	}

	outcome, err := calling(s, "waiting for the group", func() (control.Outcome, error) { return s.client.Apply(s.ctx, r.Plan) })
	if outcome.ID == "" {
		return err
	}
	if outcome.Joined {
		note(s.cmd, "The same was asked for %s, so this command joined that request and made no other.", author(outcome.By, outcome.At, outcome.Reason))
	}
	if err != nil && s.ctx.Err() != nil && groupinfo.RequestState(outcome.Request) == control.Open {
		err = fmt.Errorf("%w, but request %s stays open and can take effect until %s; 'millrace group status %s' shows what becomes of it",
			context.Cause(s.ctx), show.Line(outcome.ID), utc(outcome.Expires), shellWord(r.Group))
	}
	if s.json {
		return errors.Join(err, writeJSON(s.out, newOutcomeJSON(r, &outcome)))
	}
	return errors.Join(err, r.writeOutcome(s.out, outcome))
}

func (r request) writePlan(out io.Writer) error {
	p := newPage(out)
	if r.to == "" {
		key := orNone(r.Key)
		if len(r.Key) > 0 {
			key = show.Cell(r.Key, nameWidth)
		}
		p.line("The record has key %s, and was written at %s.", key, utc(r.Timestamp))
		return p.writeTo(out)
	}
	writeMoves(p, r.Moves)
	if r.Live {
		p.line("The group is running, so the counts will have moved by the time of the rewind.")
	}
	return p.writeTo(out)
}

func (r request) writeOutcome(out io.Writer, outcome control.Outcome) error {
	p, moves := newPage(out), outcome.Moves
	if r.to != "" {
		writeMoves(p, moves)
	} else {
		moves = r.Moves // A skip does what was planned, though an answer may lack the counts.
	}
	switch done := groupinfo.MovesIn(outcome.Request, control.Done); {
	case done == len(moves):
		p.line("%s %s, %v.", r.done, r.object, groupinfo.EffectOf(moves))
	case done > 0:
		p.line("%s only %d of %d partitions, %v.", r.done, done, len(moves), groupinfo.EffectOf(moves))
	}
	return p.writeTo(out)
}

// writeMoves writes a table. Of many moves it has those that are not done, and then the largest.
func writeMoves(p *page, moves []control.Move) {
	leading := groupinfo.LeadingMoves(moves, mostPartitions)
	rows := [][]string{{"PARTITION", "FROM", "TO", "PASSED OVER", "REPEATED", "STATE", "REFUSAL"}}
	for _, m := range leading {
		passed, repeated := "-", "-"
		if groupinfo.Counted(m) {
			passed, repeated = strconv.FormatInt(m.Passed, 10), strconv.FormatInt(m.Repeated, 10)
		}
		rows = append(rows, []string{
			groupinfo.PartitionName(m.Topic, m.Partition), orUnknown(m.From), strconv.FormatInt(m.Offset, 10), passed, repeated,
			show.Cell(string(m.State), 10), show.Cell(m.Refusal, 2*nameWidth),
		})
	}
	p.table(rows)
	if n := len(leading); n < len(moves) {
		p.line("and %d more; --json shows them", len(moves)-n)
	}
}
