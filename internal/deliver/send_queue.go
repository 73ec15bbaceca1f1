package deliver

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
)

// crowd is how many queued messages keep the receiver busy for longer than it takes to make more.
const crowd = 1024

// SendQueue delivers for many goroutines at once. While the receiver is busy, one goroutine sends for them
// all. Each of the others then sleeps once per message, for the answer, and not also for the send.
// The zero value is ready for use.
type SendQueue struct {
	mu      sync.Mutex
	queue   []*queuedSend // at most one for each goroutine in Deliver, besides those that are withdrawn
	sending atomic.Bool   // sendAll is running; changed only under the mutex
	waiting atomic.Int64  // counts the queue, and the round that sendAll has taken from it
	thinned chan struct{} // is closed after the next round; nil unless AwaitRoom waits for that
}

// queuedSend is a message that waits in a SendQueue.
type queuedSend struct {
	claim *Claim
	stop  <-chan struct{}

	mu   sync.Mutex       // held during the send
	msg  *message.Message // nil once it is withdrawn
	sent bool
}

// Deliver sends an attempt's message and waits for the answer, with the same contract as Claim.Deliver.
func (q *SendQueue) Deliver(c *Claim, a Attempt) Outcome {
	if c.callsDirectly() {
		return c.call(a)
	}
	if !c.maySend(a) || !q.send(c, a.Message, a.stop) {
		return c.Unsent(a)
	}
	return c.await(a)
}

// Yield lets other goroutines run if messages are queued. A sender calls it before it makes its next message.
//
// Go runs the goroutine that an ack wakes at once, ahead of those that pass messages on in a Router. So when many
// handlers return together, all their next messages would be made and queued before the first is received.
func (q *SendQueue) Yield() {
	if q.sending.Load() {
		runtime.Gosched()
	}
}

// Crowded reports whether so many messages wait for the receiver that one more sender would only wait too.
func (q *SendQueue) Crowded() bool { return q.waiting.Load() > crowd }

// AwaitRoom returns once the queue is not Crowded. That needs no receiver if the messages are withdrawn.
func (q *SendQueue) AwaitRoom() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.Crowded() {
		if q.thinned == nil {
			q.thinned = make(chan struct{})
		}
		thinned := q.thinned
		q.mu.Unlock()
		<-thinned
		q.mu.Lock()
	}
}

// send reports whether the message was sent, and so counts as in flight. If the message
// has to queue, send returns only once it is answered or stop is closed.
func (q *SendQueue) send(c *Claim, msg *message.Message, stop <-chan struct{}) bool {
	if c.subscription.output.Offer(msg) {
		c.inFlight.Add(1)
		return true
	}
	queued := &queuedSend{claim: c, stop: stop, msg: msg}
	q.mu.Lock()
	q.queue = append(q.queue, queued)
	q.waiting.Add(1)
	if !q.sending.Load() {
		q.sending.Store(true)
		go q.sendAll()
	}
	q.mu.Unlock()

	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-stop:
	}
	queued.mu.Lock()
	defer queued.mu.Unlock()
	queued.msg = nil
	return queued.sent
}

// sendAll runs until the queue is empty. It sends only for a goroutine that still waits in send,
// so no send outlasts its claim.
func (q *SendQueue) sendAll() {
	var round []*queuedSend
	for {
		q.mu.Lock()
		q.waiting.Add(-int64(len(round)))
		if q.thinned != nil {
			close(q.thinned)
			q.thinned = nil
		}
		round, q.queue = q.queue, round[:0]
		q.sending.Store(len(round) > 0)
		q.mu.Unlock()
		if len(round) == 0 {
			return
		}
		for i, queued := range round {
			queued.mu.Lock()
			queued.sent = queued.msg != nil && !isClosed(queued.stop) && queued.claim.Live() && queued.claim.send(queued.msg, queued.stop)
			queued.mu.Unlock()
			round[i] = nil
		}
	}
}
