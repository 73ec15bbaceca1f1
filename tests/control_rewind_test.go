package tests

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
)

// passes counts how often each record has been acked, in all members.
type passes struct {
	mu   sync.Mutex
	acks map[id]int
}

func (p *passes) ack(msg *message.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.acks == nil {
		p.acks = map[id]int{}
	}
	p.acks[idOf(msg)]++
	msg.Ack()
}

// requireEach waits until each record has been acked as often as want says, and all is committed. No ack may then follow.
func (p *passes) requireEach(tp *topic, want func(id) int) {
	tp.t.Helper()
	wanted, ends := map[id]int{}, make([]int64, tp.partitions)
	for partition, count := range tp.published {
		ends[partition] = int64(count)
		for n := range count {
			if times := want(id{partition, n}); times > 0 {
				wanted[id{partition, n}] = times
			}
		}
	}
	acks := func() map[id]int {
		p.mu.Lock()
		defer p.mu.Unlock()
		return maps.Clone(p.acks)
	}
	until(tp.t, "every record has had its passes", func() bool {
		got := acks()
		return !slices.ContainsFunc(slices.Collect(maps.Keys(wanted)), func(i id) bool { return got[i] < wanted[i] })
	})
	tp.awaitCommits(ends...)
	time.Sleep(quiet)
	require.Equal(tp.t, wanted, acks())
}

func times(n int) func(id) int { return func(id) int { return n } }

func (s *steerer) planRewind(to control.Place) *control.Plan {
	s.source.t.Helper()
	plan, err := s.PlanRewind(s.ctx(), s.whole(), to, control.RewindOptions{})
	require.NoError(s.source.t, err)
	return plan
}

func (s *steerer) apply(plan *control.Plan) control.Outcome {
	s.source.t.Helper()
	outcome, err := s.Apply(s.ctx(), plan)
	require.NoError(s.source.t, err)
	return outcome
}

// askAndLeave stores a plan's request, and then gives up the wait as an operator's Ctrl-C does.
func (s *steerer) askAndLeave(plan *control.Plan) {
	s.source.t.Helper()
	ctx, cancel := context.WithCancel(s.ctx())
	var applying sync.WaitGroup
	defer applying.Wait()
	defer cancel()
	applying.Go(func() { _, _ = s.Apply(ctx, plan) })
	s.awaitStatus("the request is stored", func(status control.Status) bool { return len(status.Requests) > 0 })
}

func (s *steerer) awaitRequest(state control.State) {
	s.source.t.Helper()
	s.awaitStatus(fmt.Sprint("the request is ", state), func(status control.Status) bool {
		return len(status.Requests) == 1 && !slices.ContainsFunc(status.Requests[0].Moves, func(m control.Move) bool { return m.State != state })
	})
}

