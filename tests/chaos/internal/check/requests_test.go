package check_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

func TestARewindBeginsAPassInWhichEveryRuleHolds(t *testing.T) {
	judge(t, []verdict{
		{"all from there on runs once more", "", func(s *story) { s.rewind(); s.rerun(46, 47, 48, 49) }, "", ""},
		{"a record before it repeats", "", func(s *story) { s.rewind(); s.rerun(45, 46, 47, 48, 49) }, check.Repeat, "0/45"},
		{"a record repeats in the new pass", "", func(s *story) { s.rewind(); s.rerun(46, 47, 48, 49, 49) }, check.Repeat, "within one claim"},
		{"the new pass is out of order", "default partition key", func(s *story) { s.rewind(); s.rerun(46, 48, 47, 49) }, check.Order, "overtook 0/47"},
		{"a nack of the old pass excuses nothing", "batch", func(s *story) {
			s.first(49).Outcome = history.Nacked
			s.rewind()
			s.commitAt(after - 300).Offset = 49
			s.rerun(46, 47, 48, 49, 49)
		}, check.Repeat, "within one claim"},
		{"a second rewind ends the pass early", "", func(s *story) {
			s.rewind()
			s.rerun(46)
			s.ask(history.RewindForward, "F", 49, after+200, history.Applied)
			s.reclaim(after + 300)
			s.commit(49, after+350, "")
			s.name("F", after+350)
			s.deliver(1, 49, after+400, history.Done)
		}, "", ""},
	})
	judge(t, []verdict{
		{"a record is left out of the new pass", "", func(s *story) { s.rewind(); s.rerun(46, 47, 48) }, check.Lost, "0/49"},
	}, check.Commit)
}

func TestARequestChangesACommitOnceAndAsAsked(t *testing.T) {
	again := func(s *story) { s.rewind(); s.rerun(46, 47, 48, 49) }
	told := func(state history.State) func(*story) {
		return func(s *story) { again(s); s.Answers[0].State = state }
	}
	judge(t, []verdict{
		{"it was open when last seen", "key", told(history.Open), "", ""},
		{"it was refused", "key", told(history.Refused), check.Request, "said to be refused"},
		{"it had expired", "key", told(history.Expired), check.Request, "said to be expired"},
		{"it is done in no commit", "key", func(s *story) { s.ask(history.Skip, "S", 1, 0, history.Applied) }, check.Request, "no commit had"},
		{"it is done too early", "key", func(s *story) { again(s); s.Answers[0].At = ms(after - 100) }, check.Request, "by then"},
		{"it expires unseen", "key", func(s *story) { s.ask(history.Skip, "S", 1, 0, history.Expired) }, "", ""},
		{"a healthy group lets it expire", "key", func(s *story) {
			s.ask(history.Skip, "S", 1, 0, history.Expired)
			s.Asks[0].Expiry = 30 * time.Second
		}, check.Stall, "not taken up"},
		{"a later commit forgets it", "key", func(s *story) { again(s); s.commitAt(atLast).Metadata = "millrace/1" }, check.Request, "no longer names"},
		{"nobody made it", "key", func(s *story) { s.name("X", atLast) }, check.Request, "nobody made"},
		{"it is for another offset", "key", func(s *story) { again(s); s.Asks[0].Offset = 45 }, check.Request, "is for offset 45"},
		{"it is at its time", "key", func(s *story) {
			again(s)
			s.Asks[0].Offset, s.Asks[0].Earliest, s.Asks[0].Latest = history.ByTime, ms(turn(rewound)-500), ms(turn(rewound)-500)
		}, "", ""},
		{"it is behind its time", "key", func(s *story) {
			again(s)
			s.Asks[0].Offset, s.Asks[0].Earliest, s.Asks[0].Latest = history.ByTime, ms(turn(40)), ms(turn(40))
		}, check.Request, "wrong side"},
		{"it is before its time", "key", func(s *story) {
			again(s)
			s.Asks[0].Offset, s.Asks[0].Earliest, s.Asks[0].Latest = history.ByTime, ms(turn(48)), ms(turn(48))
		}, check.Request, "wrong side"},
		{"two operators cause two effects", "key", func(s *story) {
			again(s)
			s.Answers = append(s.Answers, history.Answer{Serial: 1, Request: "T", Place: history.Place{Offset: rewound}, State: history.Applied, At: ms(after)})
			s.commit(rewound, after-40, "")
			s.name("T", after-40)
		}, check.Request, "a second effect"},
		{"it is applied again after another", "key", func(s *story) {
			s.passOver(history.Skip)
			again(s)
			s.commitAt(after - 300).Metadata += ";request=S"
			s.name("S", atLast)
		}, check.Request, "a second time"},
	})
	judge(t, []verdict{
		{"a rewind keeps an ack", "key", func(s *story) { again(s); s.commitAt(after - 50).Metadata += acks(rewound, 1, 1) }, check.Request, "leads to"},
		{"a skip finishes one more", "key", func(s *story) { s.passOver(history.Skip); s.commitAt(turn(skipped)-50).Offset++ }, check.Request, "leads to"},
		{"a skip drops an ack", "unordered", func(s *story) {
			s.move(45, turn(skipped)-500)
			s.passOver(history.Skip)
			s.commitAt(turn(skipped) - 300).Metadata += acks(skipped, 5, 1)
		}, check.Request, "leads to"},
	}, check.Commit)
	judge(t, []verdict{
		{"it goes back twice", "key", func(s *story) {
			again(s)
			s.commit(records, after+500, ";request=R")
			s.commit(rewound, after+600, ";request=R")
		}, check.Commit, "goes back"},
	})
}

