package check_test

import (
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

func TestAnOutageGetsFewCalls(t *testing.T) {
	// down fails calls at even steps, of the given number of messages in turn.
	down := func(count, messages, step int64) func(*story) {
		return func(s *story) {
			s.impose(history.Outage, since, until)
			for i := range count {
				s.call(i%messages, since+i*step).Refused = true
			}
		}
	}
	const serial, wide = "default partition batch-handler", "batch key unordered"
	judge(t, []verdict{
		{"a serial model's probes", serial, down(16, 2, 100), "", ""},
		{"one more", serial, down(17, 2, 100), check.Probes, "17 calls"},
		{"all in flight, and probes", wide, down(78, records, 10), "", ""},
		{"one more than that", wide, down(79, records, 10), check.Probes, "79 calls"},
		{"a lone message, gently", "", down(60, 1, 50), "", ""},
		{"a lone message, at every chance", serial, down(150, 1, 20), check.Probes, "150 calls"},
		{"one call of a batch handler", "batch-handler", down(workload.Width, records, 0), "", ""},
		{"a handler that starts again has a new breaker", serial, func(s *story) {
			down(30, 2, 100)(s)
			s.restart(since + 1450)
		}, "", ""},
	})
}

func TestAnOutageParksOnlyAMessageThatFailsAlone(t *testing.T) {
	const healthy = 20
	begin := turn(healthy) - 500
	// parked has an outage fail a healthy message so many times and park it, after the given wait.
	parked := func(attempts, wait int64, more func(*story)) func(*story) {
		return func(s *story) {
			s.impose(history.Outage, begin, begin+1200)
			s.forget(healthy)
			for i := range attempts - 1 {
				s.call(healthy, begin+20*(i+1)).Refused = true
			}
			s.call(healthy, begin+wait).Refused = true
			s.deliver(1, healthy, begin+wait+5, history.Failed)
			s.park(1, healthy, begin+wait+12, history.Replayed)
			s.Requests = append(s.Requests, history.Order{ID: s.Records[healthy].ID, At: ms(begin + 1200)})
			s.replay(1, healthy, begin+1300, history.Done)
			more(s)
		}
	}
	only := func(*story) {}
	// waiting has the next record, of the given key, published before the outage, and run after it.
	waiting := func(key string, published int64, more func(*story)) func(*story) {
		return func(s *story) {
			s.Records[healthy+1].Key, s.Publishes[healthy+1].Returned = key, ms(begin-published)
			more(s)
		}
	}
	const wide, noWait = "batch key unordered", "without waiting for 0/21"
	judge(t, []verdict{
		{"nothing else is there", "", parked(3, 100, only), "", ""},
		{"it blocks its partition", "default partition batch-handler", parked(3, 100, waiting("b", 1000, only)), "", ""},
		{"it blocks its key", "key", parked(3, 100, waiting("a", 1000, only)), "", ""},
		{"another could have run", wide, parked(3, 100, waiting("b", 1000, only)), check.Parked, noWait},
		{"another was only just published", wide, parked(3, 100, waiting("b", 900, only)), "", ""},
		{"another was paused", wide, parked(3, 100, waiting("b", 1000, func(s *story) { s.impose(history.Pause, begin+105, begin+200) })), "", ""},
		{"it has waited for the other", wide, parked(3, 1100, waiting("b", 1000, only)), "", ""},
		{"too few attempts", "", parked(2, 1100, only), check.Parked, "after 2 attempts"},
		{"another message had failed", "", parked(3, 1100, func(s *story) { s.call(healthy+1, begin+500).Refused = true }), check.Parked, "0/21"},
		{"the outage did not fail its last call", "", parked(3, 1100, func(s *story) { s.Calls[2].Refused = false }), check.Accounts, "does not fail for good"},
		{"there was no outage", "", parked(3, 1100, func(s *story) { s.Conditions = nil }), check.Accounts, "does not fail for good"},
	})
}
