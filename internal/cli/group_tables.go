package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
	"github.com/millrace/millrace/internal/show"
)

// These bound the rows of a status without --all.
const (
	mostPartitions = 24
	mostMembers    = 12
	mostRequests   = 5
	mostOfAKind    = 5 // is for the findings of one kind
)

// statusView writes a group's status for people.
type statusView struct {
	*page
	control.Status
	all   bool
	names map[string]string // has the members' names, by ID
}

func statusPage(out io.Writer, status control.Status, all bool) *page {
	v := &statusView{page: newPage(out), Status: status, all: all, names: groupinfo.MemberNames(status.Members)}
	v.writeHeadline()
	v.writeAttention()
	v.writePartitions()
	v.writeMembers()
	v.writeRequests()
	return v.page
}

// shown returns how many of n rows to show.
func (v *statusView) shown(n, most int) int {
	if v.all {
		return n
	}
	return min(n, most)
}

func (v *statusView) writeHeadline() {
	var (
		lag      int64 = -1
		inFlight int
		rate     float64
		fresh    bool
	)
	for _, p := range v.Partitions {
		if p.Lag >= 0 {
			lag = max(0, lag) + p.Lag
		}
		if !p.ReportedAt.IsZero() && !p.Old {
			inFlight, rate, fresh = inFlight+p.InFlight, rate+p.Rate, true
		}
	}
	facts := []string{count(len(v.Members), "member", "members"), count(len(v.Partitions), "partition", "partitions")}
	if lag >= 0 {
		facts = append(facts, fmt.Sprintf("lag %d", lag))
	}
	if fresh {
		facts = append(facts, fmt.Sprintf("%d in flight", inFlight), groupinfo.MeasuredRate(rate))
	}
	v.line("Group %s is %s at %s: %s.", show.Line(v.Group), groupinfo.State(v.State), utc(time.Now()), cellOf(facts))
}

func (v *statusView) writePartitions() {
	if len(v.Partitions) == 0 {
		return
	}
	partitions, n := slices.Clone(v.Partitions), v.shown(len(v.Partitions), mostPartitions)
	if n < len(partitions) {
		slices.SortStableFunc(partitions, func(a, b control.Partition) int {
			return cmp.Or(cmp.Compare(groupinfo.Urgency(b), groupinfo.Urgency(a)), cmp.Compare(b.Lag, a.Lag))
		})
	}
	rows := [][]string{{"PARTITION", "OWNER", "LAG", "IN FLIGHT", "RATE", "OLDEST UNFINISHED", "AGE", "ATTEMPTS", "NOTE", "BREAKER", "LIMITS", "LAST ERROR"}}
	for _, p := range partitions[:n] {
		rows = append(rows, v.partitionRow(p))
	}
	v.line("")
	v.table(rows)
	if n < len(partitions) {
		v.line("and %s, with no more need of attention; --all shows them", count(len(partitions)-n, "more partition", "more partitions"))
	}
}

func (v *statusView) partitionRow(p control.Partition) []string {
	inFlight, rate, oldest, age, attempts, breaker, lastError := "-", "-", "-", "-", "-", "-", "-"
	if !p.ReportedAt.IsZero() {
		inFlight, rate = strconv.Itoa(p.InFlight), groupinfo.MeasuredRate(p.Rate)
	}
	if o := p.Oldest; o != nil {
		oldest, lastError = show.Line(groupinfo.RecordName(p.Topic, p.Partition, o.Offset)), show.Cell(o.Error, 60)
		if o.Age > 0 || o.Attempts > 0 {
			age, attempts = roughly(o.Age), strconv.Itoa(o.Attempts)
		}
	}
	if p.Breaker != millrace.BreakerOff {
		breaker = p.Breaker.String()
	}
	var limits []string
	if p.RateLimit > 0 {
		limits = append(limits, groupinfo.Decimal(p.RateLimit)+"/s")
	}
	if p.InFlightLimit > 0 {
		limits = append(limits, fmt.Sprintf("%d in flight", p.InFlightLimit))
	}
	return []string{
		groupinfo.PartitionName(p.Topic, p.Partition), cmp.Or(v.names[p.Owner], show.Cell(p.Owner, 60)), orUnknown(p.Lag), inFlight, rate,
		oldest, age, attempts, cellOf(partitionNotes(p)), breaker, cellOf(limits), lastError,
	}
}

func partitionNotes(p control.Partition) (notes []string) {
	if p.Old {
		notes = append(notes, "OLD: reported "+ago(p.ReportedAt))
	}
	if p.Pause != nil {
		notes = append(notes, "paused by "+show.Cell(p.Pause.By, 30))
	}
	if p.PausedBy.Program {
		notes = append(notes, "paused by the program")
	}
	if p.PausedBy.Handler {
		notes = append(notes, "paused by a handler")
	}
	if p.Fault != "" {
		notes = append(notes, "fault")
	}
	if p.Committed < 0 {
		notes = append(notes, "no commit")
	}
	if p.FinishedBeyond > 0 && p.ReportedAt.IsZero() {
		notes = append(notes, fmt.Sprintf("%d finished beyond it", p.FinishedBeyond))
	}
	return notes
}

func (v *statusView) writeMembers() {
	if len(v.Members) == 0 {
		return
	}
	owned := map[string]int{}
	for _, p := range v.Partitions {
		owned[p.Owner]++
	}
	var troubled, well []control.Member
	for _, m := range v.Members {
		if m.ReportedAt.IsZero() || m.Old || m.Fault != "" {
			troubled = append(troubled, m)
		} else {
			well = append(well, m)
		}
	}
	n := v.shown(len(v.Members), mostMembers)
	rows := [][]string{{"MEMBER", "HOST", "MODEL", "PARTITIONS", "REPORTED", "ID"}}
	for _, m := range slices.Concat(troubled, well)[:n] {
		reported := ago(m.ReportedAt)
		if m.ReportedAt.IsZero() {
			reported = "no report"
		} else if m.Old {
			reported = "OLD: " + reported
		}
		rows = append(rows, []string{
			v.names[m.ID], show.Cell(m.Host, 60), show.Cell(m.Model, 30), strconv.Itoa(owned[m.ID]), reported, show.Cell(m.ID, nameWidth),
		})
	}
	v.line("")
	v.table(rows)
	v.writeRest(len(v.Members) - n)
}

func (v *statusView) writeRequests() {
	if len(v.Requests) == 0 {
		return
	}
	older := len(v.Requests) - v.shown(len(v.Requests), mostRequests)
	v.line("\nRequests of the last day, newest first:")
	for _, r := range slices.Backward(v.Requests[older:]) {
		v.line("  %s  %s, %s: %s", show.Line(r.ID), groupinfo.RequestSubject(r), author(r.By, r.At, r.Reason), groupinfo.RequestResult(r))
	}
	v.writeRest(older)
}

func (v *statusView) writeRest(n int) {
	if n > 0 {
		v.line("and %d more; --all shows them", n)
	}
}
