package millrace

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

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

// An open breaker's probe looks this far ahead, so that a run of bad messages cannot hide the healthy ones behind it.
const (
	probeRecords = 256     // more for each probe
	probeBytes   = 1 << 20 // more for each probe
	probeLanes   = 4096    // in all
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
	keyOrder    bool
	takeLive    func() bool // is take, in the form that the scheduler needs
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
	pass      deliver.Pass
	ran       bool // a receiver has had its message, and nacked it
}

func newConcurrentHandler(keyOrder bool) *concurrentHandler {
	return &concurrentHandler{keyOrder: keyOrder, slots: lanes.NewSlots[*partitionTasks](0)}
}

func newPartitionTasks(c *deliver.Claim, keyOrder bool) *partitionTasks {
	p := &partitionTasks{claim: c, keyOrder: keyOrder, scheduler: lanes.NewScheduler[task](keyOrder), alarm: time.AfterFunc(time.Hour, c.Wake)}
	p.Value = p
	p.takeLive = func() bool { return p.take() != nil }
	return p
}

// take moves a live record from the claim to the scheduler, and returns it. It returns nil if there is none.
func (p *partitionTasks) take() *sarama.ConsumerMessage {
	taken, ok := p.claim.Unordered().Take(p.keyOrder)
	if !ok {
		return nil
	}
	waiting := p.scheduler.Add(taken.Record.Key, task{Taken: taken})
	if waiting != nil {
		waiting.keep()
	}
	return taken.Record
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
		h.slots.Resize(c.Slots())
		h.fillSlots()
		h.mu.Unlock()
		c.Wait(nil)
		h.mu.Lock()
	}
	h.slots.Leave(&p.Holder)
	c.Withdraw()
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
		t := p.next()
		if t.lane != nil {
			h.slots.Take(due)
			p.running.Add(1)
			return t, true
		}
		p.Wants = false
	}
	return runningTask{}, false
}

// next starts one of the partition's tasks. It returns a nil lane if none can
// start until the claim is woken, or one of the partition's messages is answered.
func (p *partitionTasks) next() runningTask {
	start := p.takeReplays()
	if start == deliver.StartNothing {
		return runningTask{}
	}
	pass, admitted := p.claim.Admit()
	if !admitted {
		return runningTask{}
	}
	t := runningTask{partition: p, pass: pass}
	switch {
	case p.claim.Probing():
		t.lane, t.task = p.scheduler.Probe(time.Now(), p.lookAhead(start), probeLanes)
	case start == deliver.StartLive && p.hasRoomForReplay(): // without room, a live record could overtake a replay of its key
		t.lane, t.task = p.scheduler.Next(time.Now(), p.takeLive)
	default:
		t.lane, t.task = p.scheduler.Next(time.Now(), func() bool { return false })
	}
	if t.replay != nil {
		p.replays--
	}
	if t.lane != nil {
		return t
	}

	p.claim.Refund(pass)
	if at := p.scheduler.NextRetry(); !at.IsZero() && !at.Equal(p.alarmAt) {
		p.alarmAt = at
		p.alarm.Reset(time.Until(at))
	}
	return runningTask{}
}

// lookAhead returns a function that takes live records until one probe has had its share.
func (p *partitionTasks) lookAhead(start deliver.Start) func() bool {
	records, bytes := 0, 0
	return func() bool {
		if start != deliver.StartLive || records == probeRecords || bytes >= probeBytes {
			return false
		}
		record := p.take()
		if record != nil {
			records, bytes = records+1, bytes+claim.RecordBytes(record)
		}
		return record != nil
	}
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
		case t.replay != nil && result == deliver.Withheld: // It keeps its place before the later replays of its key.
			p.replays++
			p.scheduler.PutBack(t.lane, t.task)
		case t.replay != nil:
			p.replayBytes -= claim.RecordBytes(t.replay.Record)
			p.claim.SettleReplay(t.replay, result)
			p.scheduler.Done(t.lane)
		case result == deliver.Acked:
			p.scheduler.Done(t.lane)
		case result == deliver.Withheld && !t.ran:
			p.scheduler.PutBack(t.lane, t.task)
		default: // an abandoned task is not really retried, since its claim is draining
			t.keep()
			p.scheduler.Retry(t.lane, t.task, time.Now().Add(rest))
			if result == deliver.Withheld { // It was given back so that another can run.
				p.scheduler.Yield()
			}
		}
		h.slots.Free(&p.Holder)
		h.slots.Resize(p.claim.Slots())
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
		return c.RunReplay(t.replay, t.pass, send), 0
	}
	a, rest := c.Prepare(t.Record, t.Version, t.pass, &t.rests)
	if rest > 0 {
		return deliver.Nacked, rest
	}
	if !a.Skipped() {
		result := send(a)
		if result != deliver.Acked {
			t.ran = result == deliver.Nacked
			return c.End(a, result)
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
