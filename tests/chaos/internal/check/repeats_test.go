package check_test

import (
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

const (
	notCutShort = "whose claim no hard fault had cut short"
	wasStored   = "which was stored as finished"
)

// repeatAfter has member 2 run the last record again, which no commit covers, after a fault.
func repeatAfter(kind history.Kind, victim history.Process, begin, end int64) func(*story) {
	return func(s *story) {
		s.fault(kind, victim, begin, end)
		s.storeAllBut(last, 1)
		s.handOver()
		s.deliver(2, last, after, history.Done)
	}
}

func TestOnlyAHardFaultOfItsMemberExcusesARepeat(t *testing.T) {
	repeat := func(kind history.Kind, victim history.Process) func(*story) {
		return repeatAfter(kind, victim, turn(last)+100, turn(last)+200)
	}
	judge(t, []verdict{
		{"kill", "", repeat(history.Kill, 1), "", ""},
		{"freeze", "", repeat(history.Freeze, 1), "", ""},
		{"reset", "", repeat(history.Reset, 1), "", ""},
		{"hole", "", repeat(history.Hole, 1), "", ""},
		{"coordinator", "", repeat(history.Coordinator, 1), "", ""},
		{"blackout", "", repeat(history.Blackout, 1), "", ""},
		{"broker", "", repeat(history.Broker, 0), "", ""},
		{"term", "", repeat(history.Term, 1), check.Repeat, notCutShort},
		{"join", "", repeat(history.Join, 2), check.Repeat, notCutShort},
		{"grow", "", repeat(history.Grow, 0), check.Repeat, notCutShort},
		{"unclean", "", repeat(history.Unclean, 0), check.Repeat, notCutShort},
		{"recreate", "", repeat(history.Recreate, 0), check.Repeat, notCutShort},
		{"kill of another member", "", repeat(history.Kill, 3), check.Repeat, notCutShort},
		{"freeze of the repeater", "", repeat(history.Freeze, 2), check.Repeat, notCutShort},
		{"two repeats for one kill", "", func(s *story) {
			repeat(history.Kill, 1)(s)
			s.release(2, after+100)
			s.claim(3, after+200)
			s.deliver(3, last, after+300, history.Done)
		}, check.Repeat, "repeated the delivery of 0/49 in member-2"},
		{"within one claim", "", func(s *story) {
			s.fault(history.Reset, 1, turn(last)+100, turn(last)+200)
			s.deliver(1, last, after, history.Done)
		}, check.Repeat, "within one claim"},
	})
}

func TestAFaultExcusesOnlyTheClaimThatItCutShort(t *testing.T) {
	judge(t, []verdict{
		{"nothing made since is stored", "", repeatAfter(history.Hole, 1, turn(last-2), turn(last-1)+1), "", ""},
		{"it has recovered", "", repeatAfter(history.Hole, 1, turn(last-2), turn(last-1)-1), check.Repeat, notCutShort},
		{"a node is back", "", repeatAfter(history.Broker, 0, turn(10), turn(20)), check.Repeat, notCutShort},
		{"after the release", "", repeatAfter(history.Kill, 1, after-199, after-199), check.Repeat, notCutShort},
		{"before the claim", "", func(s *story) {
			s.commit(last, turn(last)-600, "")
			s.release(1, turn(last)-200)
			s.claim(1, turn(last)-100)
			repeatAfter(history.Freeze, 1, turn(last)-500, turn(last)-300)(s)
		}, check.Repeat, notCutShort},
	})
}

func TestNoFaultExcusesTheRepeatOfWhatIsStored(t *testing.T) {
	judge(t, []verdict{
		{"below the commit", "", func(s *story) {
			s.crash(last, 1)
			s.deliver(2, last-1, after, history.Done)
		}, check.Repeat, wasStored},
		{"in its acks", "", func(s *story) {
			s.crash(10, 1)
			s.deliver(2, 11, after, history.Done)
		}, check.Repeat, wasStored},
		{"between its acks", "", func(s *story) {
			s.crash(10, 1)
			s.deliver(2, 10, after, history.Done)
		}, "", ""},
		{"a parked record runs again", "", func(s *story) {
			s.crash(last, 1)
			s.deliver(2, poison, after, history.Nacked)
		}, check.Repeat, "repeated the parking of 0/5"},
		{"parked twice", "", func(s *story) {
			s.crash(last, 1)
			s.park(2, poison, after, history.Copy)
		}, check.Repeat, "repeated the parking of 0/5"},
		{"a replay whose outcome is stored", "", func(s *story) {
			s.crash(last, 1)
			s.replay(2, curable, after, history.Done)
		}, check.Repeat, wasStored},
		{"a replay whose outcome is not", "", func(s *story) {
			s.crash(last, 1)
			s.letter(curable).Resolved = ms(after + 100)
			s.replay(2, curable, after, history.Done)
		}, "", ""},
		{"the same after a graceful stop", "", func(s *story) {
			s.handOver()
			s.letter(curable).Resolved = ms(after + 100)
			s.replay(2, curable, after, history.Done)
		}, check.Repeat, notCutShort},
	})
}

func TestAParkingIsRepeatedOnlyIfAFaultHidItsConfirmation(t *testing.T) {
	twice := func(s *story) {
		s.deliver(1, poison, turn(poison)-100, history.Nacked)
		s.park(1, poison, turn(poison)-95, history.Copy)
	}
	judge(t, []verdict{
		{"with no fault", "", twice, check.Repeat, "within one claim"},
		{"in a reset", "", func(s *story) {
			twice(s)
			s.fault(history.Reset, 1, turn(poison)-93, turn(poison)-50)
		}, "", ""},
		{"confirmed in a reset", "", func(s *story) {
			twice(s)
			s.Deliveries[len(s.Deliveries)-1].Outcome = history.Failed
			s.fault(history.Reset, 1, turn(poison)-93, turn(poison)-50)
		}, check.Repeat, "within one claim"},
	})
}

func TestANackRepeatsOnlyWhatIsBehindItInItsBatch(t *testing.T) {
	const batches = "batch batch-handler"
	behind := func(s *story) {
		s.deliver(1, 10, turn(10)-100, history.Nacked)
		s.deliver(1, 11, turn(10)-100, history.Done)
	}
	judge(t, []verdict{
		{"behind it", batches, behind, "", ""},
		{"behind it, with no batches", "unordered", behind, check.Repeat, "0/11"},
		{"before it", batches, func(s *story) {
			s.deliver(1, 10, turn(10)-100, history.Done)
			s.deliver(1, 11, turn(10)-100, history.Nacked)
		}, check.Repeat, "0/10"},
		{"in a later batch", batches, func(s *story) { s.deliver(1, 2, turn(2)+100, history.Done) }, check.Repeat, "0/2"},
	})
}
