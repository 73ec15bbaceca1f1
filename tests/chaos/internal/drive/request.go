package drive

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/member"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	// backlogLead is the time in which a partition that stands still gets new records, and commits all before them.
	backlogLead = workload.CommitInterval + 100*time.Millisecond
	// takeUp is how long a partition stays paused once its request is on its way. A later claim applies the request before it delivers.
	takeUp = 500 * time.Millisecond
	// hangTime is how long a record is stuck. It is below the DrainTimeout, whose end would let finished messages come again.
	hangTime = workload.DrainTimeout - 500*time.Millisecond

	// longExpiry outlasts every fault. shortExpiry, with the operator's wait beyond it, is over before a frozen owner's session.
	longExpiry, shortExpiry = 30 * time.Second, 500 * time.Millisecond
)

// request makes a skip or a rewind at its moment, and returns once the operators have their answers and the fault is over.
func (s *stage) request(ctx context.Context, c cue) error {
	topic := s.random.IntN(len(s.group.Topics))
	partition := workload.Number(topic, s.random.Int32N(s.fleet.partitions[topic]))
	unfinished := history.Place{Partition: partition}
	resume := func(time.Duration) {}
	switch {
	case c.moment == history.Stopped:
		return s.requestStopped(ctx, c, partition)
	case c.moment == history.Stuck:
		unfinished = s.stick(ctx, partition)
	case c.command != history.RewindBack || c.moment == history.AfterSkip:
		unfinished, resume = s.holdBack(ctx, partition)
	}
	if c.moment == history.AfterSkip { // The skip leaves an ack for the rewind to clear.
		skip, plans := s.prepare(ctx, cue{history.Skip, history.Calm}, unfinished)
		s.desk.apply(ctx, history.Skip, plans)
		s.desk.record(history.History{Asks: []history.Ask{skip}})
	}

	ask, plans := s.prepare(ctx, c, unfinished)
	if plans == nil {
		resume(0)
		return context.Cause(ctx)
	}
	var resuming sync.WaitGroup
	defer resuming.Wait()
	struck, err := s.aim(ctx, c.moment, partition, func(waiting context.Context) {
		resuming.Go(func() { resume(takeUp) })
		s.desk.apply(waiting, c.command, plans)
	})
	if !struck {
		ask.Moment = history.Calm
	}
	s.desk.record(history.History{Asks: []history.Ask{ask}})
	return err
}

// requestStopped asks while the group has no members. In one case of three, new members start just as the operator stands in for them.
func (s *stage) requestStopped(ctx context.Context, c cue, partition int32) error {
	racing := s.random.IntN(3) == 0
	var applying sync.WaitGroup
	defer applying.Wait()
	return s.whileStopped(ctx, func() {
		_ = cluster.Sleep(ctx, 2*publishEvery)
		ask, plans := s.prepare(ctx, c, history.Place{Partition: partition})
		s.desk.record(history.History{Asks: []history.Ask{ask}})
		applying.Go(func() { s.desk.apply(ctx, c.command, plans) })
		if !racing {
			applying.Wait()
		}
	})
}

// holdBack pauses a partition, and returns a record of its backlog once it has one. resume must follow, and ends the pause after the given time.
func (s *stage) holdBack(ctx context.Context, partition int32) (unfinished history.Place, resume func(after time.Duration)) {
	pause := history.Directive{Command: history.PauseUntilResume, Scope: scopeOf(partition)}
	s.desk.give(ctx, &pause, 0)
	unfinished = s.endOf(ctx, partition)
	_ = cluster.Sleep(ctx, backlogLead)
	return unfinished, func(after time.Duration) {
		pause.Until = history.Now().Add(after)
		_ = s.desk.lift(ctx, pause) // It fails only if ctx has ended.
	}
}

// stick makes one of a partition's next records hang, and returns that record once later ones have come too.
func (s *stage) stick(ctx context.Context, partition int32) history.Place {
	hang := member.Hang{Place: s.endOf(ctx, partition), Until: history.Now().Add(hangTime)}
	hang.Offset++
	for _, p := range s.fleet.members {
		p.hang(hang)
	}
	_ = cluster.Sleep(ctx, backlogLead+2*publishEvery)
	return hang.Place
}

// endOf returns the place of a partition's next record, or the offset 0 if the brokers do not tell at once.
func (s *stage) endOf(ctx context.Context, partition int32) history.Place {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	end := history.Place{Partition: partition}
	if ends, err := s.cluster.Offsets(ctx, s.group.Topics[workload.TopicOf(partition)]); err == nil {
		end.Offset = ends[workload.PartitionOf(partition)]
	}
	return end
}

func scopeOf(partition int32) history.Scope {
	return history.Scope{Narrow: true, Topic: workload.TopicOf(partition), Partitions: []int32{workload.PartitionOf(partition)}}
}

// prepare chooses the offset by what Status shows, as an operator would. The commit may lag, so it passes over
// nothing less than a record that is known to be unfinished. It returns no plans if the request cannot be made.
func (s *stage) prepare(ctx context.Context, c cue, unfinished history.Place) (history.Ask, []*control.Plan) {
	partition := unfinished.Partition
	ask := history.Ask{Command: c.command, Moment: c.moment, Scope: scopeOf(partition), Expiry: longExpiry}
	shown, _ := s.partitionIn(s.desk.status(ctx), partition)
	ask.Offset = max(shown.Committed, unfinished.Offset)
	waiting := max(shown.End-ask.Offset, 1)
	// Some moments are about one partition. A kill during the whole group's second pass would also excuse too much of a short run.
	wide := s.random.IntN(2) == 0 && !slices.Contains([]history.Moment{history.Expiring, history.AfterSkip, history.KilledLater}, c.moment)
	switch {
	case c.moment == history.Stuck:
	case c.command == history.Park && s.fleet.config.Scenario.HoldKeys: // A later record's replay could overtake the earlier ones of its key.
		ask.Offset = shown.Committed
	case c.command.OfOneRecord():
		ask.Offset += s.random.Int64N(min(waiting, 4))
	case c.command == history.RewindForward:
		ask.Offset += 1 + s.random.Int64N(waiting)
	case c.command == history.RewindNewest:
		ask.Offset, ask.Scope.Narrow = history.ByTime, !wide
	case wide:
		at := history.Now().Add(-between(s.random, time.Second, 4*time.Second))
		ask.Offset, ask.Scope, ask.Earliest, ask.Latest = history.ByTime, history.Scope{}, at.Add(-time.Millisecond), at
	default:
		ask.Offset = max(shown.Committed-1-s.random.Int64N(100), 0)
	}

	operators := 1
	if c.moment == history.Twice {
		operators = 2
	}
	if c.moment == history.Expiring {
		ask.Expiry = shortExpiry
	}
	plans := s.desk.plan(ctx, &ask, operators)
	return ask, plans
}

// partitionIn returns what a Status shows of a partition, and the index of its owner among the members. That is 0 if the Status names none.
func (s *stage) partitionIn(status control.Status, partition int32) (shown control.Partition, owner int) {
	for _, p := range status.Partitions {
		if s.desk.numberOf(p.Topic, p.Partition) == partition {
			shown = p
		}
	}
	for _, m := range status.Members {
		if m.ID == shown.Owner {
			owner = max(slices.IndexFunc(s.fleet.members, func(p *process) bool { return p.id.String() == m.Name }), 0)
		}
	}
	return shown, owner
}
