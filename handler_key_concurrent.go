package millrace

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/lanes"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

// A claim takes no more replays, and so no live records either, while this many wait, or this much waits or runs.
const (
	mostReplays     = 256
	mostReplayBytes = 4 << 20
)

// concurrentHandler has up to MaxInFlight messages in flight: one per key, or any.
//
// Each has a goroutine, which goes on with the next when it is answered. A
// record is taken from its claim only for a free slot, so only those that must wait are queued here.
type concurrentHandler struct {
	delivery *delivery
	courier  courier
	keyOrder bool

	mu    sync.Mutex // guards the slots and every part
	slots *lanes.Slots[*part]
}

// part is a claim's place in a concurrentHandler.
type part struct {
	lanes.Holder[*part]
	claim       *claim
	scheduler   *lanes.Scheduler[job]
	admit       func() bool
	replays     int // in the scheduler, and not running
	replayBytes int
	running     sync.WaitGroup

	alarm   *time.Timer // wakes the claim when a rest ends
	alarmAt time.Time
}

// job is a live record or a replay.
type job struct {
	source.Taken
	replay *replay.Replay
	kept   bool
	pauses pauses
}

func (j *job) keep() {
	if !j.kept {
		j.kept = true
		j.Keep()
	}
}

// flight is a job that has a slot.
type flight struct {
	job
	part *part
	lane *lanes.Lane[job]
}

func newConcurrentHandler(d *delivery, maxInFlight int, keyOrder bool) *concurrentHandler {
	return &concurrentHandler{delivery: d, courier: courier{delivery: d}, keyOrder: keyOrder, slots: lanes.NewSlots[*part](maxInFlight)}
}

func (h *concurrentHandler) handle(c *claim) {
	p := &part{claim: c, scheduler: lanes.NewScheduler[job](h.keyOrder), alarm: time.AfterFunc(time.Hour, c.Wake)}
	defer p.alarm.Stop()
	p.Value = p
	p.admit = func() bool {
		taken, ok := c.Take(h.keyOrder)
		if ok {
			if waiting := p.scheduler.Add(taken.Record.Key, job{Taken: taken}); waiting != nil {
				waiting.keep()
			}
		}
		return ok
	}

	h.mu.Lock()
	h.slots.Join(&p.Holder)
	for !retry.Stopped(c.Draining()) {
		if c.Overdrawn() {
			p.shed()
		}
		p.Wants = true
		h.startAll()
		h.mu.Unlock()
		c.Wait(nil)
		h.mu.Lock()
	}
	h.slots.Leave(&p.Holder)
	h.mu.Unlock()
	p.running.Wait()
}

// startAll fills the free slots.
func (h *concurrentHandler) startAll() {
	for f, ok := h.next(); ok; f, ok = h.next() {
		go h.work(f)
	}
}

func (h *concurrentHandler) next() (flight, bool) {
	for due := h.slots.Due(); due != nil; due = h.slots.Due() {
		p := due.Value
		if lane, j := p.next(); lane != nil {
			h.slots.Take(due)
			p.running.Add(1)
			return flight{j, p, lane}, true
		}
		p.Wants = false
	}
	return flight{}, false
}

// next returns a nil lane if nothing can run until the claim is woken, or one of its messages is answered.
func (p *part) next() (lane *lanes.Lane[job], j job) {
	if retry.Stopped(p.claim.Draining()) {
		return nil, j
	}
	admit := func() bool { return false } // a live record could overtake a replay of its key
	for p.replays < mostReplays && p.replayBytes < mostReplayBytes {
		r, wait := p.claim.nextReplay()
		if r == nil {
			if !wait {
				admit = p.admit
			}
			break
		}
		p.replays, p.replayBytes = p.replays+1, p.replayBytes+source.RecordBytes(r.Record)
		p.scheduler.AddUrgent(r.Record.Key, job{replay: r})
	}
	if lane, j = p.scheduler.Next(time.Now(), admit); j.replay != nil {
		p.replays--
	}
	if at := p.scheduler.NextRetry(); lane == nil && !at.IsZero() && !at.Equal(p.alarmAt) {
		p.alarmAt = at
		p.alarm.Reset(time.Until(at))
	}
	return lane, j
}

// work runs flights for as long as there is another.
func (h *concurrentHandler) work(f flight) {
	for more := true; more; {
		result, pause := h.attempt(&f)
		p := f.part

		h.mu.Lock()
		switch {
		case f.replay != nil:
			p.replayBytes -= source.RecordBytes(f.replay.Record)
			p.claim.settleReplay(f.replay, result)
			p.scheduler.Done(f.lane)
		case result == acked:
			p.scheduler.Done(f.lane)
		default: // if it is abandoned the claim is draining, and starts nothing more
			f.keep()
			p.scheduler.Retry(f.lane, f.job, time.Now().Add(pause))
		}
		h.slots.Free(&p.Holder)
		p.Wants = true
		if f, more = h.next(); more {
			h.startAll()
		}
		h.mu.Unlock()
		p.running.Done()
	}
}

// attempt delivers a job once, and returns how long it must rest if it is not acked.
func (h *concurrentHandler) attempt(f *flight) (outcome, time.Duration) {
	d, c := h.delivery, f.part.claim
	if f.replay != nil {
		return d.deliverReplay(c, f.replay, h.courier.deliver), 0
	}
	a, rest := d.prepare(c, f.Record, f.Version, &f.pauses)
	if rest > 0 {
		return nacked, rest
	}
	if !a.skipped() {
		if result := h.courier.deliver(c, a); result != acked {
			c.end(a, result)
			return result, d.nackSleep
		}
	}
	c.Done(f.Taken)
	c.end(a, acked)
	c.Sync()
	return acked, 0
}

// shed gives back the newest records that wait behind their keys, so that a stuck
// key cannot keep the bytes that newer claims are due.
func (p *part) shed() {
	newestFirst := func(a, b job) int { return cmp.Compare(b.Record.Offset, a.Record.Offset) }
	for _, j := range slices.SortedFunc(p.scheduler.Waiting(), newestFirst) {
		if !p.claim.GiveBack(j.Taken) {
			return
		}
		p.scheduler.DropLast(j.Record.Key)
	}
}