func TestRewindGoesToEachKindOfPlace(t *testing.T) {
	// The record at 5 is stuck, and those beyond it are acked.
	const records, stuck = 10, 5
	began := time.Now().Add(-time.Hour).Truncate(time.Second)
	for _, c := range []struct {
		to                       control.Place
		offset, passed, repeated int64
	}{
		{control.Oldest(), 0, 0, 9},
		{control.AtOffset(stuck), stuck, 0, 4},
		{control.AtOffset(8), 8, 1, 2},
		{control.AtTime(began.Add(2500 * time.Millisecond)), 3, 0, 6},
		{control.AtTime(began.Add(time.Minute)), records, 1, 0},
		{control.Newest(), records, 1, 0},
	} {
		t.Run(c.to.String(), func(t *testing.T) {
			liveAndStopped(t, func(t *testing.T, stopped bool) {
				tp := newTopic(t, 1)
				for n := range records {
					record := tp.nextRecord(0, nil)
					record.Key, record.Timestamp = sarama.StringEncoder(fmt.Sprint(n)), began.Add(time.Duration(n)*time.Second)
					tp.send(record)
				}
				var p passes
				operator := tp.steerer()
				start := func() *member {
					m := tp.subscribe(tp.steered(byKey))
					return m.handle(func(msg *message.Message) {
						if idOf(msg).n == stuck && len(m.logs.matching("Applied an operator's request")) == 0 && len(m.logs.matching("has no commit")) > 0 {
							msg.Nack()
							return
						}
						p.ack(msg)
					})
				}
				m := start()
				operator.awaitStatus("the acks are committed", func(s control.Status) bool { return len(s.Partitions) > 0 && s.Partitions[0].FinishedBeyond == 4 })
				tp.awaitCommits(stuck)
				if stopped {
					m.stop()
				}

				want := control.Move{Topic: tp.name, Offset: c.offset, From: stuck, Passed: c.passed, Repeated: c.repeated}
				plan := operator.planRewind(c.to)
				require.Equal(t, []control.Move{want}, plan.Moves)
				require.Equal(t, !stopped, plan.Live)
				want.State = control.Done
				require.Equal(t, []control.Move{want}, operator.apply(plan).Moves)
				if stopped {
					require.Equal(t, []int64{c.offset}, tp.commits())
					start()
				}
				p.requireEach(tp, func(i id) (n int) {
					if i.n != stuck {
						n++
					}
					if int64(i.n) >= c.offset {
						n++
					}
					return n
				})
			})
		})
	}
}

func TestRewindDuringARebalanceHappensOnce(t *testing.T) {
	each(t, []setup{plain, {model: millrace.Batch}, byKey}, inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		tp.publish(20)
		var p passes
		var slow sync.RWMutex
		config := tp.steered(s)
		drainForEver(&config)
		tp.subscribe(config).handle(func(msg *message.Message) {
			slow.RLock()
			defer slow.RUnlock()
			p.ack(msg)
		})
		p.requireEach(tp, times(1))

		// A message in flight keeps the rebalance from ending, in whichever partitions move.
		slow.Lock()
		release := sync.OnceFunc(slow.Unlock)
		defer release()
		tp.publish(1)
		operator := tp.steerer()
		operator.awaitStatus("a message is in flight", func(s control.Status) bool { return len(s.Partitions) > 0 && s.Partitions[0].Lag == 1 })
		plan := operator.planRewind(control.Oldest())
		tp.subscribe(tp.steered(s)).handle(p.ack)
		operator.awaitStatus("the second member has joined", func(s control.Status) bool { return len(s.Members) == 2 })
		operator.askAndLeave(plan)
		release()

		operator.awaitRequest(control.Done)
		operator.awaitReports(2)
		tp.subscribe(tp.steered(s)).handle(p.ack)
		operator.awaitReports(3)
		tp.awaitCommits(21, 21, 21, 21)
		p.mu.Lock()
		last := maps.Clone(p.acks)
		p.mu.Unlock()
		p.requireEach(tp, func(i id) int {
			if i.n == 20 { // Only those that were in flight have run before the rewind.
				return min(last[i], 2)
			}
			return 2
		})
	})
}

func TestRewindWhoseOwnerIsKilledHalfwayHappensOnce(t *testing.T) {
	t.Parallel()
	for name, committed := range map[string]bool{"before its commit": false, "between its commit and its answer": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			tp.publish(20)
			controlConfig := producerConfig()
			controlWire := tapSarama(controlConfig)
			config := tp.steered(plain, func(c *control.Config) { c.OverwriteSaramaConfig = controlConfig })
			config.OverwriteSaramaConfig.Consumer.Group.Session.Timeout = 2 * time.Second
			memberWire := tap(&config)
			var p passes
			operator, first := tp.steerer(), tp.subscribe(config).handle(p.ack)
			p.requireEach(tp, times(1))
			plan := operator.planRewind(control.Oldest())

			controlWire.mute(kmsg.Produce)
			if !committed {
				memberWire.mute(kmsg.OffsetCommit)
			}
			commits := memberWire.count(kmsg.OffsetCommit)
			operator.askAndLeave(plan)
			if committed {
				p.requireEach(tp, times(2))
			} else {
				until(t, "the rewind's commit is sent", func() bool { return memberWire.count(kmsg.OffsetCommit) > commits })
				p.requireEach(tp, times(1))
			}
			controlWire.setDown(true)
			memberWire.setDown(true)

			second := tp.subscribe(tp.steered(plain)).handle(p.ack)
			second.awaitClaims(1)
			operator.awaitRequest(control.Done)
			p.requireEach(tp, times(2))
			memberWire.mute()
			memberWire.setDown(false)
			first.stop()
		})
	}
}

