package check_test

import (
	"slices"
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

const didCommit = "whose transaction committed"

func TestOnlyWorkThatAFaultKeptFromCommittingRunsAgain(t *testing.T) {
	redo := func(kind history.Kind, victim history.Process) func(*story) {
		return func(s *story) {
			s.abortFrom(last)
			s.fault(kind, victim, turn(last)+100, turn(last)+200)
			s.release(1, after-200)
			s.claim(1, after-100)
			s.redoFrom(1, last)
		}
	}
	// lateCommit has member 1 commit a record only after member 2 has claimed the partition, and run the record again.
	lateCommit := func(offset, at int64) func(*story) {
		return func(s *story) {
			s.abortFrom(offset)
			s.fault(history.Zombie, 1, turn(offset)+100, after+1000)
			s.handOver()
			in := s.transact(1, records, at)
			for i := offset; i < records; i++ {
				s.output(s.first(i), in)
			}
			s.deliver(2, offset, after, history.Done)
		}
	}
	judgeTransactions(t, []verdict{
		{"a late EndTxn", "", redo(history.LateEnd, 1), "", ""},
		{"a killed coordinator", "", redo(history.TxnCoordinator, 0), "", ""},
		{"a rebalance", "", redo(history.Join, 2), check.Repeat, notCutShort},
		{"another member's EndTxn", "", redo(history.LateEnd, 3), check.Repeat, notCutShort},
		{"a retry within the claim", "", func(s *story) {
			s.abortFrom(last)
			s.fault(history.Reset, 1, turn(last)+100, turn(last)+200)
			s.redoFrom(1, last)
		}, check.Repeat, "within one claim"},
		{"a commit whose answer was lost", "", func(s *story) {
			s.fault(history.LostAnswer, 1, turn(last)+100, turn(last)+200)
			s.handOver()
			s.deliver(2, last, after, history.Done)
		}, check.Repeat, wasStored},
		{"outputs that are committed after the repeat", "", lateCommit(last, after+500), check.Repeat, didCommit},
		{"no outputs, and a commit before the repeat", "", lateCommit(silent, after-50), check.Repeat, didCommit},
		{"a replay whose outputs are committed", "", func(s *story) {
			s.fault(history.Kill, 1, after-200, after-200)
			s.claim(2, after-100)
			s.letter(curable).Resolved = ms(after + 100)
			s.replay(2, curable, after, history.Done)
		}, check.Repeat, didCommit},
	})
}

func TestAParkingCountsOnlyOnceItIsCommitted(t *testing.T) {
	cutShort := func(s *story) { s.fault(history.LateEnd, 1, turn(poison)-300, turn(poison)-200) }
	// passing has member 1 go on to the record with the other key in a transaction that aborts, after it has parked the poison.
	passing := func(s *story) {
		s.parkInVain()
		s.deliver(1, otherKey, turn(poison)-400, history.Done)
	}
	judgeTransactions(t, []verdict{
		{"parked again after a fault", "", func(s *story) {
			s.parkInVain()
			cutShort(s)
		}, "", ""},
		{"parked again with no fault", "", (*story).parkInVain, check.Repeat, notCutShort},
		{"its lane goes on meanwhile", notHolding, func(s *story) {
			s.parkInVain()
			s.deliver(1, poison+1, turn(poison)-400, history.Done)
			cutShort(s)
		}, "", ""},
		{"its key is held meanwhile", "partition-held", func(s *story) {
			passing(s)
			cutShort(s)
		}, "", ""},
		{"a record is passed that nothing holds", "partition-held", func(s *story) {
			passing(s)
			cutShort(s)
			s.Records[poison+1].Key = "c"
			for i := range s.outputs(poison + 1) {
				s.outputs(poison + 1)[i].Key = "c"
			}
		}, check.Order, "overtook 0/6"},
		{"a record is passed where no key is held", "partition", func(s *story) {
			passing(s)
			cutShort(s)
		}, check.Order, "overtook 0/6"},
		{"committed with no letter", "", func(s *story) { s.first(silent).Outcome = history.Failed }, check.Accounts, "without a dead letter"},
	}, check.Lost, check.Hold)
}

func TestWorkThatIsNotCommittedIsAStall(t *testing.T) {
	commitLate := func(from int64) func(*story) {
		return func(s *story) {
			s.fault(history.Join, 2, 0, 0)
			s.abortFrom(from)
			in := s.transact(1, records, after)
			for offset := from; offset < records; offset++ {
				s.output(s.first(offset), in)
			}
		}
	}
	judgeTransactions(t, []verdict{
		{"for 14 s", "", commitLate(records - 14), "", ""},
		{"for 16 s", "", commitLate(records - 16), check.Stall, "0/34 waited"},
	})
}

// recreateInTransactions recreates the topic once the good story is over. Member 1 claims it anew, and commits all of it at once.
func (s *story) recreateInTransactions() {
	commits := slices.Clone(s.Commits)
	s.recreate()
	s.Commits = commits
	s.release(1, after+100)
	s.claim(1, after+200)
	in := s.transact(1, grown, newTurn(grown))
	s.Commits[len(s.Commits)-1].Metadata += ";topic=second:0"
	for offset := range int64(grown) {
		s.output(s.latest(offset), in)
	}
}

func TestALogThatChangesMayLoseWorkButNeverDoubleIt(t *testing.T) {
	// replayAgain has the curable record replayed once more, by the claim that begins after the good story, and only that replay commit.
	replayAgain := func(change func(*story)) func(*story) {
		return func(s *story) {
			again := *s.latest(curable)
			again.Attempt, again.Made, again.Begin, again.End = 1000, ms(after+300), ms(after+300), ms(after+310)
			s.Deliveries = append(s.Deliveries, again)
			in := history.Transaction{Producer: 2, Ended: ms(after + 400)}
			s.letter(curable).Resolved, s.letter(curable).ResolvedIn = ms(after+390), in
			for i := range s.outputs(curable) {
				s.outputs(curable)[i].Attempt, s.outputs(curable)[i].In = again.Attempt, in
			}
			change(s)
		}
	}
	judgeTransactions(t, []verdict{
		{"lost before its commit", "", func(s *story) {
			s.abortFrom(last)
			s.recreateInTransactions()
		}, "", ""},
		{"lost with half of its outputs", "", func(s *story) {
			s.Outputs = s.Outputs[1:]
			s.recreateInTransactions()
		}, check.Once, "numbered [1]"},
		{"lost after it was parked, and replayed without outputs", "", func(s *story) {
			s.hide(curable)
			s.recreateInTransactions()
		}, check.Lost, "0/3 has none"},
		{"a replay that had no topic to commit in", "", replayAgain((*story).recreateInTransactions), "", ""},
		{"a replay whose topic was there", "", replayAgain(func(s *story) {
			s.release(1, after+100)
			s.claim(1, after+200)
		}), check.Repeat, notCutShort},
	})
}
