package millrace

import (
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/produce"
)

// ErrMessageTooLarge marks a message that its topic does not take even alone. Test for it with errors.Is.
var ErrMessageTooLarge = produce.ErrTooLarge

// ErrOutcomeUnknown marks a message that was on its way when its call gave up: at PublishTimeout, at the end
// of its context, at Close, or when the retries ran out. It may be written, even after the call has returned.
// A message that fails with any other error is not written. Test for it with errors.Is.
var ErrOutcomeUnknown = produce.ErrUnknown

// Delivery is what became of one published message.
type Delivery struct {
	Message   *message.Message
	Partition int32 // -1 if Err is set
	Offset    int64 // -1 if Err is set; 0 with acks=0, where the broker does not answer
	Err       error // nil if the broker has confirmed it
}

// PublishError names the messages of a call that the broker did not confirm, in
// the call's order. All others are written. Those that were never sent, because
// an earlier one stopped the call, have sarama.ErrMessageNotSubmitted. Those that
// may be written all the same have ErrOutcomeUnknown.
type PublishError struct{ Failed []Delivery }

// Error names the first failure, and counts the others.
func (e *PublishError) Error() string {
	if len(e.Failed) == 0 {
		return "cannot publish"
	}
	first, what := e.Failed[0], "a message"
	if first.Message != nil {
		what = fmt.Sprintf("message %q", first.Message.UUID)
	}
	if len(e.Failed) > 1 {
		what += fmt.Sprintf(" and %d more", len(e.Failed)-1)
	}
	return fmt.Sprintf("cannot publish %s: %v", what, first.Err)
}

// Unwrap lets errors.Is and errors.As see the causes.
func (e *PublishError) Unwrap() []error {
	causes := make([]error, len(e.Failed))
	for i, d := range e.Failed {
		causes[i] = d.Err
	}
	return causes
}
