package keyed

import (
	"time"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/lanes"
)

// exitRest is how long a message rests whose handler has ended its goroutine.
const exitRest = 100 * time.Millisecond

// Run is what one slot does: it delivers a single message, or one call of a batch handler.
type Run struct {
	partition *Partition
	call      *call // nil for a single message, which has the other fields

	lane *lanes.Lane[task]
	task task
	pass deliver.Pass
	end  end
}

// Start makes r the partition's next Run. Do and Finish must follow. It returns
// false if nothing can start until the claim is woken, or one of the partition's Runs is finished.
func (p *Partition) Start(r *Run) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	start := p.takeReplays()
	if start == deliver.StartNothing {
		return false
	}
	if p.config.Batches != nil {
		*r = Run{partition: p, call: p.startCall(start)}
		return r.call != nil
	}
	pass, admitted := p.claim.Admit()
	if !admitted {
		return false
	}
	// The end is that of a Do which does not return.
	r.partition, r.pass, r.end = p, pass, end{result: deliver.Nacked, rest: exitRest}
	r.lane, r.task = p.pick(start)
	if r.lane == nil {
		p.claim.Refund(pass)
		p.wakeAt(time.Time{})
		return false
	}
	if r.task.replay != nil {
		p.replays--
	}
	return true
}

// Do delivers the Run, and waits for the answer. A handler that is called directly may end the goroutine.
func (r *Run) Do() {
	if r.call != nil {
		r.call.do(r.partition)
		return
	}
	c, t := r.partition.claim, &r.task
	if t.replay != nil {
		r.end = end{result: c.RunReplay(t.replay, r.pass, r.send)}
		return
	}
	a, rest := c.Prepare(t.Record, t.Version, r.pass, &t.rests)
	if rest > 0 {
		r.end = end{result: deliver.Nacked, rest: rest}
		return
	}
	if !a.Skipped() {
		if answer := r.send(a); answer != deliver.Acked {
			r.end.ran = answer == deliver.Nacked
			r.end.result, r.end.rest = c.End(a, answer)
			return
		}
	}
	c.FinishTaken(a, t.Taken)
	c.End(a, deliver.Acked)
	c.Sync()
	r.end = end{result: deliver.Acked}
	r.partition.config.SendQueue.Yield()
}

func (r *Run) send(a deliver.Attempt) deliver.Outcome {
	return r.partition.config.SendQueue.Deliver(r.partition.claim, a)
}

// Finish frees the Run's keys. What was not acked waits to come again.
func (r *Run) Finish() {
	r.partition.mu.Lock()
	defer r.partition.mu.Unlock()
	if r.call != nil {
		r.call.finish(r.partition)
		return
	}
	r.partition.release(r.lane, &r.task, r.end)
}
