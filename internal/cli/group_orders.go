package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
	"github.com/millrace/millrace/internal/show"
)

func pauseCommand(f *groupFlags) *cobra.Command {
	var o control.PauseOptions
	cmd := &cobra.Command{
		Use:   "pause GROUP [TOPIC[/PARTITION]]",
		Short: "Start no more messages, until resume",
		Long: `Start no more messages in a group, one of its topics, or some partitions.

Messages in flight go on, and members stay in the group. The pause holds through
restarts and deploys, also if it is made while the group is stopped. A pause with
--for ends no pause that has none.`,
		Example: "  millrace group pause billing --reason 'the bank is down'\n  millrace group pause billing orders/3,4 --for 2h",
		Args:    takes(1, 2),
	}
	addAuthor(cmd, &o.By, &o.Reason)
	cmd.Flags().Var((*span)(&o.For), "for", "resume after this long, such as 30m or 2d")
	cmd.RunE = f.run(func(s *steering, args []string) error {
		scope, err := parseScope(args)
		if err != nil {
			return err
		}
		var until time.Time
		if o.For > 0 {
			until = time.Now().Add(o.For)
		}
		change, err := calling(s, "pausing", func() (control.Change, error) { return s.client.Pause(s.ctx, scope, o) })
		if err != nil {
			return err
		}
		text := fmt.Sprintf("Paused %s %s.", groupinfo.ScopeName(scope), pauseEnd(until))
		inFlight := 0
		for _, r := range change.Receipts {
			inFlight += r.InFlight
		}
		if inFlight > 0 {
			text += fmt.Sprintf(" Still in flight: %s.", count(inFlight, "message", "messages"))
		}
		return reportChange(s, text, pauseChangeJSON{newChangeJSON(scope, change), show.TimeOrNull(until)}, change)
	})
	return cmd
}

func resumeCommand(f *groupFlags) *cobra.Command {
	var o control.ResumeOptions
	cmd := &cobra.Command{
		Use:     "resume GROUP [TOPIC[/PARTITION]]",
		Aliases: []string{"unpause"},
		Short:   "End the operators' pauses",
		Long: `End the operators' pauses in a group, one of its topics, or some partitions. A
part of a wider pause can be resumed alone.

It ends no pause of the program, a handler or the breaker, and lifts no limit.`,
		Example: "  millrace group resume billing\n  millrace group resume billing orders/3",
		Args:    takes(1, 2),
	}
	addAuthor(cmd, &o.By, &o.Reason)
	cmd.RunE = f.run(func(s *steering, args []string) error {
		scope, err := parseScope(args)
		if err != nil {
			return err
		}
		change, err := calling(s, "resuming", func() (control.Change, error) { return s.client.Resume(s.ctx, scope, o) })
		if err != nil {
			return err
		}
		text := "Resumed " + groupinfo.ScopeName(scope) + "."
		if len(change.EndedPauses) == 0 {
			text += " The control topic held no pause of it."
		}
		return reportChange(s, text, newChangeJSON(scope, change), change)
	})
	return cmd
}

func limitCommand(f *groupFlags) *cobra.Command {
	var o control.LimitOptions
	cmd := &cobra.Command{
		Use:   "limit GROUP [TOPIC]",
		Short: "Limit each member's rate, or its messages in flight",
		Long: `Limit the rate of a group or one of its topics, or its messages in flight.

A limit is for each subscription of each member, so three members at --rate 50 run
150 messages a second. 0 lifts a limit, and one that is left out stays as it is.
Where a member's own limit is lower, that one holds. A limit for the group replaces
those of its topics. Limits hold through restarts and deploys.`,
		Example: "  millrace group limit billing --rate 50 --reason 'the database is slow'\n  millrace group limit billing orders --in-flight 4\n  millrace group limit billing --rate 0 --in-flight 0",
		Args:    takes(1, 2),
	}
	addAuthor(cmd, &o.By, &o.Reason)
	cmd.Flags().Func("rate", "at most `N` messages a second for each member; 0 lifts the limit", func(text string) error {
		rate, err := strconv.ParseFloat(strings.TrimSuffix(strings.TrimSpace(text), "/s"), 64)
		if o.Rate = &rate; err != nil {
			return errors.New("give a number of messages a second, such as 50 or 0.5")
		}
		return nil
	})
	cmd.Flags().Func("in-flight", "at most `N` messages in flight for each member, under KeyConcurrent or Unordered; 0 lifts the limit", func(text string) error {
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if o.InFlight = &n; err != nil {
			return errors.New("give a whole number of messages, such as 8")
		}
		return nil
	})
	cmd.RunE = f.run(func(s *steering, args []string) error {
		scope, err := parseScope(args)
		switch {
		case err != nil:
			return err
		case len(scope.Partitions) > 0:
			return fmt.Errorf("a limit is for a group or a topic, not a partition; write %s alone", scope.Topic)
		case o.Rate == nil && o.InFlight == nil:
			return errors.New("no limit: give --rate, --in-flight or both; 0 lifts one")
		}
		change, err := calling(s, "limiting", func() (control.Change, error) { return s.client.Limit(s.ctx, scope, o) })
		if err != nil {
			return err
		}
		return reportChange(s, limitText(scope, o, len(change.Receipts)), limitChangeJSON{newChangeJSON(scope, change), o.Rate, o.InFlight}, change)
	})
	return cmd
}

