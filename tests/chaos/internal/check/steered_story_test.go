package check_test

import (
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// The stories of this file add to a good story, and name these records.
const (
	rewound = 46 // A rewind goes back to it.
	skipped = 40 // An operator skips or parks it.
)

// ask adds an operator's request at the given time, and has the operator told of its state 500 ms later.
func (s *story) ask(command history.Command, id string, offset, at int64, state history.State) {
	serial := len(s.Asks) + 1
	s.Asks = append(s.Asks, history.Ask{Serial: serial, Command: command, Moment: history.Calm, At: ms(at), Expiry: time.Second, Offset: offset})
	s.Answers = append(s.Answers, history.Answer{Serial: serial, Request: id, Place: history.Place{Offset: offset}, State: state, At: ms(at + 500)})
}

// name has the commits from the given time on name a request, and no other.
func (s *story) name(id string, from int64) {
	for i := range s.Commits {
		if s.Commits[i].Stored >= ms(from) {
			s.Commits[i].Metadata += ";request=" + id // The last field of a name counts.
		}
	}
}

// reclaim has member 1 release the partition, and claim it again.
func (s *story) reclaim(at int64) {
	s.release(1, at-10)
	s.claim(1, at)
}

// rewind commits the whole good story once it is over, and then goes back. Nothing runs again yet.
func (s *story) rewind() {
	s.commit(records, after-300, "")
	s.ask(history.RewindBack, "R", rewound, after-200, history.Applied)
	s.reclaim(after - 100)
	s.commit(rewound, after-50, "")
	s.name("R", after-50)
}

// rerun delivers the given records once the good story is over, one after another.
func (s *story) rerun(offsets ...int64) {
	for i, offset := range offsets {
		s.deliver(1, offset, after+100*int64(i), history.Done)
	}
}

// rewindInTransactions is a rewind and its whole second pass, for the story with transactions.
func (s *story) rewindInTransactions() {
	s.rewind()
	s.redoFrom(1, rewound)
	s.name("R", after)
}

// passOver has a request finish one record just before its turn, in place of its delivery.
func (s *story) passOver(command history.Command) {
	at := turn(skipped)
	s.forget(skipped)
	s.commit(skipped, at-300, "")
	s.ask(command, "S", skipped, at-200, history.Applied)
	s.reclaim(at - 100)
	s.commit(skipped+1, at-50, "")
	s.name("S", at-50)
}

// parkByOperator adds a dead letter of the skipped record. Unless that is a copy, it is replayed at once.
func (s *story) parkByOperator(at int64, resolution history.Resolution) {
	s.park(1, skipped, at, resolution)
	s.Letters[len(s.Letters)-1].Stamp = history.ByOperator
	if resolution == history.Replayed {
		s.Requests = append(s.Requests, history.Order{ID: s.Records[skipped].ID, At: ms(at + 1)})
		s.replay(1, skipped, at+2, history.Done)
	}
}

// commitAt returns the commit that was stored at the given time.
func (s *story) commitAt(at int64) *history.Commit {
	return &s.Commits[slices.IndexFunc(s.Commits, func(k history.Commit) bool { return k.Stored == ms(at) })]
}

// direct adds a directive that was stored at the first time, and lifted at the second.
func (s *story) direct(command history.Command, limit int, from, until int64, confirmed ...history.Process) {
	s.Directives = append(s.Directives, history.Directive{
		Command: command, Limit: limit, Asked: ms(from - 10), Stored: ms(from), Confirmed: confirmed, Until: ms(until), Lifted: ms(until + 10),
	})
}

// callAt adds a call of member 1's handler that takes 50 ms.
func (s *story) callAt(at int64) {
	s.Calls = append(s.Calls, history.Call{Process: 1, Begin: ms(at), End: ms(at + 50)})
}
