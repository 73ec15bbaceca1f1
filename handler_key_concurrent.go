package millrace

import (
	"sync"

	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/keyed"
	"github.com/millrace/millrace/internal/lanes"
)

// concurrentHandler has up to MaxInFlight messages in flight, or that many calls of a batch handler. Under
// KeyConcurrent no key is in two of them, and under Unordered any key may be.
//
// Each of them has a slot and a goroutine, which goes on with the next after the answer.
type concurrentHandler struct {
	config keyed.Config

	mu    sync.Mutex // guards the slots and every slotHolder
	slots *lanes.Slots[*slotHolder]
}

// slotHolder is a claim as one of those that share the slots.
type slotHolder struct {
	lanes.Holder[*slotHolder]
	*keyed.Partition
	claim   *deliver.Claim
	running sync.WaitGroup
}

// worker is the goroutine of a slot that is taken.
type worker struct {
	keyed.Run
	holder *slotHolder
}

func newConcurrentHandler(config SubscriberConfig, output *deliver.Output, whole bool) *concurrentHandler {
	h := &concurrentHandler{slots: lanes.NewSlots[*slotHolder](0)}
	h.config.KeyOrder = config.ConsumerModel == KeyConcurrent
	if whole {
		order := deliver.NoOrder
		if h.config.KeyOrder {
			order = deliver.KeyOrder
		}
		h.config.Batches, h.config.Limits = batch.NewKeySender(output, order), config.batchLimits(true)
	}
	return h
}

// handle fills the free slots each time that the claim is woken. Between those times, the goroutines in work keep them filled.
func (h *concurrentHandler) handle(c *deliver.Claim) {
	if h.config.Batches != nil {
		h.config.Batches.AwaitOverdue(c)
	}
	p := &slotHolder{Partition: keyed.NewPartition(c, &h.config), claim: c}
	p.Value = p
	defer p.Close()

	h.mu.Lock()
	h.slots.Join(&p.Holder)
	for !c.IsDraining() {
		p.GiveBackWaiting()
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

// fillSlots starts a goroutine for each run that can have a slot. The caller holds the mutex.
func (h *concurrentHandler) fillSlots() {
	for w := (worker{}); h.next(&w); {
		go h.work(w)
	}
}

// next gives w a free slot, and a run of the partition that is due. It returns
// false if no slot is free, or nothing can start. The caller holds the mutex.
func (h *concurrentHandler) next(w *worker) bool {
	for due := h.slots.Due(); due != nil; due = h.slots.Due() {
		p := due.Value
		if p.Start(&w.Run) {
			h.slots.Take(due)
			p.running.Add(1)
			w.holder = p
			return true
		}
		p.Wants = false
	}
	return false
}

// work does a run, and then others for as long as one can start.
func (h *concurrentHandler) work(w worker) {
	more := true
	defer func() {
		if more && h.advance(&w) { // The handler has ended this goroutine.
			go h.work(w)
		}
	}()
	for more {
		w.Do()
		more = h.advance(&w)
	}
}

// advance finishes w's run, and reports whether w has another.
func (h *concurrentHandler) advance(w *worker) bool {
	p := w.holder
	h.mu.Lock()
	w.Finish()
	h.slots.Free(&p.Holder)
	h.slots.Resize(p.claim.Slots())
	p.Wants = true
	more := h.next(w)
	if more {
		h.fillSlots()
	}
	h.mu.Unlock()
	p.running.Done()
	return more
}
