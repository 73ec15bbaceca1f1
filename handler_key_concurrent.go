package millrace

import (
	"runtime"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/keyed"
	"github.com/millrace/millrace/internal/lanes"
)

const (
	// fillStep is how many goroutines start before others get to run.
	fillStep = 8
	// The cores count as busy when a goroutine waits longer than busyWait for one, and a run finishes every quickRun.
	busyWait, quickRun = 50 * time.Microsecond, 20 * time.Microsecond
)

// concurrentHandler has up to MaxInFlight messages in flight, or that many calls of a batch handler. Under
// KeyConcurrent no key is in two of them, and under Unordered any key may be.
//
// Each of them has a slot and a goroutine, which goes on with the next after the answer.
type concurrentHandler struct {
	config keyed.Config

	// mu guards the slots. It is held only briefly, and never across an allocation: thousands of goroutines would queue behind a holder
	// that must help the garbage collector, and that queue would not clear.
	mu         sync.Mutex
	slots      *lanes.Slots[*slotHolder]
	fillsLater bool // fillLater has yet to look for free slots
	finished   int  // counts the runs
}

// slotHolder is a claim as one of those that share the slots.
type slotHolder struct {
	lanes.Holder[*slotHolder]
	*keyed.Partition
	claim   *deliver.Claim
	running sync.WaitGroup // one for each slot that it holds
	wakes   uint64         // counts the calls of wake; guarded by concurrentHandler.mu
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

	h.mu.Lock()
	h.slots.Join(&p.Holder)
	h.mu.Unlock()
	for !c.IsDraining() {
		p.GiveBackWaiting()
		h.mu.Lock()
		h.wake(p)
		h.mu.Unlock()
		h.fillSlots(fillStep)
		c.Wait(nil)
	}
	h.mu.Lock()
	h.slots.Leave(&p.Holder)
	h.mu.Unlock()
	p.Close()
	p.running.Wait()
}

func (h *concurrentHandler) idle(c *deliver.Claim) { c.CallOnIdle() }

// wake notes that the partition may have something new to start. The caller holds the mutex.
func (h *concurrentHandler) wake(p *slotHolder) {
	p.Wants = true
	p.wakes++
	h.slots.Resize(p.claim.Slots())
}

// fillSlots starts a goroutine for each run that can have a slot. It leaves to fillLater those beyond most, and all while the receiver is behind.
func (h *concurrentHandler) fillSlots(most int) {
	for n := 0; ; n++ {
		h.mu.Lock()
		if (n == most || h.config.SendQueue.Crowded()) && !h.fillsLater {
			h.fillsLater = true
			go h.fillLater(h.finished)
		}
		if h.fillsLater {
			h.mu.Unlock()
			return
		}
		var w worker
		started, more := h.nextAndUnlock(&w)
		if started {
			go h.work(w)
		}
		if !more {
			return
		}
	}
}

// fillLater goes on filling after the goroutines that are ready to run, once the receiver has caught up. If the former takes a while,
// and runs finish quickly meanwhile, the cores are busy with this subscription. More goroutines would then finish nothing sooner,
// and each takes memory and time, so they come one by one.
func (h *concurrentHandler) fillLater(finishedBefore int) {
	began := time.Now()
	runtime.Gosched()
	waited := time.Since(began)
	h.config.SendQueue.AwaitRoom()
	h.mu.Lock()
	h.fillsLater = false
	finished := h.finished - finishedBefore
	h.mu.Unlock()
	if waited > busyWait && time.Duration(finished)*quickRun > waited {
		h.fillSlots(1)
		return
	}
	h.fillSlots(fillStep + int(waited/quickRun))
}

// nextAndUnlock gives w a free slot, and a run of the partition that is due, unless no slot is free or nothing can start.
// more says that another slot is free. The caller holds the mutex, which is not held while a partition chooses its run.
func (h *concurrentHandler) nextAndUnlock(w *worker) (started, more bool) {
	for due := h.slots.Due(); due != nil; due = h.slots.Due() {
		p := due.Value
		h.slots.Take(due)
		p.running.Add(1)
		wakes := p.wakes
		more = h.slots.AnyFree()
		h.mu.Unlock()
		if p.Start(&w.Run) {
			w.holder = p
			return true, more
		}
		h.mu.Lock()
		h.slots.Free(due)
		p.running.Done()
		if p.wakes == wakes { // Otherwise Start may have looked too early.
			p.Wants = false
		}
	}
	h.mu.Unlock()
	return false, false
}

// work does a run, and then others for as long as one can start.
func (h *concurrentHandler) work(w worker) {
	busy := true
	defer func() {
		if busy && h.advance(&w) { // The handler has ended this goroutine.
			go h.work(w)
		}
	}()
	for busy {
		w.Do()
		busy = h.advance(&w)
	}
}

// advance finishes w's run, and reports whether w has another.
func (h *concurrentHandler) advance(w *worker) bool {
	p := w.holder
	w.Finish()
	h.mu.Lock()
	h.finished++
	h.slots.Free(&p.Holder)
	h.wake(p)
	if h.config.SendQueue.Crowded() { // The receiver sets the pace, so this goroutine would only add a stack for the collector to scan.
		h.mu.Unlock()
		p.running.Done()
		h.fillSlots(0)
		return false
	}
	started, more := h.nextAndUnlock(w)
	p.running.Done()
	if more {
		h.fillSlots(fillStep)
	}
	return started
}
