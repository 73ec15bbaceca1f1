package inbox

import (
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/deliver"
)

// Middleware runs h in a transaction that also notes the message, and skips h if the message is noted already. While another
// transaction has the message, it waits. Add it last: middleware that retries or parks must be outside, so that each attempt has its own transaction.
//
// The transaction commits if h returns nil. An error, a panic or a nack rolls it back. h gets a copy of the message,
// and its ack counts only once the transaction has committed. h must return no messages, since a skipped repeat could not return them again.
//
// A failure to begin or to note is a dlq.Transient error. A message of which the Inbox
// cannot tell whether it has taken effect, as after Prune, fails with a dlq.Permanent one.
//
// For a handler from millrace.AddBatchHandler, it acts as BatchMiddleware.
func (i *Inbox) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		if envelope := batch.EnvelopeOf(msg); envelope != nil {
			return nil, i.openEnvelope(envelope, msg, h)
		}
		return nil, i.handle(msg, h)
	}
}

func (i *Inbox) handle(msg *message.Message, h message.HandlerFunc) error {
	ctx := msg.Context()
	it, err := i.prepare(msg)
	if err != nil {
		return err
	}
	t, verdicts, err := i.begin(ctx, []item{it})
	if err != nil {
		return err
	}
	defer t.end()
	if !verdicts[0].run {
		return verdicts[0].refusal
	}

	lent := t.lend(msg)
	produced, err := h(lent)
	switch {
	case deliver.IsNacked(lent):
		msg.Nack()
		return err
	case err != nil:
		return err
	case len(produced) > 0:
		return i.named(errReturned)
	}
	if err := t.commit(ctx, it); err != nil {
		return err
	}
	if deliver.IsAcked(lent) {
		msg.Ack()
	}
	return nil
}
