package check_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// The good story with transactions commits each record this many ms into its turn, and the outcome of its replay a little later.
const (
	recordCommit = 150
	replayCommit = 295
)

// judgeTransactions is like judge, for the scenarios with transactions.
func judgeTransactions(t *testing.T, verdicts []verdict, implied ...check.Rule) {
	t.Helper()
	halves := workload.TransactionalScenarios(1)
	all := slices.DeleteFunc(slices.Concat(halves[:]...), func(s workload.Scenario) bool { return s.Bare })
	for i := range all {
		all[i].Name = strings.TrimPrefix(all[i].Name, "txn-"+string(all[i].Emission)+"-")
	}
	judgeStories(t, all, transactionalStory, verdicts, implied)
}

// transactionalStory is the good story, with a transaction for each record and for each replay.
func transactionalStory(scenario workload.Scenario) *story {
	s := goodStory(scenario)
	s.Commits = nil
	for offset := range int64(records) {
		in := s.transact(1, offset+1, turn(offset)+recordCommit)
		switch offset {
		case curable:
			resolving := s.transact(1, offset+1, turn(offset)+replayCommit)
			s.letter(offset).In, s.letter(offset).ResolvedIn = in, resolving
			s.output(s.latest(offset), resolving)
		case poison:
			s.letter(offset).In = in
		default:
			s.output(s.latest(offset), in)
		}
	}
	return s
}

// transact commits an offset in a transaction of the process's producer, which ends 10 ms later.
// It returns the transaction as another partition shows it.
func (s *story) transact(p history.Process, offset, at int64) history.Transaction {
	s.store(history.Commit{Offset: offset, Metadata: "millrace/1", Stored: ms(at), In: history.Transaction{Producer: int64(p), Ended: ms(at + 10)}})
	return history.Transaction{Producer: int64(p), Ended: ms(at + 12)}
}

// output makes a delivery's outputs visible, behind all others.
func (s *story) output(d *history.Delivery, in history.Transaction) {
	for i := range s.Scenario.Outputs(d.ID) {
		s.Outputs = append(s.Outputs, history.Output{
			Origin: history.Origin{ID: d.ID, Process: d.Process, Attempt: d.Attempt, Index: i},
			Offset: int64(len(s.Outputs)), Key: s.Records[d.Offset].Key, In: in,
		})
	}
}

// outputs returns a record's outputs, which lie side by side.
func (s *story) outputs(offset int64) []history.Output {
	i := slices.IndexFunc(s.Outputs, func(o history.Output) bool { return o.ID == s.Records[offset].ID })
	return s.Outputs[i : i+s.Scenario.Outputs(s.Records[offset].ID)]
}

// hide removes a record's outputs.
func (s *story) hide(offset int64) {
	s.Outputs = slices.DeleteFunc(s.Outputs, func(o history.Output) bool { return o.ID == s.Records[offset].ID })
}

// postpone moves a record's outputs behind all others.
func (s *story) postpone(offset int64) {
	moved := slices.Clone(s.outputs(offset))
	s.hide(offset)
	s.Outputs = append(s.Outputs, moved...)
}

// latest returns the delivery or the replay of a record that was added last.
func (s *story) latest(offset int64) *history.Delivery {
	for i, d := range slices.Backward(s.Deliveries) {
		if d.Offset == offset {
			return &s.Deliveries[i]
		}
	}
	return nil
}

// abortFrom undoes the transactions of the records from the offset on.
func (s *story) abortFrom(offset int64) {
	s.Commits = slices.DeleteFunc(s.Commits, func(k history.Commit) bool { return k.Offset > offset })
	for ; offset < records; offset++ {
		s.hide(offset)
	}
}

// redoFrom has the process run the records from the offset on once the good story is over, and commit them in one transaction.
func (s *story) redoFrom(p history.Process, offset int64) {
	in := s.transact(p, records, after+900)
	for i := offset; i < records; i++ {
		s.output(s.deliver(p, i, after+10*i, history.Done), in)
	}
}

// parkInVain has member 1 park the poison in a transaction that aborts, and then claim the partition again.
// That comes just before the good story's own parking.
func (s *story) parkInVain() {
	s.deliver(1, poison, turn(poison)-500, history.Failed)
	s.release(1, turn(poison)-200)
	s.claim(1, turn(poison)-100)
}
