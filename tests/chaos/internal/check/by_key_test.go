package check_test

import (
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	keyBatches = "key-batches key-batches-held"
	allByKey   = keyBatches + " unordered-batches"
)

// batch makes the only deliveries of the records one batch, in which they succeed.
func (s *story) batch(begin int64, offsets ...int64) {
	for _, offset := range offsets {
		s.move(offset, begin)
	}
}

// row returns count offsets from 10 on.
func row(count int64) (offsets []int64) {
	for i := range count {
		offsets = append(offsets, 10+i)
	}
	return offsets
}

func TestABatchByKeyHasOnePartitionsMessagesInOrder(t *testing.T) {
	judge(t, []verdict{
		{"a hot key", allByKey, func(s *story) { s.batch(turn(10), row(workload.KeyBatchSize)...) }, "", ""},
		{"one too many", allByKey, func(s *story) { s.batch(turn(10), row(workload.KeyBatchSize+1)...) }, check.Limit, "a batch of 9"},
		{"a gap of another key", allByKey, func(s *story) { s.batch(turn(6), 6, 8) }, "", ""},
		{"a gap of its own key", "key-batches", func(s *story) { s.batch(turn(10), 10, 12) }, check.Order, "overtook 0/11"},
		{"a gap, with no order", "unordered-batches", func(s *story) { s.batch(turn(10), 10, 12) }, "", ""},
		{"before its key's turn", "key-batches", func(s *story) { s.batch(turn(10)-100, 11, 12) }, check.Order, "overtook 0/10"},
		{"two keys backwards", allByKey, func(s *story) { s.batch(turn(6), otherKey, 6) }, check.Order, "is behind 0/7 in its batch"},
		{"a replay first", allByKey, func(s *story) {
			s.replay(1, poison, turn(otherKey), history.Failed)
			s.batch(turn(otherKey), otherKey)
		}, "", ""},
		{"a replay last", allByKey, func(s *story) { s.replay(1, poison, turn(otherKey), history.Failed) }, check.Order, "is behind 0/7 in its batch"},
		{"two partitions", allByKey, secondPartition, check.Order, "of another partition"},
		{"repeats out of order", keyBatches, func(s *story) {
			s.crash(last-2, 3)
			s.deliver(2, last-2, after, history.Done)
			s.deliver(2, last, after, history.Done)
			s.deliver(2, last-1, after+100, history.Done)
		}, check.Order, "went back from 0/49"},
	})
}

func TestNoKeyIsInTwoCalls(t *testing.T) {
	// calls makes so many calls at once, each with two keys of its own.
	calls := func(count int64) func(*story) {
		return func(s *story) {
			for i, offset := range row(2 * count) {
				s.Records[offset].Key = string(rune('c' + i))
				s.batch(turn(10)+int64(i/2), offset)
			}
		}
	}
	// beside has a call with keys b and a begin while a replay of key a runs.
	beside := func(cancelled history.Time) func(*story) {
		return func(s *story) {
			s.replay(1, poison, turn(otherKey)-5, history.Failed)
			s.Deliveries[len(s.Deliveries)-1].Cancelled = cancelled
			s.batch(turn(otherKey), otherKey, 8)
		}
	}
	cancelled := ms(turn(otherKey) - 1)
	judge(t, []verdict{
		{"every slot", allByKey, calls(workload.KeyCalls), "", ""},
		{"one call too many", allByKey, calls(workload.KeyCalls + 1), check.Limit, "made 5 in flight"},
		{"a key in two", keyBatches, beside(0), check.Overlap, "0/8"},
		{"a key in two, with no order", "unordered-batches", beside(0), "", ""},
		{"beside a cancelled call on a Router", "key-batches", beside(cancelled), "", ""},
		{"beside a cancelled call of ConsumeBatches", "key-batches-held-consume", beside(cancelled), check.Overlap, "0/8"},
	})
}

func TestACancelledHandlerKeepsItsPlaceUnderConsume(t *testing.T) {
	judge(t, []verdict{
		{"its lane", "partition-consume key-held-consume", func(s *story) {
			s.deliver(1, 10, turn(10)-5, history.Nacked).Cancelled = ms(turn(10) - 1)
		}, check.Overlap, "0/10"},
		{"its turn", "default-consume", func(s *story) {
			secondPartition(s)
			s.first(last - 1).Cancelled = ms(turn(last-1) + 1)
		}, check.Limit, "made 2 in flight"},
	})
}

