package drive

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	// leastCutOff is the least that a freeze or a silence lasts.
	leastCutOff = workload.SessionTimeout + time.Second
	// blackout outlasts every timeout of a member, and their retries.
	blackout = 6 * workload.SessionTimeout
	// lingerLead is the time that a member gets to begin a lingering message before it is cut off.
	lingerLead = 2 * publishEvery
	// nodeDown is how long a killed node waits to be started. It serves again some seconds later.
	nodeDown = 3 * time.Second
)

// phase is a stretch that all scenarios go through together, so that no killed node disturbs a calm one.
type phase struct {
	name   string
	faults []history.Kind // for each scenario, in an order of its own
	around history.Kind   // what happens to the cluster meanwhile, if anything

	paused     int            // how many of the first faults always come during a pause
	conditions []history.Kind // the faults of flow control that the others may come during
}

// round has every kind of fault. A topic is recreated first, while new records can soon outgrow the old ones.
var round = []phase{
	{name: "topics are recreated", around: history.Recreate, faults: []history.Kind{history.Term}},
	{name: "graceful faults", faults: []history.Kind{history.Join, history.Term, history.Grow, history.Handler, history.Join, history.Term}, paused: 2},
	{name: "flow control", faults: history.FlowKinds},
	{name: "hard faults", faults: []history.Kind{history.Kill, history.Freeze, history.Reset, history.Hole, history.Coordinator, history.Blackout}},
	{name: "faults within commits", faults: []history.Kind{history.KillSent, history.Zombie, history.LateEnd, history.RacingEnd, history.LostAnswer}},
	{name: "a transaction coordinator is killed", around: history.TxnCoordinator},
	{name: "unclean elections", around: history.Unclean, faults: []history.Kind{history.Term}},
	{name: "a node is killed", around: history.Broker, faults: []history.Kind{history.Join, history.Term, history.Kill}},
}

// phases returns a round with only the given kinds of fault.
func phases(kinds []history.Kind) (chosen []phase) {
	unwanted := func(kind history.Kind) bool { return !slices.Contains(kinds, kind) }
	for _, p := range round {
		p.faults = slices.DeleteFunc(slices.Clone(p.faults), unwanted)
		p.conditions = slices.DeleteFunc(slices.Clone(history.FlowKinds), unwanted)
		if p.around == "" && len(p.faults) > 0 || !unwanted(p.around) {
			chosen = append(chosen, p)
		}
	}
	return chosen
}

// step is one fault. All its choices come from the seed, and none from the state of the run.
type step struct {
	pause   time.Duration // before it
	kind    history.Kind
	victim  int           // modulo the number of members
	topic   int           // the one that grows, or whose handler stops
	stopped time.Duration // how long that handler stays stopped
	lasts   time.Duration // zero for a fault that needs no healing; for an EndTxn, how long it is kept back
	linger  bool          // a handler is at work throughout, so that there is one to cancel
	variant bool          // the EndTxn of a killed member still arrives, or a lost answer leaves the connection open

	// during is the fault of flow control that this one comes during, or that it is. It has no Kind if there is none.
	during spell
	// onceStruck is called as soon as the fault is upon its victim, unless it is nil.
	onceStruck func()
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

func (p phase) steps(random *rand.Rand, scenario workload.Scenario) []step {
	topics := len(scenario.FirstPartitions())
	unfit := func(kind history.Kind) bool {
		return kind.Flow() && !scenario.Flow || kind == history.InFlight && !scenario.HasMaxInFlight()
	}
	p.faults, p.conditions = slices.DeleteFunc(slices.Clone(p.faults), unfit), slices.DeleteFunc(slices.Clone(p.conditions), unfit)
	steps := make([]step, len(p.faults))
	for i, j := range random.Perm(len(steps)) {
		s := step{pause: between(random, time.Second, 3*time.Second), kind: p.faults[j], victim: random.IntN(1 << 16), topic: random.IntN(topics)}
		switch s.kind {
		case history.Freeze, history.Hole:
			s.lasts = between(random, leastCutOff, leastCutOff+2*time.Second)
		case history.Coordinator:
			// Records still arrive, so a member that is not kept busy has something to hand out.
			s.lasts, s.linger = between(random, leastCutOff+time.Second, leastCutOff+3*time.Second), random.IntN(4) == 0
		case history.Blackout:
			s.lasts, s.linger = blackout, true
		case history.Handler:
			// Half of the handlers are back while the group still deals with their stop.
			s.stopped = between(random, 0, 3*time.Second) * time.Duration(random.IntN(2))
		case history.Reset:
			s.lasts = between(random, 0, time.Second)
		case history.KillSent, history.RacingEnd, history.LostAnswer:
			s.lasts, s.variant = between(random, 0, time.Second), random.IntN(2) == 0
		default:
		}
		switch {
		case s.kind.Aimed(): // A member that flow control holds back may have nothing to commit.
		case s.kind.Flow():
			s.pause, s.during = s.pause/2, newSpell(random, s.kind, scenario)
		case j < p.paused && slices.Contains(p.conditions, history.Pause):
			s.during = newSpell(random, history.Pause, scenario)
		case len(p.conditions) > 0 && random.IntN(5) < 2:
			s.during = newSpell(random, p.conditions[random.IntN(len(p.conditions))], scenario)
		}
		steps[i] = s
	}
	// A changed log is to be found by the member that was reading it, or else by its next owner.
	if (p.around == history.Recreate || p.around == history.Unclean) && random.IntN(2) == 0 {
		return nil
	}
	return steps
}
