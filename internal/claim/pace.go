package claim

import (
	"math"
	"time"
)

const (
	// leastAhead is what a Buffer reads ahead before its view has taken anything.
	leastAhead = 64 << 10
	// A Buffer reads ahead aheadFactor times what its view has taken within about paceMemory. At a steady rate that lasts for 2 s.
	aheadFactor, paceMemory = 8, 250 * time.Millisecond
)

// pace sizes a Buffer's read-ahead by how fast its view takes records out of the backlog.
//
// It forgets only when it is updated, which takes a view at work. So what a batch has taken at once is still read ahead during a long call.
type pace struct {
	recent float64       // is the bytes that were taken, each weighed down by its age
	at     time.Duration // is when recent was last aged
}

func (p *pace) took(bytes int) { p.recent += float64(bytes) }

// age lets the time up to now count against the view.
func (p *pace) age(now time.Duration) {
	p.recent *= math.Exp(float64(p.at-now) / float64(paceMemory))
	p.at = now
}

// excuse leaves out the time up to now, in which the view has waited for the broker. A slow link would otherwise pass for a slow view.
func (p *pace) excuse(now time.Duration) { p.at = now }

// ahead returns how many bytes the backlog should hold.
func (p *pace) ahead() int { return leastAhead + int(min(aheadFactor*p.recent, math.MaxInt32/4)) }
