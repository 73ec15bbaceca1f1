package check_test

import (
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// replace ends the static member 1 with the last record not stored, and starts member 4 with the given instance id.
// Kafka stores the assignment again under the name of member 1, and member 4 claims the partition.
func (s *story) replace(end history.Kind, id string) {
	s.storeAllBut(last, 1)
	s.fault(end, 1, after-250, after-200)
	s.Instances = []history.Instance{{Process: 1, ID: "a", Since: ms(-2000)}, {Process: 4, ID: id, Since: ms(after - 190)}}
	s.assign(1, after-150)
	s.Claims = append(s.Claims, history.Turn{Process: 4, At: ms(after - 100)})
}

func TestAnAssignmentBelongsToTheProcessThatHasItsInstanceID(t *testing.T) {
	judge(t, []verdict{
		{"the same id", "", func(s *story) { s.replace(history.Term, "a") }, "", ""},
		{"another id", "", func(s *story) { s.replace(history.Term, "b") }, check.Owner, "member-4 claimed partition 0"},
		{"before the group has heard of it", "", func(s *story) {
			s.replace(history.Term, "a")
			s.Generations = s.Generations[:1]
		}, check.Owner, "member-4 claimed partition 0"},
		{"the earlier process goes on", "", func(s *story) {
			s.replace(history.Term, "a")
			s.move(last, after)
		}, check.Owner, "began after member-4 claimed"},
	})
}

func TestAnInstanceIDExcusesNothing(t *testing.T) {
	repeated := func(end history.Kind) func(*story) {
		return func(s *story) {
			s.replace(end, "a")
			s.deliver(4, last, after, history.Done)
		}
	}
	judge(t, []verdict{
		{"a repeat after a kill", "", repeated(history.Kill), "", ""},
		{"a repeat after a graceful restart", "", repeated(history.Term), check.Repeat, "no hard fault had cut short"},
		{"a stall after a graceful restart", "", func(s *story) {
			s.replace(history.Term, "a")
			s.forget(last)
			s.deliver(4, last, after+15_100, history.Done)
		}, check.Stall, "0/49 waited"},
	})
}

func TestAStaticMemberComesBackUnderAnEarlierName(t *testing.T) {
	cutOff := func(later int64) func(*story) {
		return func(s *story) {
			comeBack(s, later)
			s.Faults[0].Process = 4
			s.Instances = []history.Instance{{Process: 3, ID: "a", Since: ms(-3000)}, {Process: 4, ID: "a", Since: ms(-2000)}}
		}
	}
	judge(t, []verdict{
		{"in time", "", cutOff(14_000), "", ""},
		{"late", "", cutOff(16_000), check.Stall, "member-4 stayed out"},
	})
}
