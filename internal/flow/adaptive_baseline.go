package flow

import "math"

const (
	// A latency under this many seconds says more about Go's scheduler than about a dependency.
	adaptiveQuick = 0.0005
	// The baseline remembers about this many runs.
	baselineMemory = 1000
)

// adaptiveBaseline is how the handler does when its own load is not in the way.
type adaptiveBaseline struct {
	latency   float64 // In seconds; 0 before the first reading.
	successes float64 // How many runs latency rests on.
	failing   float64 // The share of the runs that fail.
}

// doubt is the factor by which chance alone may set a reading's latency apart from the baseline's.
// It does not vanish with many runs, since runs that are close in time are alike.
func (b *adaptiveBaseline) doubt(r adaptiveReading) float64 {
	return math.Exp(2 * r.noise * math.Sqrt(1+r.successes/min(b.successes, 300)))
}

// slowdown is the multiple of the baseline's latency that a reading shows beyond doubt.
func (b *adaptiveBaseline) slowdown(r adaptiveReading) float64 {
	return r.latency / b.latency / b.doubt(r)
}

// refine learns from a reading that is no worse than the baseline, and reports whether its latency is much better.
func (b *adaptiveBaseline) refine(r adaptiveReading, onTrial bool) bool {
	if b.latency == 0 {
		b.follow(r)
		return false
	}
	if r.failing()+2*math.Sqrt(b.failing/r.runs()) < b.failing {
		b.learnFailures(r)
	}
	before, latency, doubt := b.latency, max(r.latency, adaptiveQuick), b.doubt(r)
	young, accepted := b.successes < baselineMemory, doubt
	if young && r.spread > 0.5 {
		// The first readings of a noisy handler tend to be low, since they miss its slowest runs.
		accepted *= doubt * doubt
	}
	switch {
	case latency*doubt*doubt < before:
		b.successes = 0
		b.learnLatency(r)
	case latency < before, (onTrial || young) && latency < before*accepted:
		// Taking only the better readings would make the baseline the luckiest of them all.
		// Always taking the slightly worse ones would let a queue creep into it.
		b.learnLatency(r)
	}
	return latency*doubt*slowdownSlight < before
}

// follow learns from a reading that is known to be without load.
func (b *adaptiveBaseline) follow(r adaptiveReading) {
	b.successes = min(b.successes, 4*r.successes)
	b.learnLatency(r)
	b.learnFailures(r)
}

// worsen makes the baseline of a reading that cuts could not improve. A small rise may be other
// members' queue, so only as much of it is taken as lets the limit grow again.
func (b *adaptiveBaseline) worsen(r adaptiveReading) {
	latency := r.latency
	if slowdown := r.latency / b.latency; slowdown > slowdownBearable && slowdown < slowdownOverload {
		latency /= (slowdownAim + slowdownBearable) / 2
	}
	b.latency, b.successes, b.failing = max(latency, adaptiveQuick), min(r.successes, baselineMemory), r.failing()
}

func (b *adaptiveBaseline) learnLatency(r adaptiveReading) {
	b.latency += (max(r.latency, adaptiveQuick) - b.latency) * r.successes / (r.successes + b.successes)
	b.successes = min(b.successes+r.successes, baselineMemory)
}

// learnFailures takes the failures of a reading as not caused by load.
func (b *adaptiveBaseline) learnFailures(r adaptiveReading) {
	b.failing += (r.failing() - b.failing) * r.runs() / (r.runs() + 50)
}

// toleratedFailing is the share of failures that does not lead to a cut.
func (b *adaptiveBaseline) toleratedFailing() float64 { return min(1.5*b.failing+0.03, 0.9) }

// explains reports whether a reading has no more failures than are tolerated, give or take chance.
func (b *adaptiveBaseline) explains(r adaptiveReading) bool {
	expected := b.toleratedFailing() * r.runs()
	return r.failures <= expected+2*math.Sqrt(expected)
}
