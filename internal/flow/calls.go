package flow

import "time"

// This file is for a batch handler's call that has several messages, and yet takes one place in flight.

// Extend returns a permit for one more message in the call of the partition's latest permit from Ask, which must still be out.
// The rates and the breaker count messages. The limits on what is in flight count the call once, until the last
// of its permits is back. The message may use a rate up to ahead early. Extend never queues.
func (g *Gate) Extend(p *Partition, ahead time.Duration) (Permit, bool) {
	g.Serve() // Those that wait go first.
	if p.paused || g.pausedUntil != 0 || g.IsOpen() || g.breaker != nil && !g.breaker.hasRoom() {
		return Permit{}, false
	}
	if due := g.due(&p.start); due != 0 && due > g.config.Now()+ahead {
		return Permit{}, false
	}
	permit := Permit{partition: p, counted: true, rides: true, call: p.lastCall, run: g.NextRun()}
	if p.riders == nil {
		p.riders = map[uint32]int{}
	}
	p.riders[permit.call]++
	for _, s := range g.scopes(p) {
		if s.limits.Rate > 0 {
			s.charge(1, g.config.Now()-g.config.CatchUp)
		}
	}
	if g.breaker != nil {
		g.breaker.admit(&permit)
	}
	return permit, true
}

// leaveCall notes that one of a call's permits is back, and reports whether another is still out.
func (p *Partition) leaveCall(call uint32) (goesOn bool) {
	riders := p.riders[call]
	switch {
	case riders == 1:
		delete(p.riders, call)
	case riders > 1:
		p.riders[call]--
	}
	return riders > 0
}
