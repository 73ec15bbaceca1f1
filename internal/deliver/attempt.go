package deliver

import (
	"github.com/ThreeDotsLabs/watermill/message"
)

// Outcome is how an Attempt has ended.
type Outcome int

// The outcomes.
const (
	Abandoned Outcome = iota // the message was not sent, or not answered in time
	Acked
	Nacked
	Withheld // flow control has kept the message from being sent, or the middleware has given it back
)

// Attempt is one delivery of a record. The zero value stands for a record that is skipped or parked, and so needs no message.
type Attempt struct {
	// Message belongs to its receiver once it is sent. Only its Acked and Nacked may be called then.
	Message *message.Message
	Context *Context

	stop <-chan struct{} // is closed once the message may no longer be sent
}

// Withdrawn reports whether a pause, the breaker or a drain has come since the message was admitted.
func (a Attempt) Withdrawn() bool { return isClosed(a.stop) }

// Skipped reports whether the record needs no message.
func (a Attempt) Skipped() bool { return a.Message == nil }

// Answered reports whether Await would return at once with an ack or a nack.
func (a Attempt) Answered() bool { return a.Skipped() || IsAcked(a.Message) || IsNacked(a.Message) }

// Await waits for the message's answer, until expired is closed. A skipped record counts as acked.
func (a Attempt) Await(expired <-chan struct{}) Outcome {
	if a.Skipped() || IsAcked(a.Message) { // this costs less than the select
		return Acked
	}
	select {
	case <-a.Message.Acked():
		return Acked
	case <-a.Message.Nacked():
		return a.UnlessCounted(Nacked)
	case <-expired:
		if IsAcked(a.Message) {
			return Acked
		}
		return a.UnlessCounted(Abandoned)
	}
}

// UnlessCounted returns result, or Acked if a checkpoint has counted the message as acked.
func (a Attempt) UnlessCounted(result Outcome) Outcome {
	if !a.Skipped() && a.Context.Counted() {
		return Acked
	}
	return result
}

// IsAcked reports whether msg is acked. It does not wait.
func IsAcked(msg *message.Message) bool { return isClosed(msg.Acked()) }

// IsNacked reports whether msg is nacked. It does not wait.
func IsNacked(msg *message.Message) bool { return isClosed(msg.Nacked()) }

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
