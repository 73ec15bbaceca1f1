package check_test

import (
	"testing"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

func TestACommitCoversOnlyWhatIsFinished(t *testing.T) {
	commit := func(offset, at int64, fields string) func(*story) {
		return func(s *story) { s.commit(offset, at, fields) }
	}
	const sample = ";partitions=8;acks=2:TUA:2ff75a45" // of docs/architecture.md: 3 to 5, and 8
	judge(t, []verdict{
		{"at the ack", "", commit(11, turn(10)+10, ""), "", ""},
		{"while the handler runs", "", commit(11, turn(10)+9, ""), check.Commit, "passes 0/10"},
		{"past a nack", "", commit(nacked+1, turn(nacked)+50, ""), check.Commit, "passes 0/1"},
		{"before the parking", "", commit(poison+1, turn(poison)+4, ""), check.Commit, "passes 0/5"},
		{"before the parking is confirmed", "default key", commit(poison+1, turn(poison)+7, ""), check.Commit, "passes 0/5"},
		{"in a fault", "", func(s *story) {
			s.fault(history.Broker, 0, turn(9), turn(11))
			s.commit(11, turn(10), "")
		}, check.Commit, "passes 0/10"},
		{"true acks", "", commit(2, turn(8)+10, sample), "", ""},
		{"an ack that is yet to come", "", commit(2, turn(8)+9, sample), check.Commit, "claims an ack of 0/8"},
		{"the first of a run of acks", "", commit(2, turn(3), sample), check.Commit, "claims an ack of 0/3"},
		{"acks beyond the end", "", commit(last, after, acks(last, 1, 1)), check.Commit, "beyond the log's end"},
		{"damaged acks", "", commit(2, after, ";acks=2:TUB:2ff75a45"), check.Commit, "checksum"},
		{"acks of another offset", "", commit(1, after, sample), check.Commit, "another base"},
		{"a field of a later release", "", commit(11, after, ";colour=blue"), "", ""},
	})
}

func TestCommitsNeverGoBack(t *testing.T) {
	judge(t, []verdict{
		{"the same again", "", func(s *story) {
			s.commit(10, turn(20), acks(10, 1, 2))
			s.commit(10, turn(21), acks(10, 1, 2))
			s.commit(13, turn(22), "")
		}, "", ""},
		{"a lower offset", "", func(s *story) {
			s.commit(10, turn(20), "")
			s.commit(9, turn(21), "")
		}, check.Commit, "goes back to 9"},
		{"an ack is forgotten", "", func(s *story) {
			s.commit(10, turn(20), acks(10, 1, 2))
			s.commit(12, turn(21), "")
		}, check.Commit, "goes back to 12"},
		{"deleted", "", func(s *story) { s.store(history.Commit{Deleted: true, Stored: ms(turn(20))}) }, check.Commit, "was deleted"},
	})
}

func TestTheLastCommitIsTheEnd(t *testing.T) {
	judge(t, []verdict{
		{"short of it", "", func(s *story) { s.Ends[0].Committed-- }, check.Commit, "its commit is 49"},
		{"beyond it", "", func(s *story) { s.Ends[0].Committed++ }, check.Commit, "its commit is 51"},
		{"no commit was read", "", func(s *story) { s.Commits = nil }, check.Commit, "the last commit that was read is 0"},
		{"run cut short", "", func(s *story) { s.Ends = nil }, check.Commit, "before the log was read"},
	})
}
