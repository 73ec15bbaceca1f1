package check_test

import (
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// takeover is when member 2 begins, in ms. Member 1 has not released the partition.
const takeover = after + 5000

// cutOff puts member 1 out of the group before the last record, which member 2 then runs.
func cutOff(s *story, kind history.Kind) {
	s.forget(last)
	s.storeAllBut(last, 1)
	s.fault(kind, 1, after, takeover+1000)
	s.claim(2, takeover)
	s.deliver(2, last, takeover+3000, history.Done)
}

func TestAnOldOwnerHandsOutNothing(t *testing.T) {
	// late has member 1 run the last record, made and begun at those times.
	late := func(kind history.Kind, made, begin int64) func(*story) {
		return func(s *story) {
			cutOff(s, kind)
			s.deliver(1, last, begin, history.Nacked).Made = ms(made)
		}
	}
	const began, thawed = "began after member-2 claimed", takeover + 1001
	judge(t, []verdict{
		{"before the next owner", "", late(history.Hole, takeover-20, takeover-20), "", ""},
		{"hole", "", late(history.Hole, takeover+1, takeover+1), check.Owner, began},
		{"coordinator", "", late(history.Coordinator, takeover+1, takeover+1), check.Owner, began},
		{"blackout", "", late(history.Blackout, takeover+1, takeover+1), check.Owner, began},
		{"term", "", late(history.Term, takeover+1, takeover+1), check.Owner, began},
		{"made before a hole", "", late(history.Hole, after-1, thawed), check.Owner, began},
		{"made before a freeze", "", late(history.Freeze, after-1, thawed), "", ""},
		{"made after a freeze", "", late(history.Freeze, thawed, thawed), check.Owner, began},
		{"made before a freeze, and waiting for its turn", "default", func(s *story) {
			late(history.Freeze, after-1, thawed)(s)
			s.deliver(1, last, thawed+20, history.Nacked).Made = ms(after - 1)
		}, check.Owner, began},
		{"a replay", "", func(s *story) {
			cutOff(s, history.Coordinator)
			s.replay(1, poison, takeover+1, history.Failed)
		}, check.Owner, "replay of 0/5 in member-1"},
		{"after its release", "", func(s *story) { s.release(1, turn(last)-1) }, check.Owner, "outside any claim"},
		{"with no claim", "", func(s *story) { s.first(last).Process = 2 }, check.Owner, "outside any claim"},
		{"a claim that was not assigned", "", func(s *story) {
			s.Claims = append(s.Claims, history.Turn{Process: 3, At: ms(after)})
		}, check.Owner, "had never given it"},
	})
}

func TestGenerationsSayWhichOwnerIsTheOldOne(t *testing.T) {
	// Member 3 is given the partition before member 2, but learns of it afterwards.
	stale := func(s *story) {
		s.assign(3, after+100)
		cutOff(s, history.Hole)
		s.Claims = append(s.Claims, history.Turn{Process: 3, At: ms(takeover + 100)})
	}
	judge(t, []verdict{
		{"the stale claim is idle", "", stale, "", ""},
		{"the stale claim hands out", "", func(s *story) {
			stale(s)
			s.deliver(3, last, takeover+200, history.Nacked)
		}, check.Owner, "in member-3"},
	})
}

func TestAnOldOwnerCancelsWhatRuns(t *testing.T) {
	running := func(kind history.Kind, cancelled history.Time) func(*story) {
		return func(s *story) {
			cutOff(s, kind)
			d := s.deliver(1, last, after-10, history.Nacked)
			d.Cancelled, d.End = cancelled, ms(takeover+1100)
		}
	}
	judge(t, []verdict{
		{"in time", "", running(history.Blackout, ms(takeover-1)), "", ""},
		{"late", "", running(history.Blackout, ms(takeover+1)), check.Owner, "was not cancelled"},
		{"never", "", running(history.Coordinator, 0), check.Owner, "was not cancelled"},
		{"frozen", "", running(history.Freeze, 0), "", ""},
	})
}

func TestAnOldOwnerParksNothing(t *testing.T) {
	// parking has member 1 park a copy of a record whose context was cancelled in time.
	parking := func(kind history.Kind, at int64) func(*story) {
		return func(s *story) {
			s.storeAllBut(poison, 1)
			s.fault(history.Reset, 1, after-250, after-200) // it excuses the second run
			s.fault(kind, 1, after, takeover+1000)
			s.claim(1, after-100)
			s.claim(2, takeover)
			d := s.deliver(1, poison, after-10, history.Nacked)
			d.Cancelled, d.End = ms(takeover-1), ms(takeover+1100)
			s.park(1, poison, at, history.Copy)
		}
	}
	judge(t, []verdict{
		{"before the next owner", "", parking(history.Coordinator, takeover-2), "", ""},
		{"after it", "", parking(history.Coordinator, takeover+1), check.Owner, "the parking of 0/5 in member-1"},
		{"handed out before a freeze", "", parking(history.Freeze, takeover+1050), "", ""},
	})
}
