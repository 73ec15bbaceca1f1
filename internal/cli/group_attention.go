package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/show"
)

// slowAfter is the age at which a record needs attention though it has not failed.
const slowAfter = 30 * time.Second

func isHeldBack(p control.Partition) bool {
	return p.Pause != nil || p.PausedBy != millrace.Pauses{}
}

// isStuck reports whether a partition's oldest record has failed, or is old and does not just wait for a pause or a limit.
func isStuck(p control.Partition) bool {
	waits := p.InFlight == 0 && (isHeldBack(p) || p.RateLimit > 0 || p.InFlightLimit > 0)
	return p.Oldest != nil && (p.Oldest.Attempts > 0 || p.Oldest.Age >= slowAfter && !waits)
}

// writeAttention writes what is out of the ordinary. What makes the rest doubtful comes first, and a cause comes before its symptoms.
func (v *statusView) writeAttention() {
	var findings []string
	for _, kind := range [][]string{
		convert(v.Warnings, func(w string) string { return "Warning: " + show.Line(w) }),
		v.membership(), v.faults(), v.breakers(), v.stuckRecords(), v.pauses(), v.ownPauses(), v.limits(), v.openRequests(),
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

// partitionsWhere returns the names of the partitions that meet a condition.
func (v *statusView) partitionsWhere(condition func(control.Partition) bool) (names []string) {
	for _, p := range v.Partitions {
		if condition(p) {
			names = append(names, partitionName(p.Topic, p.Partition))
		}
	}
	return names
}

func (v *statusView) membership() (findings []string) {
	switch groupState(v.State) {
	case "stopped":
		return []string{"The group has no members, so nothing is consumed. This is what its commits tell."}
	case "rebalancing":
		findings = append(findings, "The group is rebalancing, so the owners may change.")
	default:
		if names := v.partitionsWhere(func(p control.Partition) bool { return p.Owner == "" && p.Lag > 0 }); len(names) > 0 {
			findings = append(findings, "No member owns "+some(names)+", where records wait.")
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
		findings = append(findings, "No report from "+some(silent)+", so only the commits tell of the partitions there.\n"+
			"Such a member has no Control, has another --control-topic, or may not write to this one.")
	}
	if len(old) > 0 {
		findings = append(findings, "Old reports from "+some(old)+". What they say may no longer hold.")
	}
	return findings
}

// faults has one finding for each text, however many members or partitions have it.
func (v *statusView) faults() []string {
	var faults []string
	where := map[string][]string{}
	add := func(fault, name string) {
		if fault != "" && where[fault] == nil {
			faults = append(faults, fault)
		}
		where[fault] = append(where[fault], name)
	}
	for _, m := range v.Members {
		add(m.Fault, v.names[m.ID])
	}
	for _, p := range v.Partitions {
		add(p.Fault, partitionName(p.Topic, p.Partition))
	}
	return convert(faults, func(fault string) string { return "Fault in " + some(where[fault]) + ": " + show.Line(fault) })
}

func (v *statusView) breakers() []string {
	names := v.partitionsWhere(func(p control.Partition) bool { return p.Breaker == millrace.BreakerOpen })
	if len(names) == 0 {
		return nil
	}
	return []string{"The breaker is open for " + some(names) + ". Only probes run, until one succeeds."}
}

// stuckRecords puts the oldest first. Of a stopped group it has the records that later ones have overtaken.
func (v *statusView) stuckRecords() []string {
	stuck := slices.DeleteFunc(slices.Clone(v.Partitions), func(p control.Partition) bool {
		overtaken := len(v.Members) == 0 && p.Oldest != nil && p.FinishedBeyond > 0
		return !overtaken && !isStuck(p)
	})
	slices.SortStableFunc(stuck, func(a, b control.Partition) int { return cmp.Compare(b.Oldest.Age, a.Oldest.Age) })
	return convert(stuck, v.stuckRecord)
}

func (v *statusView) stuckRecord(p control.Partition) string {
	o := p.Oldest
	record := recordName(p.Topic, p.Partition, o.Offset)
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

// pauses also has those that members still obey though the control topic does not show them.
func (v *statusView) pauses() (findings []string) {
	describe := func(what string, p control.Pause) string {
		return fmt.Sprintf("Paused: %s, %s, %s.", what, author(p.By, p.At, p.Reason), pauseEnd(p.Until))
	}
	same := func(a, b control.Pause) bool { return a.At.Equal(b.At) && a.By == b.By }
	var pauses []control.Pause // has one for each command, which may have named several partitions
	add := func(pause control.Pause) {
		if !slices.ContainsFunc(pauses, func(other control.Pause) bool { return same(pause, other) }) {
			pauses = append(pauses, pause)
		}
	}
	for _, pause := range v.Pauses {
		add(pause)
	}
	for _, p := range v.Partitions {
		if p.Pause != nil {
			add(*p.Pause)
		}
	}
	for _, pause := range pauses {
		what := orderScope(pause.Topic, pause.Partition)
		if pause.Topic != "" && pause.Partition >= 0 {
			if held := v.partitionsWhere(func(p control.Partition) bool { return p.Pause != nil && same(pause, *p.Pause) }); len(held) > 0 {
				what = some(held)
			}
		} else if free := v.partitionsWhere(func(p control.Partition) bool { return p.Pause == nil && (pause.Topic == "" || pause.Topic == p.Topic) }); len(free) > 0 {
			what += " except " + some(free)
		}
		findings = append(findings, describe(what, pause))
	}
	return findings
}

// ownPauses are those that the service has made itself.
func (v *statusView) ownPauses() (findings []string) {
	if names := v.partitionsWhere(func(p control.Partition) bool { return p.PausedBy.Program }); len(names) > 0 {
		findings = append(findings, "Paused by the program's Subscriber.Pause, which no command ends: "+some(names)+".")
	}
	if names := v.partitionsWhere(func(p control.Partition) bool { return p.PausedBy.Handler }); len(names) > 0 {
		findings = append(findings, "Paused by a handler's PauseFor, which ends by itself: "+some(names)+".")
	}
	return findings
}

func (v *statusView) limits() []string {
	return convert(v.Limits, func(l control.Limit) string {
		what, who := orderScope(l.Topic, -1), author(l.By, l.At, l.Reason)
		switch {
		case l.Rate != nil && *l.Rate > 0:
			return fmt.Sprintf("Limited: %s, to %s/s for each member, %s.", what, decimal(*l.Rate), who)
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
		if requestState(r) == control.Open {
			findings = append(findings, fmt.Sprintf("Open until %s: %s, %s.", utc(r.Expires), requestSubject(r), author(r.By, r.At, r.Reason)))
		}
	}
	return findings
}