func TestMemberWithoutControlKeepsARewindFromHappeningAgain(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	tp.commit(0, 3, "")
	operator := tp.steerer()
	outcome := operator.apply(operator.planRewind(control.Oldest()))
	var p passes
	tp.subscribe(tp.config(plain)).handle(p.ack)
	p.requireEach(tp, times(1))
	require.Contains(t, tp.metadata(), "millrace/1;request="+outcome.ID+";")
}

func TestOperatorsWhoRewindAtOnceCauseOneEffect(t *testing.T) {
	liveAndStopped(t, func(t *testing.T, stopped bool) {
		tp := newTopic(t, 2)
		tp.publish(10)
		var p passes
		start := func() *member { return tp.subscribe(tp.steered(plain)).handle(p.ack) }
		m := start()
		p.requireEach(tp, times(1))
		operator := tp.steerer()
		if stopped {
			m.stop()
		}

		stale, rival := operator.planRewind(control.Oldest()), operator.planRewind(control.AtOffset(5))
		outcomes := tp.applyTogether(3, func(o *steerer) (*control.Plan, error) { return o.planRewind(control.Oldest()), nil })
		authors := 0
		for _, outcome := range outcomes {
			require.NoError(t, outcome.err)
			require.Equal(t, outcomes[0].ID, outcome.ID)
			if !outcome.Joined {
				authors++
			}
		}
		require.Equal(t, 1, authors)
		if stopped {
			start()
		}
		p.requireEach(tp, times(2))

		// So do those who have thought about it for longer.
		require.True(t, operator.apply(stale).Joined)
		_, err := operator.Apply(operator.ctx(), rival)
		require.ErrorIs(t, err, control.ErrRefused)
		require.ErrorContains(t, err, "has just asked for a rewind there")
		p.requireEach(tp, times(2))

		// A new plan is a new request, which happens once however often it is applied.
		again := operator.planRewind(control.Oldest())
		require.Equal(t, outcomes[0].ID, again.Earlier.ID)
		require.False(t, operator.apply(again).Joined)
		require.True(t, operator.apply(again).Joined)
		p.requireEach(tp, times(3))
	})
}

func TestRequestThatNobodyTakesUpExpires(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(3)
	controlConfig := producerConfig()
	controlWire := tapSarama(controlConfig)
	var p passes
	operator := tp.steerer()
	m := tp.subscribe(tp.steered(plain, func(c *control.Config) { c.OverwriteSaramaConfig = controlConfig })).handle(p.ack)
	p.requireEach(tp, times(1))
	operator.awaitReports(1)

	controlWire.setDown(true)
	outcome, err := operator.Rewind(operator.ctx(), operator.whole(), control.Oldest(), control.RewindOptions{Expiry: 300 * time.Millisecond})
	require.ErrorContains(t, err, "expired with no answer")
	require.Equal(t, control.Expired, outcome.Moves[0].State)

	controlWire.setDown(false)
	until(t, "the member has read the request", func() bool {
		change, err := operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{})
		return err == nil && change.Receipts[0].Problem == ""
	})
	m.stop()
	tp.subscribe(tp.steered(plain)).handle(p.ack).awaitClaims(1)
	p.requireEach(tp, times(1))
	operator.awaitRequest(control.Expired)
}

