package groups

import (
	"fmt"
	"strconv"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/groupinfo"
)

// mostOfAKind bounds a group's findings of one kind. Its tables have the rest.
const mostOfAKind = 5

// finding is something that needs attention in a group. One that is Neutral stays off the overview.
type finding struct {
	web.Finding
	Buttons []button
}

// button proposes a change whose fields are filled in.
type button struct {
	Text, About string // About completes the Text for those who cannot see where the button stands.
	Address     string
	Fields      map[string]string
}

func found(tone web.Tone, kind, subject, detail string) finding {
	return finding{Finding: web.Finding{Tone: tone, Kind: kind, Link: web.Link{Text: subject}, Detail: detail}}
}

// find puts first what makes the rest doubtful, and a cause before its symptoms.
func (s *snapshot) find() (all []finding) {
	for _, kind := range [][]finding{s.warnings(), s.faults(), s.breakers(), s.stuck(), s.membership(), s.pauses(), s.ownPauses(), s.openRequests()} {
		all = append(all, kind[:min(len(kind), mostOfAKind)]...)
		if more := len(kind) - mostOfAKind; more > 0 {
			all = append(all, found(kind[0].Tone, kind[0].Kind, web.Number(more)+" more", "like that."))
		}
	}
	return all
}

func (s *snapshot) warnings() (all []finding) {
	for _, warning := range s.Warnings {
		f := found(web.Warning, "Incomplete", "Some of its state", "is not known for sure.")
		f.Error = warning
		all = append(all, f)
	}
	return all
}

func (s *snapshot) faults() (all []finding) {
	for _, fault := range groupinfo.Faults(s.Status) {
		f := found(web.Bad, "Fault", groupinfo.Some(fault.Where), "cannot work with Kafka.")
		f.Error = fault.Text
		all = append(all, f)
	}
	return all
}

// where returns a finding about the partitions that meet a condition, or none.
func (s *snapshot) where(tone web.Tone, kind, detail string, condition func(control.Partition) bool) []finding {
	names := groupinfo.PartitionsWhere(s.Status, condition)
	if len(names) == 0 {
		return nil
	}
	return []finding{found(tone, kind, groupinfo.Some(names), detail)}
}

func (s *snapshot) breakers() []finding {
	return s.where(web.Bad, "Breaker open", "can run only probes, until one succeeds. Look at what the handler depends on.",
		func(p control.Partition) bool { return p.Breaker == millrace.BreakerOpen })
}

func (s *snapshot) stuck() (all []finding) {
	for _, p := range groupinfo.Stuck(s.Status) {
		if p.Breaker == millrace.BreakerOpen { // In an outage the record is not at fault.
			continue
		}
		record := groupinfo.RecordName(p.Topic, p.Partition, p.Oldest.Offset)
		f := found(web.Bad, "Stuck", record, stuckDetail(p))
		f.Error = p.Oldest.Error
		skip := func(text, park string) button {
			return button{text, record, web.ChangeURL("skip", "name", s.Group), map[string]string{
				"topic": p.Topic, "partition": strconv.Itoa(int(p.Partition)), "offset": offsetText(p.Oldest.Offset), "park": park,
			}}
		}
		f.Buttons = []button{skip("Park", "true"), skip("Skip", "")}
		all = append(all, f)
	}
	return all
}

func stuckDetail(p control.Partition) string {
	o, text := p.Oldest, "is unfinished"
	if !p.ReportedAt.IsZero() {
		text += fmt.Sprintf(" after %s and %s", web.Span(o.Age), web.Count(o.Attempts, "failed attempt", "failed attempts"))
	}
	if o.Attempts == 0 && p.InFlight > 0 {
		text += fmt.Sprintf(", with %s in flight, so a handler may hang", web.Number(p.InFlight))
	}
	if p.FinishedBeyond > 0 {
		text += fmt.Sprintf(", with %s finished beyond it", web.Number(p.FinishedBeyond))
	}
	if p.Old {
		text += ", by an old report"
	}
	if o.Attempts > 0 && o.Error == "" {
		text += ". Add control.Middleware to the Router to see its error"
	}
	return text + "."
}

func (s *snapshot) membership() (all []finding) {
	switch groupinfo.State(s.State) {
	case "stopped":
		if s.lag > 0 {
			return []finding{unattended(s.lag)}
		}
	case "rebalancing":
		all = append(all, found(web.Neutral, "Rebalancing", "The owners", "of the partitions may change."))
	default:
		all = s.where(web.Warning, "No owner", "can make no progress, and records wait there.", func(p control.Partition) bool { return p.Owner == "" && p.Lag > 0 })
	}
	var silent, old []string
	for _, m := range s.Members {
		if m.ReportedAt.IsZero() {
			silent = append(silent, s.names[m.ID])
		} else if m.Old {
			old = append(old, s.names[m.ID])
		}
	}
	if len(old) > 0 {
		all = append(all, found(web.Warning, "Old report", groupinfo.Some(old), "last reported over "+web.Span(control.OldAfter)+" ago, so what is shown may no longer hold."))
	}
	if len(silent) > 0 {
		all = append(all, found(web.Neutral, "No report", groupinfo.Some(silent),
			"can be seen only by the commits, and cannot be steered. Such a member has no Control, has another control topic, or may not write to this one."))
	}
	return all
}

// unattended is the finding of a group that has lag and no members.
func unattended(lag int64) finding {
	return found(web.Warning, "Stopped", web.Count(lag, "record waits", "records wait"), "while the group has no members. Start its service, if it should run.")
}

func (s *snapshot) pauses() (all []finding) {
	for _, p := range groupinfo.Pauses(s.Status) {
		f := found(web.Warning, "Paused", p.What, fmt.Sprintf("was paused %s, %s.", authored(p.By, p.At, p.Reason), pauseEnd(p.Until)))
		f.Buttons = []button{resumeButton(s.Group, p)}
		all = append(all, f)
	}
	return all
}

func resumeButton(group string, p groupinfo.Pause) button {
	return button{"Resume", p.What, web.ChangeURL("resume", "name", group), map[string]string{"topic": p.Topic, "partitions": groupinfo.PartitionList(p.Partitions)}}
}

// ownPauses are those that the service has made itself.
func (s *snapshot) ownPauses() []finding {
	return append(
		s.where(web.Warning, "Paused", "must wait for the program's Subscriber.Resume. The console cannot end that pause.", func(p control.Partition) bool { return p.PausedBy.Program }),
		s.where(web.Warning, "Paused", "must wait out a handler's PauseFor, which ends by itself.", func(p control.Partition) bool { return p.PausedBy.Handler })...)
}

func (s *snapshot) openRequests() (all []finding) {
	for _, r := range s.Requests {
		if groupinfo.RequestState(r) == control.Open {
			all = append(all, found(web.Warning, "Open request", groupinfo.RequestSubject(r),
				fmt.Sprintf("was asked for %s, and can take effect until %s.", authored(r.By, r.At, r.Reason), web.UTC(r.Expires))))
		}
	}
	return all
}
