package deliver

import (
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// unreadAfter is how long a channel's first message may wait before the channel counts as unread.
const unreadAfter = time.Second

// Output is the one way out for a subscription's messages, under every model: the channel that Subscribe returns.
type Output struct {
	messages chan *message.Message // unbuffered, so that a message is in flight only once it is received

	received    atomic.Bool               // a message has been received
	firstMissed atomic.Pointer[time.Time] // when a message first found no receiver waiting
}

// NewOutput returns an open Output.
func NewOutput() *Output { return &Output{messages: make(chan *message.Message)} }

// Messages returns the channel that the messages come out of.
func (o *Output) Messages() <-chan *message.Message { return o.messages }

// Close closes the channel. Every send must have returned.
func (o *Output) Close() { close(o.messages) }

// Send waits for a receiver to take the message. It returns false if stop is closed first.
func (o *Output) Send(msg *message.Message, stop <-chan struct{}) bool {
	if o.Offer(msg) {
		return true
	}
	select { // SendUnlessAnswered would do, but each case of a select costs time.
	case o.messages <- msg:
		o.noteReceived()
		return true
	case <-stop:
		return false
	}
}

// Offer sends the message only if a receiver is waiting. It costs less than a send that can wait.
func (o *Output) Offer(msg *message.Message) bool {
	select {
	case o.messages <- msg:
		o.noteReceived()
		return true
	default:
		if o.firstMissed.Load() == nil {
			o.firstMissed.Store(new(time.Now()))
		}
		return false
	}
}

// SendUnlessAnswered waits for a receiver to take a message that Offer could not send. It returns
// false if stop is closed first, or if an earlier message is acked or nacked first. earlier may be nil.
func (o *Output) SendUnlessAnswered(msg, earlier *message.Message, stop <-chan struct{}) bool {
	var acked, nacked <-chan struct{}
	if earlier != nil {
		acked, nacked = earlier.Acked(), earlier.Nacked()
	}
	select {
	case o.messages <- msg:
		o.noteReceived()
		return true
	case <-acked:
	case <-nacked:
	case <-stop:
	}
	return false
}

func (o *Output) noteReceived() {
	if !o.received.Load() { // a store for each message would make the cores contend
		o.received.Store(true)
	}
}

// Unread reports whether nobody seems to read the channel: its first message has waited for long, and none was ever received.
func (o *Output) Unread() bool {
	since := o.firstMissed.Load()
	return !o.received.Load() && since != nil && time.Since(*since) > unreadAfter
}
