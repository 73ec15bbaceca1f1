package check_test

import (
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// The span of a test's condition, in ms. The good story is over by then.
const since, until = after, after + 3000

// impose puts member 1 under a condition.
func (s *story) impose(kind history.Kind, since, until int64) *history.Condition {
	s.fault(kind, 0, since, until)
	s.Conditions = append(s.Conditions, history.Condition{Kind: kind, Process: 1, Since: ms(since), Until: ms(until)})
	return &s.Conditions[len(s.Conditions)-1]
}

// call adds a call of 10 ms in member 1.
func (s *story) call(offset, begin int64) *history.Call {
	r := s.Records[offset]
	s.Calls = append(s.Calls, history.Call{Place: r.Place, ID: r.ID, Process: 1, Begin: ms(begin), End: ms(begin + 10)})
	return &s.Calls[len(s.Calls)-1]
}

// calls adds calls at even steps.
func (s *story) calls(count, begin, step int64) {
	for i := range count {
		s.call(i%records, begin+i*step)
	}
}

// restart has handler 0 of member 1 stop and start again at once.
func (s *story) restart(at int64) {
	s.Restarts = append(s.Restarts, history.Restart{Process: 1, Asked: ms(at), Stopped: ms(at), Started: ms(at)})
}

func TestNothingStartsOnAPausedPartition(t *testing.T) {
	for _, kind := range []history.Kind{history.Pause, history.PauseFor} {
		paused := func(count, begin int64) func(*story) {
			return func(s *story) {
				s.impose(kind, since, until)
				s.calls(count, begin, 1)
			}
		}
		frozen := func(from int64) func(*story) {
			return func(s *story) {
				paused(1, since+2001)(s)
				s.fault(history.Freeze, 1, from, since+2000)
			}
		}
		const held, onTheirWay = "had taken hold", "on their way"
		judge(t, []verdict{
			{"before it", "", paused(40, since-40), "", ""},
			{"after it", "", paused(40, until), "", ""},
			{"one that was on its way", "", paused(1, since+499), "", ""},
			{"one that is late", "", paused(1, since+501), check.Paused, held},
			{"two at once in a serial model", "default partition", paused(2, since+1), check.Paused, onTheirWay},
			{"all that may be in flight", "batch batch-handler key unordered", paused(workload.Width, since+1), "", ""},
			{"more than may be in flight", "", paused(workload.Width+1, since+1), check.Paused, onTheirWay},
			{"frozen on its way", "", frozen(since + 100), "", ""},
			{"frozen later", "", frozen(since + 600), check.Paused, held},
			{"in another member", "", func(s *story) {
				paused(1, since+1000)(s)
				s.Calls[0].Process = 2
			}, "", ""},
		})
	}
}

func TestAPauseHoldsForItsScope(t *testing.T) {
	within := func(scope history.Scope) func(*story) {
		return func(s *story) {
			scope.Narrow = true
			s.impose(history.Pause, since, until).Scope = scope
			s.call(0, since+1000)
		}
	}
	restarted := func(kind history.Kind) func(*story) {
		return func(s *story) {
			s.impose(kind, since, until)
			s.restart(since + 900)
			s.call(0, since+1000)
		}
	}
	judge(t, []verdict{
		{"its topic", "", within(history.Scope{}), check.Paused, "0/0"},
		{"another topic", "", within(history.Scope{Topic: 1}), "", ""},
		{"its partition", "", within(history.Scope{Partitions: []int32{2, 0}}), check.Paused, "0/0"},
		{"another partition", "", within(history.Scope{Partitions: []int32{1}}), "", ""},
		{"all but its partition", "", within(history.Scope{Partitions: []int32{0}, Except: true}), "", ""},
		{"all but another topic's", "", within(history.Scope{Topic: 1, Partitions: []int32{0}, Except: true}), check.Paused, "0/0"},
		{"a later subscription", "", restarted(history.Pause), check.Paused, "0/0"},
		{"a later subscription than that of PauseFor", "", restarted(history.PauseFor), "", ""},
	})
}

func TestARateIsKept(t *testing.T) {
	limited := func(count, begin, step int64) func(*story) {
		return func(s *story) {
			s.impose(history.Rate, since, until).Limit = 10
			s.calls(count, begin, step)
		}
	}
	const even = "default partition key unordered"
	judge(t, []verdict{
		{"at the rate", "", limited(31, since+501, 50), "", ""},
		{"above it", even, limited(32, since+501, 50), check.Rate, "32 calls begin where 31 may"},
		{"a batch makes up for a second", "batch batch-handler", limited(41, since+501, 50), "", ""},
		{"and for no more", "batch batch-handler", limited(42, since+501, 50), check.Rate, "42 calls begin where 41 may"},
		{"a burst as it begins", "", limited(42+workload.Width, since+1, 1), check.Rate, "on their way"},
		{"a burst once it is lifted", "", limited(200, until, 1), "", ""},
	})
}

func TestAnInFlightLimitIsKept(t *testing.T) {
	limited := func(count, begin, step int64) func(*story) {
		return func(s *story) {
			s.impose(history.InFlight, since, until).Limit = 2
			s.calls(count, begin, step)
		}
	}
	besideAnOldCall := func(cancelled bool) func(*story) {
		return func(s *story) {
			limited(2, since+1000, 1)(s)
			old := s.call(last, since-100)
			old.End, old.Cancelled = ms(until), cancelled
		}
	}
	const setups = "key unordered"
	judge(t, []verdict{
		{"at the limit", setups, limited(100, since+501, 5), "", ""},
		{"above it", setups, limited(3, since+501, 4), check.InFlight, "made 3 in flight"},
		{"before it has taken hold", setups, limited(20, since+1, 1), "", ""},
		{"once it is lifted", setups, limited(20, until, 1), "", ""},
		{"beside an old call", setups, besideAnOldCall(false), check.InFlight, "made 3 in flight"},
		{"beside a cancelled call", setups, besideAnOldCall(true), "", ""},
	})
}

func TestWorkResumesAfterACondition(t *testing.T) {
	for _, kind := range history.FlowKinds {
		// late holds up the last record by a condition, and runs it that long after its end.
		late := func(by int64, more func(*story)) func(*story) {
			return func(s *story) {
				s.impose(kind, turn(last)-100, turn(last)+2000)
				s.move(last, turn(last)+2000+by)
				s.Exits[0].Asked, s.Exits[0].At = ms(2*after), ms(2*after)
				more(s)
			}
		}
		only := func(*story) {}
		judge(t, []verdict{
			{"soon", "", late(3900, only), "", ""},
			{"late", "", late(4100, only), check.Resume, "still behind"},
			{"under another condition", "", late(6000, func(s *story) { s.impose(history.Pause, turn(last)+3000, turn(last)+5100) }), "", ""},
			{"late beside another condition", "", late(6200, func(s *story) {
				s.impose(history.Pause, turn(last)+3000, turn(last)+5100)
			}), check.Resume, "still behind"},
			{"behind its key's release", "partition-held key-held", late(4100, func(s *story) {
				s.hold(last-1, turn(last-1), turn(last)+6000)
			}), "", ""},
			{"cut off meanwhile", "", late(6000, func(s *story) { s.fault(history.Reset, 1, turn(last)+3000, turn(last)+3100) }), "", ""},
			{"another member is cut off", "", late(6000, func(s *story) {
				s.fault(history.Reset, 2, turn(last)+3000, turn(last)+3100)
			}), check.Resume, "still behind"},
			{"the partition has moved", "", late(6000, func(s *story) {
				s.release(1, turn(last)+3000)
				s.claim(2, turn(last)+7000)
				s.first(last).Process = 2
			}), "", ""},
		})
	}
}

func TestAFaultOfFlowControlExcusesNoStallAndNoRepeat(t *testing.T) {
	for _, kind := range history.FlowKinds {
		judge(t, []verdict{
			{"stall", "", func(s *story) {
				s.stall()
				s.impose(kind, turn(40)-100, turn(40)+20_000)
			}, check.Stall, "0/40 waited"},
			{"repeat", "", func(s *story) {
				s.storeAllBut(last, 1)
				s.impose(kind, turn(last), after)
				s.handOver()
				s.deliver(2, last, after, history.Done)
			}, check.Repeat, "no hard fault"},
		})
	}
}

func TestAMessageThatIsGivenBackExcusesRepeatsOnlyIfItIsNackedOrLeft(t *testing.T) {
	const head = last - 1
	// givenBack has the last record acked behind one that is given back. The given process then runs both.
	givenBack := func(p history.Process) func(*story) {
		return func(s *story) {
			s.first(head).Outcome = history.GivenBack
			s.move(last, turn(head))
			if p != 1 {
				s.handOver()
			}
			s.deliver(p, head, after, history.Done)
			s.deliver(p, last, after+100, history.Done)
		}
	}
	judge(t, []verdict{
		{"within the claim", "batch batch-handler", givenBack(1), check.Repeat, "within one claim"},
		{"nacked when it comes again", "batch batch-handler", func(s *story) {
			givenBack(1)(s)
			s.deliver(1, head, turn(head)+100, history.Nacked)
		}, "", ""},
		{"in the next claim", "batch batch-handler", givenBack(2), "", ""},
		{"under another model", "unordered", givenBack(2), check.Repeat, "no hard fault"},
	})
}