func TestABatchErrorRepeatsOnlyTheFailedAndTheLaterOnesOfTheirKeys(t *testing.T) {
	// failed has a call fail record 6 before the good story runs it, and end the two behind it as given.
	failed := func(ofOtherKey, ofItsKey history.Outcome) func(*story) {
		return func(s *story) {
			s.deliver(1, 6, turn(6)-100, history.Nacked)
			s.deliver(1, otherKey, turn(6)-100, ofOtherKey)
			s.deliver(1, 8, turn(6)-100, ofItsKey)
		}
	}
	skipped := func(more func(*story)) func(*story) {
		return func(s *story) {
			failed(history.Done, history.Skipped)(s)
			s.batch(turn(6)-100, otherKey, 8)
			s.first(8).Outcome = history.Skipped
			more(s)
		}
	}
	again := func(s *story) { s.deliver(1, 8, turn(8), history.Done) }
	judge(t, []verdict{
		{"the whole call", allByKey, failed(history.Nacked, history.Nacked), "", ""},
		{"the later one of its key", keyBatches, skipped(again), "", ""},
		{"one of another key", allByKey, failed(history.Done, history.Nacked), check.Repeat, "0/7"},
		{"one of its key, with no order", "unordered-batches", failed(history.Nacked, history.Done), check.Repeat, "0/8"},
		{"within the middleware", allByKey, func(s *story) { s.first(10).Reruns = 1 }, check.Repeat, "after its success"},
		{"the later one is committed", keyBatches, skipped(func(s *story) {
			again(s)
			s.commit(6, turn(6)-50, acks(6, 1, 2))
		}), check.Commit, "claims an ack of 0/8"},
	})
}

func TestTheMiddlewareKeepsAKeysOrderWithinABatch(t *testing.T) {
	// halves puts records 10 and 11 in one batch, and says how many ms into it each had its last call.
	halves := func(outcome history.Outcome, first, second int64) func(*story) {
		return func(s *story) {
			s.batch(turn(10), 10, 11)
			s.first(10).Outcome, s.first(10).LastCall, s.first(11).LastCall = outcome, ms(turn(10)+first), ms(turn(10)+second)
			if outcome != history.Done {
				s.first(11).Outcome = history.GivenBack
				s.deliver(1, 10, turn(10)+100, history.Done)
				s.deliver(1, 11, turn(11), history.Done)
			}
		}
	}
	// behindParked puts a record in the batch of the poison, whose last call is 2 ms into it, and which is parked at 5 ms.
	behindParked := func(lastCall int64, outcome history.Outcome) func(*story) {
		return func(s *story) {
			if outcome == history.Done {
				s.forget(poison + 1)
			}
			s.first(poison).LastCall = ms(turn(poison) + 2)
			s.deliver(1, poison+1, turn(poison), outcome).LastCall = ms(turn(poison) + lastCall)
		}
	}
	const within = "within its batch"
	judge(t, []verdict{
		{"halves in order", allByKey, halves(history.Done, 2, 4), "", ""},
		{"halves backwards", keyBatches, halves(history.Done, 4, 2), check.Order, within},
		{"halves backwards, with no order", "unordered-batches", halves(history.Done, 4, 2), "", ""},
		{"a retry alone", keyBatches, halves(history.Nacked, 4, 2), "", ""},
		{"a half behind a nack", keyBatches, halves(history.Nacked, 2, 4), check.Order, within},
		{"left out behind a parked one", keyBatches, behindParked(2, history.GivenBack), "", ""},
		{"acked in the call that failed it", keyBatches, behindParked(2, history.Done), check.Order, within},
		{"run before the parking", keyBatches, behindParked(4, history.Done), check.Order, within},
		{"run after the parking", "key-batches", behindParked(6, history.Done), "", ""},
		{"run after the parking, though held", "key-batches-held", behindParked(6, history.Done), check.Hold, within},
	})
}

func TestABatchDoesNotPassAHeldKey(t *testing.T) {
	judge(t, []verdict{
		{"as a whole", "key-batches-held", func(s *story) { s.batch(turn(poison)+250, 6, 8) }, check.Hold, "overtook 0/5 of key a"},
	})
}

func TestFlowControlCountsTheCallsOfBatchesByKey(t *testing.T) {
	// batches adds calls of two messages each, at even steps.
	batches := func(s *story, count, begin, step int64) {
		for i := range 2 * count {
			s.call(i%records, begin+i/2*step)
		}
	}
	limited := func(count int64) func(*story) {
		return func(s *story) {
			s.impose(history.InFlight, since, until).Limit = 2
			batches(s, count, since+501, 1)
		}
	}
	rated := func(count int64) func(*story) {
		return func(s *story) {
			s.impose(history.Rate, since, until).Limit = 10
			batches(s, count, since+501, 100)
		}
	}
	down := func(count int64) func(*story) {
		return func(s *story) {
			s.impose(history.Outage, since, until)
			batches(s, count, since, 100)
			for i := range s.Calls {
				s.Calls[i].Refused = true
			}
		}
	}
	judge(t, []verdict{
		{"at the limit", allByKey, limited(2), "", ""},
		{"above it", allByKey, limited(3), check.InFlight, "made 3 in flight"},
		{"at the rate", allByKey, rated(20), "", ""},
		{"a rate counts messages", allByKey, rated(21), check.Rate, "42 calls begin where 41 may"},
		{"all in flight, and probes", allByKey, down(22), "", ""},
		{"one more", allByKey, down(23), check.Probes, "23 calls"},
	})
}