func limitText(scope control.Scope, o control.LimitOptions, members int) string {
	sentence := func(limit float64, of, unit string) string {
		if limit == 0 {
			return fmt.Sprintf("Lifted the limit on %s of %s.", of, groupinfo.ScopeName(scope))
		}
		text := fmt.Sprintf("Limited %s to %s %s for each member.", groupinfo.ScopeName(scope), groupinfo.Decimal(limit), unit)
		if members > 0 {
			text += fmt.Sprintf(" With %s that is up to %s in all.", count(members, "member", "members"), groupinfo.Decimal(limit*float64(members)))
		}
		return text
	}
	var lines []string
	if o.Rate != nil {
		lines = append(lines, sentence(*o.Rate, "the rate", "a second"))
	}
	if o.InFlight != nil {
		lines = append(lines, sentence(float64(*o.InFlight), "the messages in flight", "in flight"))
	}
	if scope.Topic == "" && (o.Rate != nil && *o.Rate > 0 || o.InFlight != nil && *o.InFlight > 0) {
		lines = append(lines, "A member with several subscriptions gets that much for each.")
	}
	return strings.Join(lines, "\n")
}

// reportChange writes the text or the value of a change that is stored, and fails if a member has not applied it.
func reportChange[T any](s *steering, text string, value T, change control.Change) (err error) {
	receipts := change.Receipts
	if change.Unheard {
		defer note(s.cmd, "warning: %s has no report of this group, so its members may never see the change; check --control-topic, and that they have a Control", s.controlTopic)
	}
	if s.json {
		err = writeJSON(s.out, value)
	} else {
		p := newPage(s.out)
		p.line("%s", text)
		for _, pause := range change.EndedPauses {
			p.line("There it ends the pause of %s, %s.", groupinfo.OrderScope(pause.Topic, pause.Partition), author(pause.By, pause.At, pause.Reason))
		}
		for _, l := range change.EndedLimits {
			p.line("There it replaces the limit of %s to %s, %s.", groupinfo.OrderScope(l.Topic, -1), groupinfo.LimitAmount(l), author(l.By, l.At, l.Reason))
		}
		if len(receipts) == 0 {
			p.line("The group is stopped. The change is stored in %s, and members with that Control apply it when they start.", s.controlTopic)
		}
		writeReceipts(p, receipts)
		err = p.writeTo(s.out)
	}
	if failed := slices.DeleteFunc(slices.Clone(receipts), func(r control.Receipt) bool { return r.Problem == "" }); len(failed) > 0 {
		return errors.Join(err, fmt.Errorf("not applied by %d of %s; the change is stored all the same, and holds for every member that can apply it, now or later",
			len(failed), count(len(receipts), "member", "members")))
	}
	return err
}

// writeReceipts names every member that has not applied a change, and the first few that have.
func writeReceipts(p *page, receipts []control.Receipt) {
	names := groupinfo.MemberNames(convert(receipts, func(r control.Receipt) control.Member { return r.Member }))
	var applied []string
	for _, r := range receipts {
		if r.Problem == "" {
			applied = append(applied, names[r.ID])
		}
	}
	if len(applied) > 0 {
		p.line("Applied by %d of %s: %s.", len(applied), count(len(receipts), "member", "members"), groupinfo.Some(applied))
	}
	for _, r := range receipts {
		if r.Problem != "" {
			p.line("NOT applied by %s (%s): %s.", names[r.ID], show.Line(r.ID), show.Line(r.Problem))
		}
	}
}
