package flow

import "time"

const adaptiveStart = 8

// adaptive finds an in-flight limit from the latency and the failures of finished runs.
// It is not safe for concurrent use.
type adaptive struct {
	ceiling, current int
	fastest          time.Duration // The shortest successful run so far.
}

func newAdaptive(ceiling int) *adaptive {
	a := &adaptive{}
	a.setCeiling(ceiling)
	a.restart()
	return a
}

// limit is between 1 and the ceiling.
func (a *adaptive) limit() int { return max(1, min(a.current, a.ceiling)) }

func (a *adaptive) setCeiling(n int) { a.ceiling = max(1, n) }

// observe takes one finished run. inFlight includes that run.
func (a *adaptive) observe(_, took time.Duration, inFlight int, failed bool) {
	if !failed && (a.fastest == 0 || took < a.fastest) {
		a.fastest = took
	}
	switch {
	case failed || took > 2*a.fastest:
		a.current = max(1, a.limit()-1)
	case inFlight >= a.limit():
		a.current = a.limit() + 1
	}
}

// restart forgets what an outage has taught.
func (a *adaptive) restart() { a.current, a.fastest = max(a.current, adaptiveStart), 0 }
