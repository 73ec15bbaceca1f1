package check_test

import (
	"slices"
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

const (
	holding    = "partition-held key-held key-batches-held"
	notHolding = "default partition batch batch-handler key key-batches"
)

func TestAReaderSeesTheOutputsOfEachInputOnce(t *testing.T) {
	judgeTransactions(t, []verdict{
		{"as it should be", "", func(*story) {}, "", ""},
		{"none", "", func(s *story) { s.hide(10) }, check.Lost, "0/10 has none of its 2 outputs"},
		{"none of a replay", "", func(s *story) { s.hide(curable) }, check.Lost, "0/3 has none"},
		{"one of two", "", func(s *story) { s.Outputs = s.Outputs[1:] }, check.Once, "numbered [1]"},
		{"one twice", "", func(s *story) { s.Outputs = slices.Insert(s.Outputs, 0, s.Outputs[0]) }, check.Once, "numbered [0 0 1]"},
		{"one in the place of another", "", func(s *story) { s.outputs(10)[1].Index = 0 }, check.Once, "numbered [0 0]"},
		{"of no input", "", func(s *story) {
			s.Outputs = append(s.Outputs, history.Output{Origin: history.Origin{ID: 1 << 30}})
		}, check.Phantom, "which no log held"},
	})
	judgeTransactions(t, []verdict{
		{"of two members, beside a kill", "", func(s *story) {
			s.fault(history.Kill, 1, after-200, after-200)
			s.claim(2, after-100)
			s.redoFrom(2, last)
		}, check.Once, "0/49 has the outputs of"},
	}, check.Repeat, check.Atomic)
}

func TestAReaderSeesNothingOfAFailedAttempt(t *testing.T) {
	of := func(offset int64) func(*story) {
		return func(s *story) { s.output(s.first(offset), s.Outputs[0].In) }
	}
	judgeTransactions(t, []verdict{
		{"nacked", "", of(nacked), check.Attempt, "at 0/1 that did not succeed"},
		{"parked", "", of(poison), check.Attempt, "at 0/5 that did not succeed"},
		{"retried within its delivery", "", func(s *story) {
			earlier := *s.first(10)
			earlier.Attempt = 1000
			s.output(&earlier, s.outputs(10)[0].In)
		}, check.Attempt, "at 0/10 that did not succeed"},
	})
}

func TestOutputsKeepTheOrderOfTheirKey(t *testing.T) {
	judgeTransactions(t, []verdict{
		{"behind a later input", notHolding + " " + holding, func(s *story) { s.postpone(10) }, check.Sequence, "of 0/10, is behind an output of 0/49"},
		{"where nothing is ordered", "unordered unordered-batches", func(s *story) { s.postpone(10) }, "", ""},
		{"behind another key", "", func(s *story) { s.postpone(otherKey) }, "", ""},
		{"those of one input", "", func(s *story) { slices.Reverse(s.outputs(10)) }, check.Sequence, "is behind output 1"},
		{"a replay", notHolding, func(s *story) { s.postpone(curable) }, "", ""},
		{"a replay whose key was held", holding, func(s *story) { s.postpone(curable) }, check.Sequence, "of 0/3, is behind"},
		{"a key in two partitions", "", func(s *story) { s.outputs(10)[1].Partition = 1 }, check.Sequence, "are in partition 0"},
	})
}

func TestAParkedMessageHasOneEntryAndOutputsOnlyFromItsReplay(t *testing.T) {
	judgeTransactions(t, []verdict{
		{"two entries", "", func(s *story) {
			s.park(1, poison, turn(poison)+6, history.Copy)
			s.Letters[2].In = s.letter(poison).In
		}, check.Entry, "has the dead letters 0-1 and 0-2"},
		{"outputs of the record itself", "", func(s *story) {
			s.output(s.deliver(1, poison, turn(poison)+20, history.Done), s.letter(poison).In)
		}, check.Entry, "and also the outputs of the delivery of 0/5"},
		{"outputs though it was ignored", "", func(s *story) {
			s.letter(curable).Resolution = history.Ignored
			s.Ignores = append(s.Ignores, history.Order{ID: s.Records[curable].ID, At: ms(turn(curable) + 250)})
		}, check.Entry, `is resolved as "ignored"`},
	}, check.Repeat, check.Sequence)
}

func TestAllThatADeliveryLeadsToIsInOneTransaction(t *testing.T) {
	const withRecord = "is not in the transaction that finished the record"
	judgeTransactions(t, []verdict{
		{"an output in none", "", func(s *story) { s.outputs(10)[1].In = history.Transaction{} }, check.Atomic, withRecord},
		{"an output in the next", "", func(s *story) { s.outputs(10)[1].In = s.outputs(11)[0].In }, check.Atomic, withRecord},
		{"an output in the last", "", func(s *story) { s.outputs(11)[0].In = s.outputs(10)[0].In }, check.Atomic, withRecord},
		{"an output of another producer", "", func(s *story) { s.outputs(10)[0].In.Producer++ }, check.Atomic, withRecord},
		{"a marker that is slow", "", func(s *story) { s.outputs(10)[0].In.Ended = ms(turn(11)) }, "", ""},
		{"an offset outside any", "", func(s *story) { s.commit(11, turn(10)+100, "") }, check.Atomic, withRecord},
		{"a dead letter outside any", "", func(s *story) { s.letter(poison).In = history.Transaction{} }, check.Atomic, "dead letter 0-1"},
		{"a dead letter in the next", "", func(s *story) { s.letter(poison).In = s.outputs(poison + 1)[0].In }, check.Atomic, "dead letter 0-1"},
		{"a resolution outside any", "", func(s *story) { s.letter(curable).ResolvedIn = history.Transaction{} }, check.Atomic, "resolved outside a transaction"},
		{"a resolution in the next", "", func(s *story) { s.letter(curable).ResolvedIn = s.outputs(curable + 1)[0].In }, check.Atomic, "that resolved its entry"},
	})
}
