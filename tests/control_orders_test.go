package tests

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
)

// pausedBy returns who holds back each of the member's partitions.
func (m *member) pausedBy() (pauses []millrace.Pauses) {
	for _, p := range m.Stats() {
		pauses = append(pauses, p.PausedBy)
	}
	return pauses
}

var byOperator = millrace.Pauses{Operator: true}

func TestOperatorsPauseReachesEveryMemberAndOutlastsTheirRestart(t *testing.T) {
	each(t, andDirect(eachKind), []membership{cooperative}, func(t *testing.T, s setup) {
		tp := newTopic(t, 3)
		operator := tp.steerer()
		var l ledger
		start := func() (members []*member) {
			for range 3 {
				members = append(members, tp.subscribe(tp.steered(s)).handle(l.ack))
			}
			operator.awaitReports(3)
			return members
		}
		members := start()
		operator.requireApplied(3)(operator.Pause(operator.ctx(), operator.whole(), control.PauseOptions{By: "on call", Reason: "migration"}))
		for _, m := range members {
			require.Equal(t, []millrace.Pauses{byOperator}, m.pausedBy())
		}

		tp.publish(5)
		for _, m := range members {
			m.stop()
		}
		members = start()
		time.Sleep(quiet)
		require.Zero(t, l.count())
		for _, p := range operator.status().Partitions {
			require.Equal(t, byOperator, p.PausedBy)
			require.Equal(t, []string{"on call", "migration"}, []string{p.Pause.By, p.Pause.Reason})
			require.EqualValues(t, 5, p.Lag)
		}
		require.NoError(t, members[0].Ready())

		operator.requireApplied(3)(operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{}))
		l.requireEachOnce(tp)
	})
}

func TestPausesOfDifferentOwnersAndScopesEndOnlyThemselves(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator, m := tp.steerer(), tp.subscribe(tp.steered(plain))
	operator.awaitReports(1)
	applied, none := operator.requireApplied(1), millrace.Pauses{}

	m.Pause(tp.name, 0)
	applied(operator.Pause(operator.ctx(), operator.whole(), control.PauseOptions{}))
	require.Equal(t, []millrace.Pauses{{Program: true, Operator: true}, byOperator}, m.pausedBy())
	applied(operator.Resume(operator.ctx(), operator.only(0), control.ResumeOptions{}))
	require.Equal(t, []millrace.Pauses{{Program: true}, byOperator}, m.pausedBy())
	m.Resume("")
	require.Equal(t, []millrace.Pauses{none, byOperator}, m.pausedBy())

	// A pause that runs out leaves the older one, and does not bring back one that was resumed.
	applied(operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{}))
	applied(operator.Pause(operator.ctx(), operator.only(0), control.PauseOptions{}))
	applied(operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{}))
	applied(operator.Pause(operator.ctx(), operator.only(1), control.PauseOptions{}))
	applied(operator.Pause(operator.ctx(), operator.whole(), control.PauseOptions{For: time.Second}))
	until(t, "the group's pause is over", func() bool { return slices.Equal(m.pausedBy(), []millrace.Pauses{none, byOperator}) })
	require.Len(t, operator.status().Pauses, 1)
	tp.publish(1)
	require.Equal(t, []string{"0/0"}, uuids(m.takeExactly(1)))
	m.logs.await("An operator's order has ended")
}

func TestChangeSaysWhoseOrdersItEndsAndATimedPauseEndsNoLastingOne(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.commit(0, 0, "")
	o := tp.steerer()
	ended := func(change control.Change, err error) (reasons []string) {
		t.Helper()
		require.NoError(t, err)
		require.True(t, change.Unheard)
		for _, pause := range change.EndedPauses {
			reasons = append(reasons, pause.Reason)
		}
		for _, limit := range change.EndedLimits {
			reasons = append(reasons, limit.Reason)
		}
		return reasons
	}
	require.Empty(t, ended(o.Pause(o.ctx(), o.whole(), control.PauseOptions{Reason: "migration"})))
	require.Empty(t, ended(o.Pause(o.ctx(), o.only(1), control.PauseOptions{Reason: "fraud"})))
	require.Empty(t, ended(o.Pause(o.ctx(), o.whole(), control.PauseOptions{Reason: "long", For: time.Hour})))
	require.Equal(t, "migration", o.status().Partitions[0].Pause.Reason)
	require.Equal(t, []string{"long"}, ended(o.Pause(o.ctx(), o.whole(), control.PauseOptions{For: time.Nanosecond})))
	require.Equal(t, []string{"migration"}, ended(o.Resume(o.ctx(), o.only(0), control.ResumeOptions{})))
	require.Equal(t, []string{"migration", "fraud"}, ended(o.Resume(o.ctx(), o.whole(), control.ResumeOptions{})))

	require.Empty(t, ended(o.Limit(o.ctx(), o.only(), control.LimitOptions{Reason: "slow bank", Rate: new(2.0)})))
	require.Empty(t, ended(o.Limit(o.ctx(), o.whole(), control.LimitOptions{InFlight: new(2)})))
	require.Equal(t, []string{"slow bank"}, ended(o.Limit(o.ctx(), o.whole(), control.LimitOptions{Rate: new(100.0)})))

	m := tp.subscribe(tp.steered(plain))
	o.awaitReports(1)
	change, err := o.Pause(o.ctx(), o.whole(), control.PauseOptions{Reason: "one\nline\x1b[2J"})
	require.NoError(t, err)
	require.False(t, change.Unheard)
	m.logs.await(`"one\nline\x1b[2J"`)
}