func TestRewindIsRefusedInATopicThatWasRecreatedSinceItsPlan(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(5)
	tp.commit(0, 1, "")
	operator := tp.steerer()
	plan := operator.planRewind(control.AtOffset(3))
	tp.recreateWith(5)

	_, err := operator.Apply(operator.ctx(), plan)
	require.ErrorIs(t, err, control.ErrRefused)
	require.ErrorContains(t, err, "recreated")
	require.NotEqual(t, []int64{3}, tp.commits())
}

func TestRewindCommitsUnderManualCheckpoint(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(5)
	tp.commit(0, 5, "")
	config := tp.steered(plain)
	config.ManualCheckpoint = true
	operator, m := tp.steerer(), tp.subscribe(config)
	operator.awaitReports(1)
	operator.apply(operator.planRewind(control.AtOffset(4)))
	require.Equal(t, []int64{4}, tp.commits())
	msg := m.next()
	require.Equal(t, "0/4", msg.UUID)
	require.NoError(t, millrace.Checkpoint(msg.Context(), msg))
	require.Equal(t, []int64{5}, tp.commits())
	msg.Ack()
}

func TestRewindUnderTransactionsGivesEachInputOneMorePass(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{setup: byKey, outlet: returned}, 2)
	p.settings.Control = p.steerer().Client
	p.fill(30)
	p.start()
	p.awaitAllCommitted()
	operator := p.steerer()
	operator.awaitReports(1)
	operator.apply(operator.planRewind(control.AtOffset(10)))
	until(t, "the inputs have run again", func() bool {
		_, runs := p.ran()
		return runs >= 2*(30+20)
	})
	p.awaitAllCommitted()
	require.Len(t, p.out.committedRecords(), 2*(30+20)*outputsPerInput)
}

func TestBadRequestsAreRefusedByName(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(3)
	tp.commit(0, 1, "")
	o := tp.steerer()
	ctx, errOf := o.ctx(), func(_ *control.Plan, err error) error { return err }
	_, planErr := o.Apply(ctx, &control.Plan{})
	_, rateErr := o.Limit(ctx, o.whole(), control.LimitOptions{Rate: new(math.NaN())})
	_, limitErr := o.Limit(ctx, o.only(0), control.LimitOptions{InFlight: new(1)})
	_, reasonErr := o.Pause(ctx, o.whole(), control.PauseOptions{Reason: strings.Repeat("x", 501)})
	for want, err := range map[string]error{
		"invalid Plan":                      planErr,
		"invalid Rate":                      rateErr,
		"a limit is for a group or a topic": limitErr,
		"invalid Reason":                    reasonErr,
		"invalid Place":                     errOf(o.PlanRewind(ctx, o.whole(), control.Place{}, control.RewindOptions{})),
		"is in the future":                  errOf(o.PlanRewind(ctx, o.whole(), control.AtTime(time.Now().Add(time.Hour)), control.RewindOptions{})),
		"offset 4 is not in the log":        errOf(o.PlanRewind(ctx, o.whole(), control.AtOffset(4), control.RewindOptions{})),
		"invalid Expiry":                    errOf(o.PlanRewind(ctx, o.whole(), control.Oldest(), control.RewindOptions{Expiry: 48 * time.Hour})),
		"just one partition":                errOf(o.PlanSkip(ctx, o.only(), 1, control.SkipOptions{})),
		"so it must exist":                  errOf(o.PlanSkip(ctx, o.only(0), 1, control.SkipOptions{Park: true, Queue: uniqueName()})),
		"ignored without Park":              errOf(o.PlanSkip(ctx, o.only(0), 1, control.SkipOptions{Queue: "q"})),
		"has no commit for the partition":   errOf(o.PlanSkip(ctx, o.only(1), 1, control.SkipOptions{})),
	} {
		require.ErrorContains(t, err, want)
	}
}
