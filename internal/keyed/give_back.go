package keyed

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/lanes"
)

// GiveBackWaiting returns to the claim the newest records that wait, if its share has
// shrunk. A stuck key or a pause could otherwise keep the bytes that newer claims are due.
func (p *Partition) GiveBackWaiting() {
	if !p.claim.Unordered().Overdrawn() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.giveBack()
}

// waitingTask is a live record that is neither running nor resting.
type waitingTask struct {
	task
	leads *lanes.Lane[task] // nil if it is behind another of its key
}

func (p *Partition) giveBack() {
	var waiting []waitingTask
	for t := range p.scheduler.Waiting() {
		waiting = append(waiting, waitingTask{task: t})
	}
	if p.config.Batches != nil { // Only a batch is taken before it has a place in flight.
		for lane, t := range p.scheduler.Heads() {
			waiting = append(waiting, waitingTask{t, lane})
		}
	}
	slices.SortFunc(waiting, func(a, b waitingTask) int { return cmp.Compare(b.number, a.number) })
	for _, t := range waiting {
		switch {
		case !p.claim.Unordered().GiveBack(t.Taken):
			return
		case t.leads != nil:
			p.scheduler.Drop(t.leads)
		default:
			p.scheduler.DropLast(t.Record.Key)
		}
	}
}
