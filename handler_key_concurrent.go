package millrace

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/lanes"
	"github.com/millrace/millrace/internal/replay"
)

// At either of these limits a partition takes no more replays, and so no live records either.
const (
	mostReplays     = 256     // that wait
	mostReplayBytes = 4 << 20 // of the replays that wait or run
)

// concurrentHandler has up to MaxInFlight messages in flight: one per key under KeyConcurrent, or any under Unordered.
//
// Each message in flight has a slot and a goroutine, which goes on with the next message after the answer.
// A record is taken from its claim only for a free slot, so only the records that must wait are queued here.
type concurrentHandler struct {
	sendQueue deliver.SendQueue
	keyOrder  bool

	mu    sync.Mutex // guards the slots and every partitionTasks
	slots *lanes.Slots[*partitionTasks]
}

// partitionTasks is what a concurrentHandler has taken from one claim and not yet finished.
type partitionTasks struct {
	lanes.Holder[*partitionTasks]
	claim       *deliver.Claim
	scheduler   *lanes.Scheduler[task]
	takeLive    func() bool // moves a live record from the claim to the scheduler, if there is one
	replays     int         // how many replays wait in the scheduler
	replayBytes int         // the size of the replays that wait or run
	running     sync.WaitGroup

	alarm   *time.Timer // wakes the claim when a task's rest ends
	alarmAt time.Time
}

// task is a live record or a replay that is to be delivered.
type task struct {
	claim.Taken
	replay *replay.Replay // nil for a live record
	kept   bool
	rests  deliver.Rests
}

// keep gives the record of a task that must wait memory of its own, so that it does not pin its finished neighbours.
func (t *task) keep() {
	if !t.kept {
		t.kept = true
		t.Keep()
	}
}

// runningTask is a task that has a slot.
type runningTask struct {
	task
	partition *partitionTasks
	lane      *lanes.Lane[task]
}

func newConcurrentHandler(maxInFlight int, keyOrder bool) *concurrentHandler {
	return &concurrentHandler{keyOrder: keyOrder, slots: lanes.NewSlots[*partitionTasks](maxInFlight)}
}

func newPartitionTasks(c *deliver.Claim, keyOrder bool) *partitionTasks {
	p := &partitionTasks{claim: c, scheduler: lanes.NewScheduler[task](keyOrder), alarm: time.AfterFunc(time.Hour, c.Wake)}
	p.Value = p
	p.takeLive = func() bool {
		taken, ok := c.Unordered().Take(keyOrder)
		if !ok {
			return false
		}
		waiting := p.scheduler.Add(taken.Record.Key, task{Taken: taken})
		if waiting != nil {
			waiting.keep()
		}
		return true
	}
	return p
}

// handle fills the free slots each time that the claim is woken. Between those times, the goroutines in work keep them filled.
func (h *concurrentHandler) handle(c *deliver.Claim) {
	p := newPartitionTasks(c, h.keyOrder)
	defer p.alarm.Stop()

	h.mu.Lock()
	h.slots.Join(&p.Holder)
	for !c.IsDraining() {
		if c.Unordered().Overdrawn() {
			p.giveBackWaiting()
		}
		p.Wants = true
		h.fillSlots()
		h.mu.Unlock()
		c.Wait(nil)
		h.mu.Lock()
	}
	h.slots.Leave(&p.Holder)
	h.mu.Unlock()
	p.running.Wait()
}

func (h *concurrentHandler) idle(c *deliver.Claim) { c.CallOnIdle() }

// fillSlots starts a goroutine for each task that can have a slot. The caller holds the mutex.
func (h *concurrentHandler) fillSlots() {
	for t, ok := h.next(); ok; t, ok = h.next() {
		go h.work(t)
	}
}