func TestASkippedRecordNeverRunsAndAParkedOneHasOneEntry(t *testing.T) {
	at := turn(skipped)
	judge(t, []verdict{
		{"it is skipped", "", func(s *story) { s.passOver(history.Skip) }, "", ""},
		{"it is dropped", "", func(s *story) {
			s.passOver(history.RewindNewest)
			s.Asks[0].Offset, s.Answers[0].Offset = skipped+1, skipped+1
		}, "", ""},
		{"it runs all the same", "", func(s *story) { s.passOver(history.Skip); s.deliver(1, skipped, at, history.Done) }, check.Skip, "passed over it"},
		{"it is parked", "", func(s *story) { s.passOver(history.Park); s.parkByOperator(at-90, history.Replayed) }, "", ""},
		{"it has a copy", "key", func(s *story) {
			s.passOver(history.Park)
			s.parkByOperator(at-90, history.Replayed)
			s.parkByOperator(at-70, history.Copy)
		}, "", ""},
		{"it has no entry", "", func(s *story) { s.passOver(history.Park) }, check.Park, "no dead letter"},
		{"it has two entries", "key", func(s *story) {
			s.passOver(history.Park)
			s.parkByOperator(at-90, history.Replayed)
			s.parkByOperator(at-70, history.Replayed)
		}, check.Park, "2 entries"},
		{"a skip has parked it", "key", func(s *story) { s.passOver(history.Skip); s.parkByOperator(at-90, history.Replayed) }, check.Park, "no commit has applied"},
	})
	judge(t, []verdict{
		{"the record behind it is lost", "unordered", func(s *story) { s.passOver(history.Skip); s.forget(skipped + 1) }, check.Lost, "0/41"},
	}, check.Commit)
}

func TestOutputsAppearOnceInEachPass(t *testing.T) {
	judgeTransactions(t, []verdict{
		{"both passes have them", "", (*story).rewindInTransactions, "", ""},
		{"the new pass lacks them", "", func(s *story) { s.rewindInTransactions(); s.Outputs = s.Outputs[:len(s.Outputs)-2] }, check.Lost, "0/49"},
		{"the old pass lacks them", "", func(s *story) { s.hide(49); s.rewindInTransactions() }, check.Lost, "0/49"},
		{"the new pass has one twice", "", func(s *story) {
			s.rewindInTransactions()
			s.Outputs = append(s.Outputs, s.Outputs[len(s.Outputs)-1])
		}, check.Once, "a reader sees"},
		{"a skipped record has none", "", func(s *story) { s.hide(skipped); s.passOver(history.Skip) }, "", ""},
	})
}

