package check_test

import (
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

func TestOrderIsTheModels(t *testing.T) {
	judge(t, []verdict{
		{"one key overtakes another", "key key-held unordered batch", func(s *story) { s.move(otherKey, turn(6)-100) }, "", ""},
		{"a partition out of order", "default partition partition-held batch-handler", func(s *story) {
			s.move(otherKey, turn(6)-100)
		}, check.Order, "overtook 0/6"},
		{"a key out of order", "default partition key batch-handler", func(s *story) { s.move(11, turn(10)-100) }, check.Order, "overtook 0/10"},
		{"a key out of order in a fault", "default partition key batch-handler", func(s *story) {
			s.move(11, turn(10)-100)
			s.fault(history.Freeze, 1, turn(9), turn(12))
		}, check.Order, "overtook 0/10"},
		{"a nack is overtaken", "default partition key batch-handler", func(s *story) {
			s.move(2, turn(nacked)+50)
		}, check.Order, "overtook 0/1"},
		{"repeats out of order", "default partition key", func(s *story) {
			s.crash(last-1, 2)
			s.deliver(2, last, after, history.Done)
			s.deliver(2, last-1, after+100, history.Done)
		}, check.Order, "went back from 0/49"},
		{"a batch in order", "batch-handler", func(s *story) { s.move(11, turn(10)) }, "", ""},
		{"a batch with a gap", "batch-handler", func(s *story) { s.move(12, turn(10)) }, check.Order, "overtook 0/11"},
		{"a batch backwards", "batch-handler", func(s *story) {
			s.crash(last-1, 2)
			s.deliver(2, last, after, history.Done)
			s.deliver(2, last-1, after, history.Done)
		}, check.Order, "is behind 0/49 in its batch"},
		{"ahead within a batch", "batch", func(s *story) { s.move(10+workload.Width-1, turn(10)-100) }, "", ""},
		{"ahead by a whole batch", "batch", func(s *story) { s.move(10+workload.Width, turn(10)-100) }, check.Order, "overtook 0/10"},
	})
}

func TestHeldKeysWaitForTheirHead(t *testing.T) {
	const held = "partition-held key-held"
	judge(t, []verdict{
		{"released after the head", held, func(s *story) { s.hold(curable+1, turn(curable)+50, turn(curable)+300) }, "", ""},
		{"released before the head", held, func(s *story) {
			s.hold(curable+1, turn(curable)+50, turn(curable)+150)
		}, check.Hold, "overtook 0/3 of key a"},
		{"not held", held, func(s *story) { s.move(poison+1, turn(poison)+250) }, check.Hold, "overtook 0/5 of key a"},
		{"not held, and need not be", "default partition key", func(s *story) { s.move(poison+1, turn(poison)+250) }, "", ""},
	})
}

func TestOnlyWhatTheModelAllowsRunsAtOnce(t *testing.T) {
	judge(t, []verdict{
		{"a replay beside its key", "partition key partition-held key-held batch-handler", func(s *story) {
			s.replay(1, poison, turn(10)+5, history.Failed)
		}, check.Overlap, "beside the delivery of 0/10"},
		{"a replay beside another key", "key unordered batch", func(s *story) { s.replay(1, poison, turn(otherKey)+5, history.Failed) }, "", ""},
		{"a record beside itself", "unordered batch", func(s *story) { s.deliver(1, 10, turn(10)-5, history.Nacked) }, check.Overlap, "0/10"},
		{"a record beside itself, cancelled", "unordered", func(s *story) {
			s.deliver(1, 10, turn(10)-5, history.Nacked).Cancelled = ms(turn(10) - 1)
		}, "", ""},
		{"two partitions at once", "partition", secondPartition, "", ""},
		{"two partitions at once", "default", secondPartition, check.Limit, "made 2 in flight"},
		{"all slots taken", "unordered", func(s *story) { crowd(s, workload.Width) }, "", ""},
		{"one slot too many", "unordered", func(s *story) { crowd(s, workload.Width+1) }, check.Limit, "made 33 in flight"},
	})
}

func secondPartition(s *story) {
	s.move(last, turn(last-1))
	place := history.Place{Partition: 1}
	s.Records[last].Place, s.first(last).Place = place, place
	s.Generations[0].Members[1] = []int32{0, 1}
	s.Claims = append(s.Claims, history.Turn{Process: 1, Partition: 1, At: ms(0)})
	s.endAt(last)
}

func crowd(s *story, n int64) {
	for i := range n {
		s.move(10+i, turn(10))
	}
}
