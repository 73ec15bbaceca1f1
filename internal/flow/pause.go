package flow

import "time"

// Pauses says who holds a partition back. Each owner ends only its own pause.
type Pauses struct{ Program, Handler, Breaker bool }

// SetPaused begins or ends the program's pause of a partition.
func (g *Gate) SetPaused(p *Partition, paused bool) {
	if p.paused == paused {
		return
	}
	p.paused = paused
	if paused {
		g.Withdraw(&p.start)
		return
	}
	p.start.wake()
}

// PauseFor starts nothing for d, or until an earlier PauseFor ends if that is later.
func (g *Gate) PauseFor(d time.Duration) {
	if d > 0 {
		g.pausedUntil = max(g.pausedUntil, g.config.Now()+min(d, longestInterval))
		g.recallAll()
	}
}

// PausedByHandler reports whether PauseFor held when Serve last ran.
func (g *Gate) PausedByHandler() bool { return g.pausedUntil != 0 }

// Pauses returns who holds the partition back.
func (g *Gate) Pauses(p *Partition) Pauses {
	return Pauses{Program: p.paused, Handler: g.PausedByHandler(), Breaker: g.IsOpen()}
}

// Waits reports whether the partition has asked to start a message, and has no permit yet.
func (p *Partition) Waits() bool { return p.start.queued && !p.start.granted }

// MayRetry reports whether a message of the partition that is in flight may run again. If it may not,
// it must leave flight and ask anew. Of an open breaker's probes, only one that is overdue may.
func (g *Gate) MayRetry(p *Partition, permit Permit, h *History) bool {
	if g.IsOpen() && (!g.IsProbe(permit) || !g.breaker.overdue(h, g.config.Now())) {
		return false
	}
	return !p.paused && !g.PausedByHandler()
}