func TestOperatorsLimitsOnlyLowerAMembersOwn(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	config := tp.steered(setup{model: millrace.Unordered, membership: eager})
	config.MaxInFlight, config.MaxRate = 8, 1000
	operator, m := tp.steerer(), tp.subscribe(config)
	operator.awaitReports(1)
	limit := func(scope control.Scope, options control.LimitOptions, rate float64, inFlight int) {
		t.Helper()
		operator.requireApplied(1)(operator.Limit(operator.ctx(), scope, options))
		p := operator.status().Partitions[0]
		require.Equal(t, []float64{rate, float64(inFlight)}, []float64{p.RateLimit, float64(p.InFlightLimit)})
	}

	limit(operator.whole(), control.LimitOptions{Rate: new(5000.0), InFlight: new(100)}, 1000, 0)
	limit(operator.only(), control.LimitOptions{InFlight: new(2)}, 1000, 2)
	limit(operator.whole(), control.LimitOptions{Rate: new(500.0)}, 500, 2)
	tp.publish(10)
	held := m.takeExactly(2)
	require.NoError(t, m.SetMaxInFlight("", 6))
	m.expectNothing()
	limit(operator.whole(), control.LimitOptions{Rate: new(0.0), InFlight: new(0)}, 1000, 6)
	ackAll(append(held, m.takeExactly(4)...)...)
	require.Empty(t, operator.status().Limits)
	m.handle(new(ledger).ack)
}

func TestChangeNamesTheMembersThatCannotApplyIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator := tp.steerer()
	tp.subscribe(tp.steered(plain, func(c *control.Config) { c.Name = "steered" }))
	tp.subscribe(tp.config(plain))
	tp.awaitMembers(2)
	operator.awaitStatus("one member reports", func(s control.Status) bool {
		return slices.ContainsFunc(s.Members, func(m control.Member) bool { return m.Name == "steered" })
	})

	change, err := operator.Limit(operator.ctx(), operator.whole(), control.LimitOptions{InFlight: new(1)})
	require.NoError(t, err)
	problems := map[string]string{}
	for _, r := range change.Receipts {
		problems[r.Name] = r.Problem
	}
	require.Contains(t, problems["steered"], "partition-concurrent model has no limit")
	require.Contains(t, problems[""], "it has no Control")

	_, err = operator.PlanRewind(operator.ctx(), operator.whole(), control.Oldest(), control.RewindOptions{})
	require.ErrorContains(t, err, "give it Control, or stop the group first")
}

func TestMisspeltScopeListsWhatExistsAndChangesNothing(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 2)
	tp.commit(0, 0, "")
	operator := tp.steerer()
	for want, scope := range map[string]control.Scope{
		`the cluster has "` + tp.group: {Group: "misspelt"},
		`which has "` + tp.name:        {Group: tp.group, Topic: "misspelt"},
		"which has 0 to 1":             operator.only(2),
	} {
		_, err := operator.Pause(operator.ctx(), scope, control.PauseOptions{})
		require.ErrorIs(t, err, control.ErrNotFound)
		require.ErrorContains(t, err, want)
		_, err = operator.PlanRewind(operator.ctx(), scope, control.Oldest(), control.RewindOptions{})
		require.ErrorIs(t, err, control.ErrNotFound)
	}

	operator.status()
	groups, err := operator.List(operator.ctx())
	require.NoError(t, err)
	require.Equal(t, []control.Group{{Name: tp.group, State: "Empty", Topics: []string{tp.name}}}, groups)
	_, err = operator.PlanRewind(operator.ctx(), operator.whole(), control.Oldest(), control.RewindOptions{})
	require.NoError(t, err)
	topics, err := tp.admin.ListTopics()
	require.NoError(t, err)
	require.NotContains(t, topics, operator.records.name)
}
