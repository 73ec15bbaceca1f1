package cli

import (
	"fmt"
	"strings"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
	"github.com/millrace/millrace/internal/show"
)

// writeAttention writes what is out of the ordinary. What makes the rest doubtful comes first, and a cause comes before its symptoms.
func (v *statusView) writeAttention() {
	var findings []string
	for _, kind := range [][]string{
		convert(v.Warnings, func(w string) string { return "Warning: " + show.Line(w) }),
		v.membership(), v.faults(), v.breakers(), convert(groupinfo.Stuck(v.Status), v.stuckRecord), v.pauses(), v.ownPauses(), v.limits(), v.openRequests(),
	} {
		n := v.shown(len(kind), mostOfAKind)
		findings = append(findings, kind[:n]...)
		if n < len(kind) {
			findings = append(findings, fmt.Sprintf("There are %d more like that; --all shows them.", len(kind)-n))
		}
	}
	if len(findings) == 0 {
		v.line("Nothing needs attention.")
		return
	}
	v.line("\nNeeds attention:")
	for _, finding := range findings {
		v.line("- %s", strings.ReplaceAll(finding, "\n", "\n  "))
	}
}

func (v *statusView) membership() (findings []string) {
	switch groupinfo.State(v.State) {
	case "stopped":
		return []string{"The group has no members, so nothing is consumed. This is what its commits tell."}
	case "rebalancing":
		findings = append(findings, "The group is rebalancing, so the owners may change.")
	default:
		if names := groupinfo.PartitionsWhere(v.Status, func(p control.Partition) bool { return p.Owner == "" && p.Lag > 0 }); len(names) > 0 {
			findings = append(findings, "No member owns "+groupinfo.Some(names)+", where records wait.")
		}
	}
	var silent, old []string
	for _, m := range v.Members {
		if m.ReportedAt.IsZero() {
			silent = append(silent, v.names[m.ID])
		} else if m.Old {
			old = append(old, fmt.Sprintf("%s (%s)", v.names[m.ID], ago(m.ReportedAt)))
		}
	}
	if len(silent) > 0 {
		findings = append(findings, "No report from "+groupinfo.Some(silent)+", so only the commits tell of the partitions there.\n"+
			"Such a member has no Control, has another --control-topic, or may not write to this one.")
	}
	if len(old) > 0 {
		findings = append(findings, "Old reports from "+groupinfo.Some(old)+". What they say may no longer hold.")
	}
	return findings
}

// faults has one finding for each text, however many members or partitions have it.
func (v *statusView) faults() []string {
	return convert(groupinfo.Faults(v.Status), func(f groupinfo.Fault) string {
		return "Fault in " + groupinfo.Some(f.Where) + ": " + show.Line(f.Text)
	})
}

func (v *statusView) breakers() []string {
	names := groupinfo.PartitionsWhere(v.Status, func(p control.Partition) bool { return p.Breaker == millrace.BreakerOpen })
	if len(names) == 0 {
		return nil
	}
	return []string{"The breaker is open for " + groupinfo.Some(names) + ". Only probes run, until one succeeds."}
}

func (v *statusView) stuckRecord(p control.Partition) string {
	o := p.Oldest
	record := groupinfo.RecordName(p.Topic, p.Partition, o.Offset)
	text := show.Line(record) + " is unfinished"
	if !p.ReportedAt.IsZero() {
		text += fmt.Sprintf(" after %s and %s", roughly(o.Age), count(o.Attempts, "failed attempt", "failed attempts"))
	}
	if o.Attempts == 0 && p.InFlight > 0 {
		text += fmt.Sprintf(", with %d in flight, so a handler may hang", p.InFlight)
	}
	if p.FinishedBeyond > 0 {
		text += fmt.Sprintf(", with %d finished beyond it", p.FinishedBeyond)
	}
	if p.Old {
		text += ", by an old report of " + ago(p.ReportedAt)
	}
	text += "."
	if o.Error != "" {
		text += "\nLast error: " + show.Line(o.Error)
	} else if o.Attempts > 0 {
		text += "\nIts error is not known. Add control.Middleware to the Router to see it here."
	}
	if p.Breaker != millrace.BreakerOpen { // In an outage the record is not at fault.
		text += fmt.Sprintf("\nTo move it to the dead-letter queue: millrace group skip %s %s --park", shellWord(v.Group), shellWord(record))
	}
	return text
}

func (v *statusView) pauses() []string {
	return convert(groupinfo.Pauses(v.Status), func(p groupinfo.Pause) string {
		return fmt.Sprintf("Paused: %s, %s, %s.", p.What, author(p.By, p.At, p.Reason), pauseEnd(p.Until))
	})
}

// ownPauses are those that the service has made itself.
func (v *statusView) ownPauses() (findings []string) {
	if names := groupinfo.PartitionsWhere(v.Status, func(p control.Partition) bool { return p.PausedBy.Program }); len(names) > 0 {
		findings = append(findings, "Paused by the program's Subscriber.Pause, which no command ends: "+groupinfo.Some(names)+".")
	}
	if names := groupinfo.PartitionsWhere(v.Status, func(p control.Partition) bool { return p.PausedBy.Handler }); len(names) > 0 {
		findings = append(findings, "Paused by a handler's PauseFor, which ends by itself: "+groupinfo.Some(names)+".")
	}
	return findings
}

func (v *statusView) limits() []string {
	return convert(v.Limits, func(l control.Limit) string {
		what, who := groupinfo.OrderScope(l.Topic, -1), author(l.By, l.At, l.Reason)
		switch {
		case l.Rate != nil && *l.Rate > 0:
			return fmt.Sprintf("Limited: %s, to %s/s for each member, %s.", what, groupinfo.Decimal(*l.Rate), who)
		case l.Rate != nil:
			return fmt.Sprintf("Exempt from the group's limit on the rate: %s, %s.", what, who)
		case *l.InFlight > 0:
			return fmt.Sprintf("Limited: %s, to %d in flight for each member, %s.", what, *l.InFlight, who)
		}
		return fmt.Sprintf("Exempt from the group's limit on messages in flight: %s, %s.", what, who)
	})
}

func (v *statusView) openRequests() (findings []string) {
	for _, r := range v.Requests {
		if groupinfo.RequestState(r) == control.Open {
			findings = append(findings, fmt.Sprintf("Open until %s: %s, %s.", utc(r.Expires), groupinfo.RequestSubject(r), author(r.By, r.At, r.Reason)))
		}
	}
	return findings
}
