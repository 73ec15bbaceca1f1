package drive

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	// outage is the least that a freeze or a hole lasts.
	outage = workload.SessionTimeout + time.Second
	// nodeDown is how long a killed node waits to be started. It serves again some seconds later.
	nodeDown = 3 * time.Second
	// roundTime is about what a round takes. It only sets the pace of publishing.
	roundTime = 55 * time.Second
)

// phase is a stretch that all scenarios go through together, so that no killed node disturbs a calm one.
type phase struct {
	name   string
	faults []history.Kind // for each scenario, in an order of its own
	crash  bool           // a node is killed meanwhile
}

var (
	calm  = phase{name: "graceful faults", faults: []history.Kind{history.Join, history.Term, history.Grow, history.Join, history.Term}}
	rough = phase{name: "hard faults", faults: []history.Kind{history.Kill, history.Freeze, history.Reset, history.Hole}}
	crash = phase{name: "a node is killed", faults: []history.Kind{history.Join, history.Term, history.Kill}, crash: true}
)

func phases(rounds int) []phase {
	return slices.Repeat([]phase{calm, rough, crash}, rounds)
}

// step is one fault. All its choices come from the seed, and none from the state of the run.
type step struct {
	pause  time.Duration // before it
	kind   history.Kind
	victim int           // modulo the number of members
	lasts  time.Duration // Freeze, Hole and Reset
}

func (p phase) steps(random *rand.Rand) []step {
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(random.Int64N(int64(most-least)))
	}
	steps := make([]step, len(p.faults))
	for i, j := range random.Perm(len(steps)) {
		s := step{pause: between(time.Second, 3*time.Second), kind: p.faults[j], victim: random.IntN(1 << 16)}
		switch s.kind {
		case history.Freeze, history.Hole:
			s.lasts = between(outage, outage+2*time.Second)
		case history.Reset:
			s.lasts = between(0, time.Second)
		default:
		}
		steps[i] = s
	}
	return steps
}
