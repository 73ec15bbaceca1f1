package drive

import (
	"context"
	"log"
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// cue is one command, and the moment at which it is to take effect.
type cue struct {
	command history.Command
	moment  history.Moment
}

// The commands are dealt out to the moments in turn. Each scenario begins elsewhere, so that a wave has most pairs.
var (
	directives       = []history.Command{history.PauseUntilResume, history.LimitRate, history.PauseForAWhile, history.PauseUntilResume, history.LimitInFlight}
	directiveMoments = []history.Moment{history.Joining, history.Stopped, history.Leaving, history.KilledBefore, history.Frozen}

	requests      = []history.Command{history.RewindForward, history.RewindNewest, history.Park, history.RewindBack, history.Skip}
	gentleMoments = []history.Moment{history.Stuck, history.Twice, history.Joining, history.AfterSkip, history.Leaving, history.Twice}
	harshMoments  = []history.Moment{history.KilledBefore, history.KilledLater, history.KilledAfter, history.Stopped, history.Frozen, history.CutOff, history.Expiring}
)

// faultAt returns the fault that a moment needs. It is empty if there is none.
func faultAt(moment history.Moment) history.Kind {
	return map[history.Moment]history.Kind{
		history.Joining: history.Join, history.Leaving: history.Term, history.Stopped: history.Term,
		history.KilledBefore: history.Kill, history.KilledAfter: history.Kill, history.KilledLater: history.Kill,
		history.Frozen: history.Freeze, history.Expiring: history.Freeze, history.CutOff: history.Hole,
	}[moment]
}

// script returns the cues of the wave's nth scenario, but for those with a killed node.
func (w Wave) script(n int) (cues []cue) {
	scenario, turn := w.Scenarios[n], n
	if !w.Brief { // A brief wave has every command only if it is dealt in one way.
		turn += int(w.Seed % 1000)
	}
	deal := func(commands []history.Command, moments []history.Moment, ifBrief int) {
		count, first := len(moments), 0
		if w.Brief {
			count, first = ifBrief, n*ifBrief
		}
		for i := range count {
			c := cue{commands[(turn+len(cues))%len(commands)], moments[(first+i)%len(moments)]}.fittedTo(scenario)
			if fault := faultAt(c.moment); fault == "" || slices.Contains(w.Kinds, fault) {
				cues = append(cues, c)
			}
		}
	}
	if w.Brief {
		deal(directives, directiveMoments[:3], 1)
		deal(requests, gentleMoments, 1)
		deal(requests, harshMoments[:5], 1)
		return cues
	}
	deal(directives, directiveMoments, 0)
	deal(requests, gentleMoments, 0)
	deal(requests, harshMoments, 0)
	return cues
}

// fittedTo replaces a command that makes no sense at its moment, or in the scenario.
func (c cue) fittedTo(scenario workload.Scenario) cue {
	switch {
	case c.moment == history.Stuck && !c.command.OfOneRecord():
		c.command = history.Skip
	case c.moment == history.AfterSkip, c.moment == history.KilledLater, c.moment == history.Expiring:
		c.command = history.RewindBack
	}
	switch {
	case c.command == history.LimitInFlight && !scenario.HasMaxInFlight():
		c.command = history.LimitRate
	case c.command == history.Park && scenario.Bare:
		c.command = history.Skip
	// The checker cannot follow a held key from one pass to the next.
	case c.command == history.RewindBack && scenario.HoldKeys:
		c.command = history.Park
	case c.command == history.RewindForward && scenario.HoldKeys:
		c.command = history.RewindNewest
	}
	return c
}

// steer has each scenario go through its script, in an order of its own. Then each gets more requests while a node is killed.
func (w Wave) steer(ctx context.Context, stages []*stage, node int) error {
	log.Print("operators give commands")
	if err := each(stages, func(s *stage) error {
		cues := w.script(slices.Index(stages, s))
		if !w.Brief { // A brief script ends with its hard fault, so that no cue has to wait for the group to get over that.
			s.random.Shuffle(len(cues), func(i, j int) { cues[i], cues[j] = cues[j], cues[i] })
		}
		return s.follow(ctx, cues)
	}); err != nil || w.Brief || !slices.Contains(w.Kinds, history.Broker) {
		return err
	}

	log.Print("a node is killed during commands")
	return w.crash(ctx, stages, killedNode, func(s *stage) error {
		var cues []cue
		for i := range 3 {
			cues = append(cues, cue{requests[(slices.Index(stages, s)+i)%len(requests)], history.NodeDown}.fittedTo(s.fleet.config.Scenario))
		}
		return s.follow(ctx, cues)
	}, func() error {
		// The first requests are then on their way.
		if err := cluster.Sleep(ctx, cueGap+backlogLead+takeUp); err != nil {
			return err
		}
		return w.killNode(ctx, node, nil)
	})
}

// cueGap is the least time between two cues, in which the members work off what has waited.
const cueGap = 500 * time.Millisecond

func (s *stage) follow(ctx context.Context, cues []cue) error {
	for _, c := range cues {
		err := cluster.Sleep(ctx, cueGap+max(s.busyUntil.Sub(history.Now()), 0))
		switch {
		case err != nil:
		case c.command.Condition() != "":
			err = s.direct(ctx, c)
		default:
			err = s.request(ctx, c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// upset inflicts a fault at once. A killed member stays in its group for a session, and the next cue waits that out.
func (s *stage) upset(ctx context.Context, fault step) error {
	if fault.kind.KillsMember() {
		s.busyUntil = history.Now().Add(workload.SessionTimeout)
	}
	return s.fleet.undergo(ctx, fault)
}

// stepOf returns a fault that is to be inflicted at once.
func (s *stage) stepOf(kind history.Kind, victim int) step {
	fault := step{kind: kind, victim: victim}
	if kind == history.Freeze || kind == history.Hole {
		fault.lasts = between(s.random, leastCutOff, leastCutOff+time.Second)
	}
	return fault
}

// whileStopped stops all members, calls do, and starts new ones.
func (s *stage) whileStopped(ctx context.Context, do func()) error {
	fault := history.Fault{Kind: history.Term, Begin: history.Now()}
	if err := s.fleet.stop(); err != nil {
		return err
	}
	fault.End = history.Now()
	s.desk.record(history.History{Faults: []history.Fault{fault}})
	do()
	return s.fleet.fill(ctx, leastMembers)
}
