package check_test

import (
	"slices"
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// second is partition 0 of the second topic. The good story is in partition 0 of the first.
var second = workload.Number(1, 0)

// addTopic gives member 1 a second topic, with one record of key a, which it runs at the given time.
func (s *story) addTopic(reading workload.Reading, begin int64) *history.Delivery {
	s.Scenario.Reading, s.TopicIDs = reading, append(s.TopicIDs, "other")
	s.Generations[0].Members[1] = append(s.Generations[0].Members[1], second)
	s.Claims = append(s.Claims, history.Turn{Process: 1, Partition: second, At: ms(-1000)})

	record := history.Record{Place: history.Place{Partition: second}, ID: 1 << 20, Key: "a"}
	s.Records = append(s.Records, record)
	s.Publishes = append(s.Publishes, history.Publish{First: record.ID, Count: 1, Returned: ms(begin - 5)})
	s.Ends = append(s.Ends, history.End{Partition: second, Offset: 1, Committed: 1})
	s.store(history.Commit{Partition: second, Offset: 1, Metadata: "millrace/1;topic=other:0000abcd", Stored: ms(atLast - 1)})
	return s.deliverRecord(1, record, begin, history.Done)
}

func TestEachTopicsPartitionIsJudgedByItself(t *testing.T) {
	judge(t, []verdict{
		{"both are read", "", func(s *story) { s.addTopic(workload.List, turn(10)+500) }, "", ""},
		{"a key that is parked in the other topic", "partition-held key-held", func(s *story) {
			s.addTopic(workload.List, turn(curable)+50)
		}, "", ""},
		{"a commit for the wrong topic", "", func(s *story) {
			s.addTopic(workload.List, turn(10)+500)
			s.store(history.Commit{Partition: second, Offset: 1, Stored: ms(turn(1))})
		}, check.Commit, "passes 100/0"},
		{"a commit with the other topic's id", "", func(s *story) {
			s.addTopic(workload.List, turn(10)+500)
			s.commit(1, turn(1), ";topic=other:0000abcd")
		}, check.Commit, "of no log"},
		{"a record told to be of the other topic", "", func(s *story) {
			s.addTopic(workload.List, turn(10)+500)
			s.deliver(1, 0, after, history.Done).Partition = second
		}, check.Phantom, "100/0"},
		{"only the other topic's partition was assigned", "", func(s *story) {
			s.addTopic(workload.List, turn(10)+500)
			s.Generations[0].Members[1] = []int32{0}
		}, check.Owner, "partition 100"},
	})
}

func TestARecreatedTopicChangesNothingForTheOther(t *testing.T) {
	recreated := func(s *story) {
		s.recreate()
		s.addTopic(workload.Pattern, turn(10)+500)
	}
	judge(t, []verdict{
		{"the other keeps its id", "", recreated, "", ""},
		{"the other keeps its commits", "", func(s *story) {
			recreated(s)
			s.store(history.Commit{Partition: second, Deleted: true, Stored: ms(after + 10)})
		}, check.Commit, "was deleted, though its topic was not"},
	})
}

func TestTheModelsLimitsHoldForEachSubscription(t *testing.T) {
	beside := func(reading workload.Reading) func(*story) {
		return func(s *story) { s.addTopic(reading, turn(10)+5) }
	}
	judge(t, []verdict{
		{"a handler for each topic", "", beside(workload.PerTopic), "", ""},
		{"a list, with room for both", "partition key unordered batch", beside(workload.List), "", ""},
		{"a list", "default", beside(workload.List), check.Limit, "made 2 in flight"},
		{"a pattern", "default", beside(workload.Pattern), check.Limit, "made 2 in flight"},
		{"two batches of a pattern", "batch-handler", beside(workload.Pattern), check.Overlap, "ran beside"},
		{"one batch of both topics", "batch-handler", func(s *story) { s.addTopic(workload.Pattern, turn(10)) }, "", ""},
	})
}

func TestAFrozenOwnerGoesOnWithOneMessageOfEachSubscription(t *testing.T) {
	// thawed has member 1 run a message of each topic after its freeze, one after the other.
	thawed := func(reading workload.Reading) func(*story) {
		return func(s *story) {
			s.addTopic(reading, takeover+1001).Made = ms(after - 1)
			cutOff(s, history.Freeze)
			s.deliver(1, last, takeover+1020, history.Nacked).Made = ms(after - 1)
		}
	}
	judge(t, []verdict{
		{"two subscriptions", "default", thawed(workload.PerTopic), "", ""},
		{"one subscription", "default", thawed(workload.List), check.Owner, "began after member-2 claimed"},
	})
}

// restartHandler stops a handler of member 1 for the given ms, and starts it again at once.
func (s *story) restartHandler(handler int, at, stopping int64) {
	s.fault(history.Handler, 1, at, at+stopping)
	s.Restarts = append(s.Restarts, history.Restart{Process: 1, Handler: handler, Asked: ms(at), Stopped: ms(at + stopping), Started: ms(at + stopping)})
}

func TestAHandlersRestartExcusesNothing(t *testing.T) {
	judge(t, []verdict{
		{"a restart", "", func(s *story) { s.restartHandler(0, after, 100) }, "", ""},
		{"a repeat", "", func(s *story) {
			s.storeAllBut(last, 1)
			s.restartHandler(0, after-250, 100)
			s.release(1, after-200)
			s.claim(1, after-100)
			s.deliver(1, last, after, history.Done)
		}, check.Repeat, "no hard fault had cut short"},
		{"a stall", "", func(s *story) {
			s.stall()
			s.restartHandler(0, turn(40), 7000)
		}, check.Stall, "0/40 waited"},
		{"a slow stop", "", func(s *story) { s.restartHandler(0, turn(10), 9000) }, check.Exit, "handler 0 of member-1 took 9s"},
	})
}

func TestARestartedHandlerComesBackToItsTopics(t *testing.T) {
	// away takes the second topic from member 1 at a restart, and has it subscribe again that many ms later.
	away := func(reading workload.Reading, handler int, later int64) func(*story) {
		return func(s *story) {
			s.addTopic(reading, turn(10)+500)
			s.restartHandler(handler, turn(20), 0)
			s.assign(1, turn(20))
			s.assign(1, turn(20)+later)
			s.Generations[2].Topics = map[history.Process][]int{1: {0, 1}}
		}
	}
	judge(t, []verdict{
		{"in time", "", away(workload.PerTopic, 1, 14_000), "", ""},
		{"late", "", away(workload.PerTopic, 1, 16_000), check.Stall, "member-1 stayed away from topic 1"},
		{"with half of its list", "", away(workload.List, 0, 16_000), check.Stall, "member-1 stayed away from topic 1"},
		{"never", "", func(s *story) {
			away(workload.PerTopic, 1, 1000)(s)
			s.Generations = slices.Delete(s.Generations, 2, 3)
		}, check.Stall, "stayed away"},
	})
}
