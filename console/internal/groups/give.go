package groups

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
)

// order is a pause, a resume or a limit that has not been given yet.
type order struct {
	scope       control.Scope
	verb, title string
	facts       []string

	// endsPause and endsLimit report whether the order ends or replaces an earlier one, wholly or in part. Nil means that it ends none.
	endsPause func(control.Pause) bool
	endsLimit func(control.Limit) bool
	// needless, if it is not empty, refuses an order that ends nothing, and says why.
	needless string

	// give stores the order, and returns a sentence on what it has done.
	give func(ctx context.Context, by, reason string) (control.Change, string, error)
}

// earlier is a command whose pause or limit an order ends.
type earlier struct {
	what, by, reason string
	at               time.Time
}

func (e earlier) String() string { return e.what + ", " + authored(e.by, e.at, e.reason) }

// ends returns what the order would end in a status, one element for each pausing command and each limit.
func (o order) ends(status control.Status) (all []earlier) {
	for _, p := range groupinfo.Pauses(status) {
		endsPart := func(partition int32) bool { part := p.Pause; part.Partition = partition; return o.endsPause(part) }
		if o.endsPause != nil && (o.endsPause(p.Pause) || slices.ContainsFunc(p.Partitions, endsPart)) {
			all = append(all, earlier{"the pause of " + p.What + " " + pauseEnd(p.Until), p.By, p.Reason, p.At})
		}
	}
	for _, l := range status.Limits {
		if o.endsLimit != nil && o.endsLimit(l) {
			all = append(all, earlier{"the order that " + groupinfo.OrderScope(l.Topic, -1) + " is " + limitEffect(l), l.By, l.Reason, l.At})
		}
	}
	return all
}

// notAmong returns the commands that a proposal has not shown.
func notAmong(all, shown []earlier) []earlier {
	return slices.DeleteFunc(slices.Clone(all), func(e earlier) bool {
		return slices.ContainsFunc(shown, func(s earlier) bool { return s.by == e.by && s.at.Equal(e.at) })
	})
}

func (s *Section) planOrder(ctx context.Context, o order) (actions.Proposal, error) {
	status, err := s.client.Status(ctx, o.scope.Group)
	if err != nil {
		return actions.Proposal{}, err
	}
	partitions, err := partitionsIn(status, o.scope)
	if err != nil {
		return actions.Proposal{}, err
	}
	shown := o.ends(status)
	if len(shown) == 0 && o.needless != "" && len(status.Warnings) == 0 {
		return actions.Proposal{}, web.Stale(o.needless)
	}
	reach := fmt.Sprintf("This is for %s, in a group of %s.", web.Count(partitions, "partition", "partitions"), web.Count(len(status.Members), "member", "members"))
	p := actions.Proposal{Title: o.title, Verb: o.verb, Facts: append([]string{reach}, o.facts...)}
	for _, e := range shown {
		p.Warnings = append(p.Warnings, fmt.Sprintf("There it ends %v.", e))
	}
	for _, warning := range status.Warnings {
		p.Warnings = append(p.Warnings, "The group can be read only in part: "+warning+".")
	}
	if slices.ContainsFunc(status.Members, func(m control.Member) bool { return m.ReportedAt.IsZero() }) {
		p.Warnings = append(p.Warnings, "Some members send no reports. Those that have no Control, or another control topic, will not obey.")
	}
	p.Run = func(ctx context.Context, by, reason string, report func(actions.Report)) error {
		return s.give(ctx, o, shown, by, reason, report)
	}
	return p, nil
}

// partitionsIn counts those of a scope, and refuses a scope that the group does not have.
func partitionsIn(status control.Status, scope control.Scope) (int, error) {
	n := len(groupinfo.PartitionsWhere(status, func(p control.Partition) bool { return scope.Topic == "" || p.Topic == scope.Topic }))
	ordered := slices.ContainsFunc(status.Pauses, func(p control.Pause) bool { return p.Topic == scope.Topic }) ||
		slices.ContainsFunc(status.Limits, func(l control.Limit) bool { return l.Topic == scope.Topic })
	switch {
	case n == 0 && (ordered || scope.Topic == ""): // The order of a deleted topic can still be ended.
		return 0, nil
	case n == 0:
		return 0, web.Invalid("Topic %q is not one of the group's.", scope.Topic)
	case len(scope.Partitions) == 0:
		return n, nil
	case int(slices.Max(scope.Partitions)) >= n:
		return 0, web.Invalid("Partitions has %d, but topic %s has only 0 to %d.", slices.Max(scope.Partitions), scope.Topic, n-1)
	}
	return len(scope.Partitions), nil
}

