package check_test

import (
	"slices"
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// A changed log ends at grown. A cut one parts from the good story's at parting.
const parting, grown = 40, records + 5

// newTurn is when member 1 comes to a record of the new log, in ms.
func newTurn(offset int64) int64 { return after + 1000 + 100*offset }

// change replaces the records from an offset on once the good story is over. Member 1 then runs the new ones.
func (s *story) change(from int64, topicID string) (lost []history.Record) {
	lost, id := slices.Clone(s.Records[from:]), s.Records[last].ID
	s.Changes = append(s.Changes, history.LogChange{Parting: from, Lost: lost, TopicID: topicID, Epoch: 2, At: ms(after)})
	s.Records = s.Records[:from]
	for offset := from; offset < grown; offset++ {
		for id++; s.Scenario.Fate(id) != workload.Fine; {
			id++
		}
		s.Records = append(s.Records, history.Record{Place: history.Place{Offset: offset}, ID: id, Key: "a"})
		s.Publishes = append(s.Publishes, history.Publish{First: id, Count: 1, Returned: ms(after + 500)})
		s.deliver(1, offset, newTurn(offset), history.Done)
	}
	s.endAt(grown)
	return lost
}

func (s *story) cut() (lost []history.Record) { return s.change(parting, s.TopicIDs[0]) }
func (s *story) recreate()                    { s.change(0, "second") }

// skip removes the deliveries of some records.
func (s *story) skip(skipped ...history.Record) {
	s.Deliveries = slices.DeleteFunc(s.Deliveries, func(d history.Delivery) bool {
		return slices.ContainsFunc(skipped, func(r history.Record) bool { return r.ID == d.ID })
	})
}

func TestEveryRecordOfTheSurvivingLogIsDelivered(t *testing.T) {
	judge(t, []verdict{
		{"cut", "", func(s *story) { s.cut() }, "", ""},
		{"recreated", "", (*story).recreate, "", ""},
		{"what the log lost is not delivered", "", func(s *story) { s.skip(s.cut()...) }, "", ""},
	})
	judge(t, []verdict{
		{"cut, and read on from the old position", "", func(s *story) {
			s.cut()
			s.skip(s.Records[parting:records]...)
		}, check.Lost, "0/40 neither"},
		{"recreated, and read on from the old position", "", func(s *story) {
			s.recreate()
			s.skip(s.Records[:records]...)
		}, check.Lost, "0/0 neither"},
	}, check.Commit, check.Order, check.Hold)
}

func TestParkedRecordOfAnEarlierLogHoldsItsKey(t *testing.T) {
	ignoredLate := func(s *story) {
		s.forget(last)
		s.deliver(1, last, turn(last), history.Failed)
		s.park(1, last, turn(last)+5, history.Ignored)
		s.Ignores = append(s.Ignores, history.Order{ID: s.Records[last].ID, At: ms(newTurn(0) + 50)})
		s.letter(last).Resolved = ms(newTurn(0) + 60)
		s.recreate()
	}
	judge(t, []verdict{{"it is ignored only later", "partition-held key-held", ignoredLate, check.Hold, "from an earlier log"}}, check.Accounts)
}

func TestOrderAndRepeatsHoldAcrossAChangeOfTheLog(t *testing.T) {
	const ordered = "default partition key batch-handler"
	judge(t, []verdict{
		{"new records out of order", ordered, func(s *story) {
			s.cut()
			s.skip(s.Records[parting+1])
			s.deliver(1, parting+1, newTurn(parting)-50, history.Done)
		}, check.Order, "overtook 0/40"},
		{"a buffered record of the old log comes first", "", func(s *story) {
			lost := s.cut()
			s.skip(lost[len(lost)-1])
			s.deliverRecord(1, lost[len(lost)-1], after+900, history.Done)
		}, "", ""},
		{"it comes after a new one", "default partition key", func(s *story) {
			lost := s.cut()
			s.skip(lost[len(lost)-1])
			s.deliverRecord(1, lost[len(lost)-1], newTurn(parting)+50, history.Done)
		}, check.Order, "went back from 0/40"},
		{"a repeat below the parting", "unordered batch batch-handler", func(s *story) {
			s.cut()
			s.fault(history.Broker, 0, after-100, after+100)
			s.deliver(1, parting-1, after+900, history.Done)
		}, check.Repeat, "0/39"},
	})
}

func TestANewLogWaitsOnlyForWorkOfTheOldOne(t *testing.T) {
	const late = 20_000
	postponed := func(s *story) {
		s.cut()
		for offset := int64(parting); offset < grown; offset++ {
			s.skip(s.Records[offset])
			s.deliver(1, offset, newTurn(offset)+late, history.Done)
		}
	}
	judge(t, []verdict{
		{"for nothing", "", postponed, check.Stall, "0/40 waited"},
		{"for a release", "partition-held key-held", func(s *story) {
			s.hold(last, turn(last), after+late)
			postponed(s)
		}, "", ""},
	})
}

func TestACommitIsJudgedByItsOwnLog(t *testing.T) {
	// afterCut and afterRecreation commit the whole old log, change it, and commit once more.
	afterCut := func(offset, at int64, fields string) func(*story) {
		return func(s *story) {
			s.commit(records, after-100, "")
			s.cut()
			s.commit(offset, at, fields)
		}
	}
	afterRecreation := func(offset, at int64, fields string) func(*story) {
		return func(s *story) {
			s.commit(records, after-100, "")
			s.recreate()
			s.store(history.Commit{Deleted: true, Stored: ms(after + 10)})
			s.commit(offset, at, fields)
		}
	}
	judge(t, []verdict{
		{"back to the parting", "", afterCut(parting, after+100, ""), "", ""},
		{"back beyond the parting", "", afterCut(parting-1, after+100, ""), check.Commit, "goes back to 39"},
		{"back before the cut", "", afterCut(parting, after-50, ""), check.Commit, "goes back to 40"},
		{"back, but not far enough", "", afterCut(parting+1, after+100, ""), check.Commit, "passes 0/40"},
		{"before the member has noticed", "", afterCut(records, after+100, ""), "", ""},
		{"in the old epoch", "", afterCut(records, after+100, ";epoch=0:0:50"), "", ""},
		{"back to the parting in the old epoch", "", afterCut(parting, after+100, ";epoch=0:0:40"), "", ""},
		{"the old offset in the new epoch", "", afterCut(records, after+100, ";epoch=2:40:50"), check.Commit, "passes 0/40"},
		{"new records in the old epoch", "", afterCut(grown, newTurn(grown), ";epoch=0:0:55"), check.Commit, "beyond the log's end"},
		{"on from the old position", "", afterCut(records+1, after+100, ""), check.Commit, "passes 0/40"},
		{"of the old log after one of the new", "", func(s *story) {
			afterCut(parting, after+100, "")(s)
			s.commit(records, after+200, "")
		}, check.Commit, "passes 0/40"},
		{"of the deleted topic", "", afterRecreation(records, after+100, ";topic=first:0000abcd"), "", ""},
		{"of the new topic", "", afterRecreation(1, newTurn(1), ";topic=second:0000abcd"), "", ""},
		{"the old offset in the new topic", "", afterRecreation(records, after+100, ";topic=second:0000abcd"), check.Commit, "passes 0/0"},
		{"old acks in the new topic", "", afterRecreation(0, after+100, acks(0, 1, 2)+";topic=second:0000abcd"), check.Commit, "claims an ack of 0/1"},
		{"of no topic that there was", "", afterRecreation(0, after+100, ";topic=third"), check.Commit, "of no log"},
	})
}
