package flow

import "time"

// Pauses says who holds a partition back. Each owner ends only its own pause.
// Explicit is that of SetPaused, which stands for both the program and an operator.
type Pauses struct{ Explicit, Handler, Breaker bool }

// SetPaused begins or ends the explicit pause of a partition.
func (g *Gate) SetPaused(p *Partition, paused bool) {
	if p.paused == paused {
		return
	}
	p.paused = paused
	if paused {
		p.pausedAt = g.config.Now()
		g.Withdraw(&p.start)
		return
	}
	g.postpone(p, g.config.Now()-p.pausedAt)
	p.start.wake()
}

// PauseFor starts nothing for d, or until an earlier PauseFor ends if that is later.
func (g *Gate) PauseFor(d time.Duration) {
	now := g.config.Now()
	if until, was := now+min(d, longestInterval), max(now, g.pausedUntil); until > was {
		g.pausedUntil = until
		g.postpone(nil, until-was)
		g.recallAll()
	}
}

// postpone keeps a pause from counting towards the ParkAfter of a partition's failing messages. Nil means all partitions.
func (g *Gate) postpone(p *Partition, pause time.Duration) {
	if g.breaker == nil {
		return
	}
	for h := range g.breaker.failing {
		if p == nil || h.partition == p {
			h.paused += pause
		}
	}
}

// PausedUntil returns when PauseFor ends, or zero if it did not hold when Serve last ran.
func (g *Gate) PausedUntil() time.Duration { return g.pausedUntil }

// PausedByHandler reports whether PauseFor held when Serve last ran.
func (g *Gate) PausedByHandler() bool { return g.pausedUntil != 0 }

// Pauses returns who holds the partition back.
func (g *Gate) Pauses(p *Partition) Pauses {
	return Pauses{Explicit: p.paused, Handler: g.PausedByHandler(), Breaker: g.IsOpen()}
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