// next gives a free slot to a task of the partition that is due. It returns false if
// no slot is free, or no task can start. The caller holds the mutex.
func (h *concurrentHandler) next() (runningTask, bool) {
	for due := h.slots.Due(); due != nil; due = h.slots.Due() {
		p := due.Value
		lane, t := p.next()
		if lane != nil {
			h.slots.Take(due)
			p.running.Add(1)
			return runningTask{t, p, lane}, true
		}
		p.Wants = false
	}
	return runningTask{}, false
}

// next starts one of the partition's tasks. It returns a nil lane if none can
// start until the claim is woken, or one of the partition's messages is answered.
func (p *partitionTasks) next() (*lanes.Lane[task], task) {
	start := p.takeReplays()
	if start == deliver.StartNothing {
		return nil, task{}
	}
	takeMore := func() bool { return false }
	if start == deliver.StartLive && p.hasRoomForReplay() { // without room, a live record could overtake a replay of its key
		takeMore = p.takeLive
	}
	lane, t := p.scheduler.Next(time.Now(), takeMore)
	if t.replay != nil {
		p.replays--
	}
	if at := p.scheduler.NextRetry(); lane == nil && !at.IsZero() && !at.Equal(p.alarmAt) {
		p.alarmAt = at
		p.alarm.Reset(time.Until(at))
	}
	return lane, t
}

// takeReplays puts the replays that are due at the front of their keys' lanes, while there is room. It returns what else may start.
func (p *partitionTasks) takeReplays() deliver.Start {
	for {
		start, r := p.claim.Next(p.hasRoomForReplay())
		if start != deliver.StartReplay {
			return start
		}
		p.replays++
		p.replayBytes += claim.RecordBytes(r.Record)
		p.scheduler.AddUrgent(r.Record.Key, task{replay: r})
	}
}

func (p *partitionTasks) hasRoomForReplay() bool {
	return p.replays < mostReplays && p.replayBytes < mostReplayBytes
}

// work runs a task, and then others for as long as one can start.
func (h *concurrentHandler) work(t runningTask) {
	for more := true; more; {
		result, rest := h.attempt(&t)
		p := t.partition

		h.mu.Lock()
		switch {
		case t.replay != nil:
			p.replayBytes -= claim.RecordBytes(t.replay.Record)
			p.claim.SettleReplay(t.replay, result)
			p.scheduler.Done(t.lane)
		case result == deliver.Acked:
			p.scheduler.Done(t.lane)
		default: // an abandoned task is not really retried, since its claim is draining
			t.keep()
			p.scheduler.Retry(t.lane, t.task, time.Now().Add(rest))
		}
		h.slots.Free(&p.Holder)
		p.Wants = true
		t, more = h.next()
		if more {
			h.fillSlots()
		}
		h.mu.Unlock()
		p.running.Done()
	}
}

// attempt delivers a task once. It also returns how long the task must rest if it is not acked.
func (h *concurrentHandler) attempt(t *runningTask) (deliver.Outcome, time.Duration) {
	c := t.partition.claim
	send := func(a deliver.Attempt) deliver.Outcome { return h.sendQueue.Deliver(c, a) }
	if t.replay != nil {
		return c.RunReplay(t.replay, send), 0
	}
	a, rest := c.Prepare(t.Record, t.Version, &t.rests)
	if rest > 0 {
		return deliver.Nacked, rest
	}
	if !a.Skipped() {
		result := send(a)
		if result != deliver.Acked {
			c.End(a, result)
			return result, c.NackRest()
		}
	}
	c.Unordered().Done(t.Taken)
	c.End(a, deliver.Acked)
	c.Sync()
	return deliver.Acked, 0
}

// giveBackWaiting returns to the claim the newest records that wait behind their keys,
// so that a stuck key cannot keep the bytes that newer claims are due.
func (p *partitionTasks) giveBackWaiting() {
	newestFirst := func(a, b task) int { return cmp.Compare(b.Record.Offset, a.Record.Offset) }
	for _, t := range slices.SortedFunc(p.scheduler.Waiting(), newestFirst) {
		if !p.claim.Unordered().GiveBack(t.Taken) {
			return
		}
		p.scheduler.DropLast(t.Record.Key)
	}
}
