package millrace

import (
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

// courier delivers for many goroutines at once. While the receiver is busy, one goroutine sends
// for them all, so that each sleeps once per message and not twice.
type courier struct {
	delivery *delivery

	mu      sync.Mutex
	queue   []*parcel
	sending bool
}

// parcel is a message in a courier's queue.
type parcel struct {
	claim *claim

	mu   sync.Mutex       // held during the send
	msg  *message.Message // nil once it is withdrawn
	sent bool
}

// deliver is delivery.deliver.
func (k *courier) deliver(c *claim, a attempt) outcome {
	return k.delivery.deliverBy(c, a, k.send)
}

// send returns once the message is answered, or the claim is draining. It reports whether the message was sent.
func (k *courier) send(c *claim, msg *message.Message) bool {
	if k.delivery.offer(msg) {
		c.tally.inFlight.Add(1)
		return true
	}
	p := &parcel{claim: c, msg: msg}
	k.mu.Lock()
	if k.queue = append(k.queue, p); !k.sending {
		k.sending = true
		go k.sendAll()
	}
	k.mu.Unlock()

	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-c.Draining():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.msg = nil
	return p.sent
}

// sendAll ends when the queue is empty. It sends only for a goroutine that still waits in send.
func (k *courier) sendAll() {
	var round []*parcel
	for {
		k.mu.Lock()
		round, k.queue = k.queue, round[:0]
		k.sending = len(round) > 0
		k.mu.Unlock()
		if len(round) == 0 {
			return
		}
		for i, p := range round {
			p.mu.Lock()
			p.sent = p.msg != nil && p.claim.Live() && k.delivery.sendFor(p.claim, p.msg)
			p.mu.Unlock()
			round[i] = nil
		}
	}
}
