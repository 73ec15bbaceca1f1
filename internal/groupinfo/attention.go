package groupinfo

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
)

// slowAfter is the age at which a record needs attention though it has not failed.
const slowAfter = 30 * time.Second

// IsHeldBack reports whether anybody or anything has paused a partition.
func IsHeldBack(p control.Partition) bool {
	return p.Pause != nil || p.PausedBy != millrace.Pauses{}
}

// IsStuck reports whether a partition's oldest record has failed, or is old and does not just wait for a pause or a limit.
func IsStuck(p control.Partition) bool {
	waits := p.InFlight == 0 && (IsHeldBack(p) || p.RateLimit > 0 || p.InFlightLimit > 0)
	return p.Oldest != nil && (p.Oldest.Attempts > 0 || p.Oldest.Age >= slowAfter && !waits)
}

// Urgency orders partitions for a table that cannot show them all. A pause is of low rank, since it often covers all.
func Urgency(p control.Partition) int {
	switch {
	case IsStuck(p) || p.Fault != "":
		return 3
	case p.Old || p.Owner == "" && p.FinishedBeyond > 0:
		return 2
	case IsHeldBack(p):
		return 1
	}
	return 0
}

// PartitionsWhere returns the names of the partitions that meet a condition.
func PartitionsWhere(status control.Status, condition func(control.Partition) bool) (names []string) {
	for _, p := range status.Partitions {
		if condition(p) {
			names = append(names, PartitionName(p.Topic, p.Partition))
		}
	}
	return names
}

// Stuck returns the partitions whose oldest record needs attention, oldest first. Of a stopped group it returns those where later records have overtaken it.
func Stuck(status control.Status) []control.Partition {
	stuck := slices.DeleteFunc(slices.Clone(status.Partitions), func(p control.Partition) bool {
		overtaken := len(status.Members) == 0 && p.Oldest != nil && p.FinishedBeyond > 0
		return !overtaken && !IsStuck(p)
	})
	slices.SortStableFunc(stuck, func(a, b control.Partition) int { return cmp.Compare(b.Oldest.Age, a.Oldest.Age) })
	return stuck
}

// Fault is an error's text, with the names of the members and partitions that have it.
type Fault struct {
	Text  string
	Where []string
}

// Faults returns one for each text, however many members or partitions have it.
func Faults(status control.Status) (faults []Fault) {
	index := map[string]int{}
	add := func(text, name string) {
		if text == "" {
			return
		}
		if _, known := index[text]; !known {
			index[text], faults = len(faults), append(faults, Fault{Text: text})
		}
		faults[index[text]].Where = append(faults[index[text]].Where, name)
	}
	names := MemberNames(status.Members)
	for _, m := range status.Members {
		add(m.Fault, names[m.ID])
	}
	for _, p := range status.Partitions {
		add(p.Fault, PartitionName(p.Topic, p.Partition))
	}
	return faults
}

// Pause is all that one command has paused.
type Pause struct {
	control.Pause
	Partitions []int32 // is empty for a whole topic or group
	What       string  // names what is still paused, such as "orders except orders/3"
}

// Pauses returns one for each command. It also has those that members still obey though the control topic does not show them.
func Pauses(status control.Status) (pauses []Pause) {
	same := func(a, b control.Pause) bool { return a.At.Equal(b.At) && a.By == b.By }
	add := func(pause control.Pause) {
		i := slices.IndexFunc(pauses, func(other Pause) bool {
			return same(pause, other.Pause) && (other.Topic == "" || other.Topic == pause.Topic)
		})
		if i < 0 {
			i, pauses = len(pauses), append(pauses, Pause{Pause: pause})
		}
		if p := &pauses[i]; p.Topic != "" && p.Partition >= 0 && !slices.Contains(p.Partitions, pause.Partition) {
			p.Partitions = append(p.Partitions, pause.Partition)
		}
	}
	for _, pause := range status.Pauses {
		add(pause)
	}
	for _, p := range status.Partitions {
		if p.Pause != nil {
			add(*p.Pause)
		}
	}
	for i, pause := range pauses {
		what := OrderScope(pause.Topic, pause.Partition)
		inScope := func(p control.Partition) bool { return pause.Topic == "" || pause.Topic == p.Topic }
		if len(pause.Partitions) > 0 {
			if held := PartitionsWhere(status, func(p control.Partition) bool { return inScope(p) && p.Pause != nil && same(pause.Pause, *p.Pause) }); len(held) > 0 {
				what = Some(held)
			}
		} else if free := PartitionsWhere(status, func(p control.Partition) bool { return inScope(p) && p.Pause == nil }); len(free) > 0 {
			what += " except " + Some(free)
		}
		pauses[i].What = what
	}
	return pauses
}