// give stores an order, unless it would now end more than its proposal has shown.
func (s *Section) give(ctx context.Context, o order, shown []earlier, by, reason string, report func(actions.Report)) error {
	release, err := s.takeTurn(ctx, o.scope.Group)
	if err != nil {
		return err
	}
	defer release()
	status, err := s.client.Status(ctx, o.scope.Group)
	if err != nil {
		return err
	}
	ends := o.ends(status)
	if unseen := notAmong(ends, shown); len(unseen) > 0 {
		return web.Stale(fmt.Sprintf("This would also end %v, which the proposal did not show. Look at the group, and choose again.", unseen[0]))
	}
	if len(ends) == 0 && o.needless != "" && len(status.Warnings) == 0 {
		return web.Stale(o.needless)
	}

	change, done, err := o.give(ctx, by, reason)
	if err != nil {
		if ctx.Err() != nil {
			report(actions.Report{Notes: []string{"The change may have been stored all the same. The group's page shows whether it holds."}})
		}
		return err
	}
	outcome := receiptsReport(change, done)
	// Kafka has no conditional write, so another process can still give an order between the check and this one.
	ended := order{endsPause: func(control.Pause) bool { return true }, endsLimit: func(control.Limit) bool { return true }}.
		ends(control.Status{Pauses: change.EndedPauses, Limits: change.EndedLimits})
	for _, e := range ended {
		outcome.Notes = append(outcome.Notes, fmt.Sprintf("There it has ended %v.", e))
	}
	for _, e := range notAmong(ended, shown) {
		outcome.Notes, outcome.Trouble = append(outcome.Notes, fmt.Sprintf("The order by %s came at the same moment, and was not shown. Give it again if it should hold.", e.by)), true
	}
	report(outcome)
	return nil
}

// takeTurn waits until no other order of this console is being checked and given for a group.
func (s *Section) takeTurn(ctx context.Context, group string) (release func(), err error) {
	own := make(chan struct{})
	for {
		other, taken := s.ordering.LoadOrStore(group, own)
		if !taken {
			return func() {
				s.ordering.Delete(group)
				close(own)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// receiptsReport lists the members that have not applied a change first.
func receiptsReport(change control.Change, done string) actions.Report {
	var members []control.Member
	for _, r := range change.Receipts {
		members = append(members, r.Member)
	}
	names := groupinfo.MemberNames(members)
	var applied, failed [][]web.Link
	for _, r := range change.Receipts {
		if r.Problem == "" {
			applied = append(applied, cells(names[r.ID], "applied"))
		} else {
			failed = append(failed, cells(names[r.ID], "not applied: "+r.Problem))
		}
	}
	rows := firstOf(slices.Concat(failed, applied), mostMembers)
	report := actions.Report{
		Notes: []string{done}, Trouble: len(failed) > 0,
		Table: web.Table{Caption: "Receipts", Headings: []string{"Member", "Receipt"}, Rows: rows.Rows, More: rows.More},
	}
	summary := fmt.Sprintf("Applied by %d of %s.", len(applied), web.Count(len(members), "member", "members"))
	switch {
	case len(members) == 0:
		summary = "The group is stopped. The change is stored, and its members apply it when they start."
	case len(failed) > 0:
		summary += " The change is stored all the same, and holds for every member that can apply it, now or later."
	}
	report.Notes = append(report.Notes, summary)
	if change.Unheard {
		report.Notes = append(report.Notes, "The control topic has no report of this group, so its members may never see the change. Check that they have a Control with the console's topic.")
	}
	return report
}
