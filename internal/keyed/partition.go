// Package keyed runs one claim's records for KeyConcurrent and Unordered: singly, or in batches by key.
//
// The model has a [Partition] for each claim. For each free slot it asks one for a [Run], does the Run in a
// goroutine, and finishes it.
package keyed

import (
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/batch"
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

// Config is what the partitions of one subscription share.
type Config struct {
	// KeyOrder keeps each key's order. Without it, keys are ignored.
	KeyOrder bool
	// Batches is nil unless a batch handler gets the messages. Limits then shape its batches.
	Batches *batch.KeySender
	Limits  batch.Limits

	// SendQueue is the way out for single messages.
	SendQueue deliver.SendQueue
}

// Partition is what has been taken from one claim and is not yet finished. A record is
// taken only for a free slot, so only the records that must wait are queued here. It is safe for concurrent use.
type Partition struct {
	config *Config
	claim  *deliver.Claim

	mu          sync.Mutex
	scheduler   *lanes.Scheduler[task]
	takeLive    func() bool // is take, in the form that the scheduler needs
	taken       uint64      // counts the tasks so far
	replays     int         // how many replays wait in the scheduler
	replayBytes int         // the size of the replays that wait or run
	calls       calls

	alarm   *time.Timer // wakes the claim when time alone lets something start
	alarmAt time.Time
}

// task is a live record or a replay that is to be delivered.
type task struct {
	claim.Taken
	replay *replay.Replay // nil for a live record
	number uint64         // orders the partition's tasks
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

// bytes returns the size of the task's record.
func (t *task) bytes() int {
	if t.replay != nil {
		return claim.RecordBytes(t.replay.Record)
	}
	return claim.RecordBytes(t.Record)
}

// NewPartition returns the Partition of a claim. Close must follow.
func NewPartition(c *deliver.Claim, config *Config) *Partition {
	p := &Partition{config: config, claim: c, scheduler: lanes.NewScheduler[task](config.KeyOrder), alarm: time.AfterFunc(time.Hour, c.Wake)}
	p.takeLive = func() bool { return p.take() != nil }
	p.calls.quietSince = time.Now()
	return p
}

// Close gives up the place at the gate, and the timer. The claim must be draining, so that nothing more starts.
func (p *Partition) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.claim.Withdraw()
	p.alarm.Stop()
}

// take moves a live record from the claim to the scheduler, and returns it. It returns nil if there is none.
func (p *Partition) take() *sarama.ConsumerMessage {
	taken, ok := p.claim.Unordered().Take(p.config.KeyOrder)
	if !ok {
		return nil
	}
	p.taken++
	waiting, blocked := p.scheduler.Add(taken.Record.Key, task{Taken: taken, number: p.taken})
	if blocked || waiting != nil && p.config.Batches == nil {
		waiting.keep()
	}
	return taken.Record
}

// takeReplays puts the replays that are due at the front of their keys' lanes, while there is room. It returns what else may start.
func (p *Partition) takeReplays() deliver.Start {
	for {
		start, r := p.claim.Next(p.hasRoomForReplay())
		if start == deliver.StartLive && !p.hasRoomForReplay() { // A live record could overtake a replay of its key.
			return deliver.StartTaken
		}
		if start != deliver.StartReplay {
			return start
		}
		p.taken++
		p.replays++
		p.replayBytes += claim.RecordBytes(r.Record)
		p.scheduler.AddUrgent(r.Record.Key, task{replay: r, number: p.taken})
	}
}

func (p *Partition) hasRoomForReplay() bool {
	return p.replays < mostReplays && p.replayBytes < mostReplayBytes
}

// pick starts the task that goes next, or returns a nil lane.
func (p *Partition) pick(start deliver.Start) (*lanes.Lane[task], task) {
	var now time.Time // Only a task that rests needs the clock.
	if !p.scheduler.NextRetry().IsZero() {
		now = time.Now()
	}
	more := func() bool { return false }
	if p.claim.Probing() {
		return p.scheduler.Probe(now, p.lookAhead(start), probeLanes)
	}
	if start == deliver.StartLive {
		more = p.takeLive
	}
	return p.scheduler.Next(now, more)
}

// lookAhead returns a function that takes live records until one probe has had its share.
func (p *Partition) lookAhead(start deliver.Start) func() bool {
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

// wakeAt has the claim woken at that time or when the first rest ends, whichever comes first. Zero stands for never.
func (p *Partition) wakeAt(at time.Time) {
	if rested := p.scheduler.NextRetry(); at.IsZero() || !rested.IsZero() && rested.Before(at) {
		at = rested
	}
	p.setAlarm(at)
}

func (p *Partition) setAlarm(at time.Time) {
	if !at.IsZero() && !at.Equal(p.alarmAt) {
		p.alarmAt = at
		p.alarm.Reset(time.Until(at))
	}
}

// end is how a task has fared.
type end struct {
	result deliver.Outcome
	rest   time.Duration // how long the task must rest if it is not acked
	ran    bool          // a handler has had its message, and failed it
}

// over reports whether a task with this end leaves its lane. A replay that fails goes back to its queue instead.
func (t *task) over(e end) bool {
	return e.result == deliver.Acked || t.replay != nil && e.result != deliver.Withheld
}

// settleReplay passes on the end of a task that is over, if the task is a replay.
func (p *Partition) settleReplay(t *task, e end) {
	if t.replay != nil {
		p.replayBytes -= t.bytes()
		p.claim.SettleReplay(t.replay, e.result)
	}
}

// release lets a lane go on after the end of its oldest running task.
func (p *Partition) release(lane *lanes.Lane[task], t *task, e end) {
	switch {
	case t.over(e):
		p.settleReplay(t, e)
		p.scheduler.Done(lane)
	case t.replay != nil: // It keeps its place before the later replays of its key.
		p.replays++
		p.scheduler.PutBack(lane, *t)
	case e.result == deliver.Withheld && !e.ran:
		p.scheduler.PutBack(lane, *t)
	default: // An abandoned task is not really retried, since its claim is draining.
		t.keep()
		p.scheduler.Retry(lane, *t, time.Now().Add(e.rest))
		if e.result == deliver.Withheld { // It was given back so that another can run.
			p.scheduler.Yield()
		}
	}
}
