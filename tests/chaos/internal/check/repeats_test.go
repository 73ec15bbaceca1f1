package check_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

func TestOnlyAHardFaultCloseByExplainsARepeat(t *testing.T) {
	// repeat has member 2 run the last record again, after a fault that many ms after its first run.
	repeat := func(kind history.Kind, victim history.Process, later int64) func(*story) {
		return func(s *story) {
			s.fault(kind, victim, turn(last)+later, turn(last)+later+100)
			s.deliver(2, last, after+10_000, history.Done)
		}
	}
	const repeated = "repeated the delivery of 0/49 in member-1"
	judge(t, []verdict{
		{"kill", "", repeat(history.Kill, 1, 100), "", ""},
		{"freeze", "", repeat(history.Freeze, 1, 100), "", ""},
		{"reset", "", repeat(history.Reset, 1, 100), "", ""},
		{"hole", "", repeat(history.Hole, 1, 100), "", ""},
		{"broker", "", repeat(history.Broker, 0, 100), "", ""},
		{"term", "", repeat(history.Term, 1, 100), check.Repeat, repeated},
		{"join", "", repeat(history.Join, 2, 100), check.Repeat, repeated},
		{"grow", "", repeat(history.Grow, 0, 100), check.Repeat, repeated},
		{"kill of another member", "", repeat(history.Kill, 3, 100), check.Repeat, repeated},
		{"kill long after", "", repeat(history.Kill, 1, 3100), check.Repeat, repeated},
		{"freeze long before", "", repeat(history.Freeze, 1, -3000), check.Repeat, repeated},
		{"the repeater is a zombie", "", repeat(history.Freeze, 2, 10_500), "", ""},
		{"two repeats for one kill", "", func(s *story) {
			repeat(history.Kill, 1, 100)(s)
			s.deliver(3, last, after+11_000, history.Done)
		}, check.Repeat, "repeated the delivery of 0/49 in member-2"},
		{"a parked record runs again", "", func(s *story) { s.deliver(2, poison, after, history.Nacked) }, check.Repeat, "repeated the parking of 0/5"},
		{"parked twice", "", func(s *story) { s.park(2, poison, after, history.Copy) }, check.Repeat, "repeated the parking of 0/5"},
		{"replayed twice", "", func(s *story) { s.replay(2, curable, after, history.Done) }, check.Repeat, "repeated the replay of 0/3"},
		{"replayed twice for a kill", "", func(s *story) {
			s.fault(history.Kill, 1, turn(curable)+300, turn(curable)+300)
			s.replay(2, curable, after, history.Done)
		}, "", ""},
	})
}

func TestAnotherMembersFaultDelaysOnlyACooperativeCommit(t *testing.T) {
	for _, scenario := range scenarios() {
		s := goodStory(scenario)
		s.fault(history.Freeze, 3, after, after+6000)
		s.deliver(2, last, after+20_000, history.Done)
		assert.Len(t, check.History(&s.History).Violations, 1, "%s, with no fault of its own", scenario.Name)

		s.fault(history.Kill, 1, after+7000, after+7000)
		assert.Equal(t, scenario.Cooperative, len(check.History(&s.History).Violations) == 0, scenario.Name)
	}
}

func TestANackRepeatsOnlyWhatIsBehindItInItsBatch(t *testing.T) {
	const batches = "batch batch-handler"
	behind := func(s *story) {
		s.deliver(1, 10, turn(10)-100, history.Nacked)
		s.deliver(1, 11, turn(10)-100, history.Done)
	}
	judge(t, []verdict{
		{"behind it", batches, behind, "", ""},
		{"behind it, with no batches", "unordered", behind, check.Repeat, "0/11"},
		{"before it", batches, func(s *story) {
			s.deliver(1, 10, turn(10)-100, history.Done)
			s.deliver(1, 11, turn(10)-100, history.Nacked)
		}, check.Repeat, "0/10"},
		{"in a later batch", batches, func(s *story) { s.deliver(1, 2, turn(2)+100, history.Done) }, check.Repeat, "0/2"},
	})
}
