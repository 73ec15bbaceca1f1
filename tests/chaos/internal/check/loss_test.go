package check_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const last = records - 1

func TestLogMustMatchWhatWasPublished(t *testing.T) {
	const extra = 1 << 30
	judge(t, []verdict{
		{"confirmed and missing", "", func(s *story) {
			s.Publishes = append(s.Publishes, history.Publish{First: extra, Count: 1})
		}, check.Log, "is not in the log"},
		{"unconfirmed and missing", "", func(s *story) {
			s.Publishes = append(s.Publishes, history.Publish{First: extra, Count: 1, Unconfirmed: []workload.ID{extra}})
		}, "", ""},
		{"never published", "", func(s *story) { s.Publishes = s.Publishes[1:] }, check.Log, "0/0 was never published"},
		{"written twice", "", func(s *story) {
			s.Records[last].ID, s.first(last).ID, s.Publishes = s.Records[last-1].ID, s.Records[last-1].ID, s.Publishes[:last]
		}, check.Log, "twice, at 0/48 and 0/49"},
		{"a key out of order", "", func(s *story) {
			a, b := s.Records[10].ID, s.Records[11].ID
			s.Records[10].ID, s.first(10).ID, s.Records[11].ID, s.first(11).ID = b, b, a, a
		}, check.Log, "0/11 is behind"},
		{"a delivery of another payload", "", func(s *story) { s.first(nacked).ID++ }, check.Phantom, "0/1 in member-1"},
		{"a dead letter of another key", "", func(s *story) {
			s.park(1, poison, after, history.Copy)
			s.Letters[2].Of.Key = "z"
		}, check.Phantom, "dead letter 0-2"},
	})
}

func TestEveryRecordMustSucceedOrBeIgnored(t *testing.T) {
	judge(t, []verdict{
		{"skipped", "", func(s *story) { s.forget(last) }, check.Lost, "0/49 neither"},
		{"skipped beside a kill", "", func(s *story) {
			s.forget(last)
			s.fault(history.Kill, 1, turn(last), turn(last))
		}, check.Lost, "0/49 neither"},
		{"nacked and never seen again", "", func(s *story) { s.first(last).Outcome = history.Nacked }, check.Lost, "0/49 neither"},
		{"done only behind a nack", "batch-handler", func(s *story) {
			s.deliver(1, last-1, turn(last-1)-100, history.Nacked)
			s.move(last, turn(last-1)-100)
		}, check.Lost, "0/49 neither"},
	}, check.Commit)
}

func TestDeadLettersMustBalance(t *testing.T) {
	judge(t, []verdict{
		{"acked with no letter", "", func(s *story) { s.deliver(1, 10, turn(10)-100, history.Failed) }, check.Accounts, "without a dead letter"},
		{"unresolved", "", func(s *story) {
			s.crash(poison, 1)
			s.park(2, poison, after, "")
		}, check.Accounts, "0-2 of 0/5 is still unresolved"},
		{"a copy after a kill", "", func(s *story) {
			s.crash(poison, 1)
			s.park(2, poison, after, history.Copy)
		}, "", ""},
		{"a copy of nothing", "", func(s *story) { s.letter(curable).Resolution = history.Copy }, check.Accounts, `as "copy"`},
		{"a replay that left no trace", "", func(s *story) { s.letter(curable).Actions = nil }, check.Accounts, "the queue's history has []"},
		{"ignored by nobody", "", func(s *story) { s.letter(curable).Resolution = history.Ignored }, check.Accounts, `as "ignored"`},
		{"resolved by a replay that failed", "", func(s *story) {
			s.crash(poison, 1)
			s.park(2, poison, after, history.Replayed)
		}, check.Accounts, `as "replayed"`},
		{"parked for a transient error", "", func(s *story) {
			s.forget(nacked)
			s.deliver(1, nacked, turn(nacked)-5, history.Failed)
			s.park(1, nacked, turn(nacked), history.Replayed)
			s.Requests = append(s.Requests, history.Order{ID: s.Records[nacked].ID, At: ms(0)})
			s.replay(1, nacked, turn(nacked)+100, history.Done)
		}, check.Accounts, "does not fail for good"},
		{"held behind nothing", "partition-held key-held", func(s *story) { s.hold(2, turn(2), turn(2)+100) }, check.Accounts, "held behind nothing"},
		{"replayed unasked", "", func(s *story) { s.Requests = s.Requests[1:] }, check.Accounts, "was not requested"},
		{"a replay of no letter", "", func(s *story) {
			s.replay(1, poison, after, history.Failed)
			s.Deliveries[len(s.Deliveries)-1].ReplayOf.Fetched++
		}, check.Accounts, "of no dead letter"},
	})
}

func TestWorkMustGoOnAndStopsMustEnd(t *testing.T) {
	judge(t, []verdict{
		{"a stall", "", func(s *story) { s.stall() }, check.Stall, "0/40 waited"},
		{"a stall while a node is down", "", func(s *story) {
			s.stall()
			s.fault(history.Broker, 0, turn(40), turn(60))
		}, "", ""},
		{"a stall while one member is cut off for long", "", func(s *story) {
			s.stall()
			s.stall()
			s.fault(history.Blackout, 3, turn(40), turn(80))
		}, check.Stall, "0/40 waited"},
		{"a member that comes back", "", func(s *story) { comeBack(s, 14_000) }, "", ""},
		{"a member that stays out", "", func(s *story) { comeBack(s, 16_000) }, check.Stall, "member-3 stayed out"},
		{"a stall long after a node is back", "", func(s *story) {
			s.stall()
			s.fault(history.Broker, 0, turn(40), turn(42))
		}, check.Stall, "waited"},
		{"a slow start", "", func(s *story) {
			s.stall()
			s.fault(history.Join, 2, turn(61), turn(61))
		}, "", ""},
		{"a backlog that moves", "", func(s *story) {
			for i := range s.Publishes {
				s.Publishes[i].Returned = ms(0)
			}
		}, "", ""},
		{"one record left behind", "key unordered", func(s *story) { s.move(otherKey, after) }, check.Stall, "0/7 waited"},
		{"a wait for releases", "partition-held key-held", func(s *story) {
			s.stall()
			s.hold(39, turn(39), turn(59))
		}, "", ""},
		{"a stall after a release", "partition-held key-held", func(s *story) {
			s.stall()
			s.hold(39, turn(39), turn(41))
		}, check.Stall, "waited"},
		{"a slow stop", "", func(s *story) { s.Exits[0].At = s.Exits[0].Asked.Add(9 * time.Second) }, check.Exit, "took 9s"},
		{"a slow stop while a node is down", "", func(s *story) {
			s.Exits[0].At = s.Exits[0].Asked.Add(9 * time.Second)
			s.commit(records, after-100, "")
			s.fault(history.Broker, 0, after, after+20_000)
		}, "", ""},
		{"a stop with an error", "", func(s *story) { s.Exits[0].Error = "exit status 1" }, check.Exit, "exit status 1"},
		{"a crash", "", func(s *story) { s.Exits[0].Asked = 0 }, check.Exit, "by itself"},
		{"faults from start to end", "", func(s *story) {
			s.fault(history.Broker, 0, 0, after)
			s.claim(2, after)
		}, check.Vacuous, "only 2 of"},
	})
}

// comeBack cuts member 3 off, and has it in the group again that many ms afterwards.
func comeBack(s *story, later int64) {
	s.fault(history.Hole, 3, 0, 6000)
	s.assign(1, 4000)
	delete(s.Generations[1].Members, 3)
	s.assign(1, 6000+later)
}