func TestADirectiveBindsThoseWhoConfirmItAndThoseWhoStartDuringIt(t *testing.T) {
	judge(t, []verdict{
		{"a call after the receipt", "key", func(s *story) { s.direct(history.PauseUntilResume, 0, after, after+3000, 1); s.callAt(after + 1000) }, check.Paused, "taken hold"},
		{"a call with no receipt", "key", func(s *story) { s.direct(history.PauseUntilResume, 0, after, after+3000, 2); s.callAt(after + 1000) }, "", ""},
		{"a call after its end", "key", func(s *story) { s.direct(history.PauseForAWhile, 0, after, after+3000, 1); s.callAt(after + 3001) }, "", ""},
		{"a new member's first call", "key", func(s *story) {
			s.direct(history.PauseForAWhile, 0, after, after+3000)
			s.Starts = []history.Start{{Process: 1, At: ms(after + 10)}}
			s.callAt(after + 20)
		}, check.Paused, "taken hold"},
		{"calls beyond the rate", "key", func(s *story) {
			s.direct(history.LimitRate, 1, after, after+3000, 1)
			for i := range int64(6) {
				s.callAt(after + 1000 + 100*i)
			}
		}, check.Rate, "one too many"},
		{"calls beyond the limit", "key", func(s *story) {
			s.direct(history.LimitInFlight, 1, after, after+3000, 1)
			s.callAt(after + 1000)
			s.callAt(after + 1010)
		}, check.InFlight, "2 in flight"},
		{"work does not resume", "unordered", func(s *story) {
			s.direct(history.PauseUntilResume, 0, after-500, after, 1)
			s.move(49, after+4500)
		}, check.Resume, "still behind"},
	})
}

func TestStatusAndListShowWhatIsInForce(t *testing.T) {
	look := func(at int64, l history.Look) func(*story) {
		return func(s *story) {
			s.direct(history.PauseUntilResume, 0, after, after+3000, 1)
			l.Command, l.Asked, l.Returned = history.Status, ms(at), ms(at+10)
			s.Looks = append(s.Looks, l)
		}
	}
	judge(t, []verdict{
		{"the pause", "key", look(after+100, history.Look{Paused: true}), "", ""},
		{"the last commit", "key", look(atLast, history.Look{Committed: []history.Place{{Offset: records}}}), "", ""},
		{"no pause", "key", look(after+100, history.Look{}), check.Shown, "shows no pause"},
		{"a pause that is over", "key", look(after+4000, history.Look{Paused: true}), check.Shown, "shows a pause"},
		{"a limit that never was", "key", look(after+100, history.Look{Paused: true, Limited: true}), check.Shown, "shows a limit"},
		{"a commit to come", "key", look(0, history.Look{Committed: []history.Place{{Offset: records}}}), check.Shown, "had not been stored"},
	})
}

func TestOnlyCommandsThatTookEffectAreCounted(t *testing.T) {
	s := goodStory(scenarios()[0])
	s.passOver(history.Skip)
	s.rewind()
	s.commitAt(after - 300).Metadata += ";request=S"
	s.rerun(46, 47, 48, 49)
	s.ask(history.Park, "P", 1, 0, history.Refused)
	s.direct(history.LimitRate, 1, after, after+100)

	report := check.History(&s.History)
	assert.Empty(t, report.Violations)
	assert.Equal(t, map[history.Command]int{history.Skip: 1, history.RewindBack: 1}, report.Commands)
	assert.Equal(t, records, report.Messages)
}
