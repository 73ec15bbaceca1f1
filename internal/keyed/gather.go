package keyed

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/lanes"
)

// longestAdvance is the most that a batch takes of a rate's future. Without some, a rate would make every batch one message.
const longestAdvance = time.Second

// calls is what a Partition keeps for a batch handler.
type calls struct {
	running        int
	idling         bool      // the one that runs is an idle call
	quietSince     time.Time // when the last one ended
	gatheringSince time.Time // since when an incomplete batch has waited for more; zero if none does
	spare          *call     // a finished one, whose memory the next uses
}

// startCall returns the partition's next call, or nil if none is due.
func (p *Partition) startCall(start deliver.Start) *call {
	if p.calls.idling {
		return nil
	}
	limits, probing := &p.config.Limits, p.claim.Probing()
	for more := start == deliver.StartLive && !probing; more && p.scheduler.Load() < limits.MaxSize; {
		more = p.takeLive()
	}

	now, rested := time.Now(), p.scheduler.NextRetry()
	var due time.Time
	switch {
	case probing || !rested.IsZero() && !rested.After(now):
	case p.scheduler.Load() == 0:
		p.claim.Withdraw()
		return p.startIdleCall(now)
	case limits.MaxWait > 0 && !p.complete():
		if p.calls.gatheringSince.IsZero() {
			p.calls.gatheringSince = now
		}
		due = p.calls.gatheringSince.Add(limits.MaxWait)
	}
	if due.After(now) {
		p.claim.Withdraw()
		p.wakeAt(due)
		return nil
	}

	pass, admitted := p.claim.Admit()
	if !admitted {
		return p.startIdleCall(now)
	}
	c := p.gather(start, pass)
	if c == nil {
		return p.startIdleCall(now)
	}
	p.calls.running++
	p.calls.gatheringSince = time.Time{}
	return c
}

// complete reports whether the records that could start make a batch that is not worth waiting for any more.
func (p *Partition) complete() bool {
	// Replays do not wait for more: a held key's next one comes only after this one, and live records stop while too many wait.
	// While the breaker ramps up, it would admit only a part of a larger batch.
	if p.scheduler.Load() >= p.config.Limits.MaxSize || p.replays > 0 || p.claim.Ramping() || p.claim.Unordered().Exhausted() {
		return true
	}
	bytes := 0
	for t := range p.scheduler.Ready() {
		bytes += t.bytes()
	}
	return bytes >= p.config.Limits.MaxBytes
}

// startIdleCall is for a partition that can start no message. It returns an empty call if one is due, and otherwise sets the alarm.
func (p *Partition) startIdleCall(now time.Time) *call {
	var due time.Time
	if interval := p.config.Limits.IdleInterval; interval > 0 && p.calls.running == 0 {
		due = p.calls.quietSince.Add(interval)
		if !due.After(now) {
			p.claim.Withdraw() // A permit that it was granted during the call would be kept from the other partitions.
			p.calls.running, p.calls.idling = 1, true
			return &call{stop: p.claim.Draining()}
		}
	}
	if rested := p.scheduler.NextRetry(); !rested.IsZero() && !rested.After(now) { // It waits for the gate, which wakes the claim.
		p.setAlarm(due)
		return nil
	}
	p.wakeAt(due)
	return nil
}

// gather starts as many tasks as a batch holds and the gate admits. It returns nil, and refunds first, if there is none.
func (p *Partition) gather(start deliver.Start, first deliver.Pass) *call {
	lane, t := p.pick(start)
	if lane == nil {
		p.claim.Refund(first)
		return nil
	}
	c := p.calls.spare
	if c == nil {
		c = &call{}
	}
	p.calls.spare, c.stop = nil, first.Stop()
	g := gathering{Partition: p, call: c, first: first}
	g.add(t, first)
	g.follow(lane)

	// A probe goes alone. To pick another task in vain would use up the turn of the next probe's.
	for len(c.members) < p.config.Limits.MaxSize && !g.closed && !p.claim.Probing() {
		lane, t = p.pick(deliver.StartTaken)
		if lane == nil {
			break
		}
		if !g.admit(t) {
			p.scheduler.PutBack(lane, t)
			break
		}
		g.follow(lane)
	}
	return c
}

// gathering is a call that is being filled.
type gathering struct {
	*Partition
	call   *call
	first  deliver.Pass
	bytes  int
	closed bool // a task has found no room, or was not admitted
}

// follow adds the tasks behind the one that a lane has just started, and makes them all one part of the call.
func (g *gathering) follow(lane *lanes.Lane[task]) {
	from := len(g.call.members) - 1
	for _, t := range lane.Following() {
		if !g.admit(t) {
			break
		}
		lane.Extend()
	}
	g.call.parts = append(g.call.parts, part{lane: lane, from: from, to: len(g.call.members)})

	if g.call.members[from].replay == nil { // What is left must wait. Only the newest tasks can lack memory of their own.
		left := lane.Following()
		for i := range slices.Backward(left) {
			if left[i].kept {
				break
			}
			left[i].keep()
		}
	}
}

// admit adds a task if the batch has room for it, and the gate agrees.
func (g *gathering) admit(t task) bool {
	limits := &g.config.Limits
	g.closed = len(g.call.members) == limits.MaxSize || g.bytes+t.bytes() > limits.MaxBytes
	if g.closed {
		return false
	}
	pass, admitted := g.claim.AdmitMore(g.first, min(limits.MaxWait, longestAdvance))
	g.closed = !admitted
	if admitted {
		g.add(t, pass)
	}
	return admitted
}

func (g *gathering) add(t task, pass deliver.Pass) {
	g.call.members = append(g.call.members, member{task: t, part: len(g.call.parts), pass: pass})
	g.bytes += t.bytes()
	if t.replay != nil {
		g.replays--
	}
}
