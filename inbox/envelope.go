package inbox

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/batch"
)

var errNotRun = errors.New("middleware has acked the batch without running its handler")

// openEnvelope is Middleware for a batch on a Router. Each try goes through the inner middleware in an envelope of its own.
func (i *Inbox) openEnvelope(outer *batch.Envelope, msg *message.Message, h message.HandlerFunc) error {
	return batch.Run[millrace.BatchError](msg.Context(), outer, i.BatchMiddleware(func(ctx context.Context, msgs []*message.Message) error {
		inner, carrier := batch.NewEnvelope(ctx, msgs)
		maps.Copy(carrier.Metadata, msg.Metadata)
		produced, err := h(carrier)
		ran, failure, last := batch.Outcome[millrace.BatchError](inner)
		switch {
		case !ran && len(msgs) > 0:
			return cmp.Or(err, dlq.Transient(i.named(errNotRun)))
		case failure != nil: // The handler's results count, whatever middleware has made of its error.
			return eachMarkedAs(last, eachMarkedAs(err, failure))
		case err == nil && len(produced) > 0:
			return i.named(errReturned)
		}
		return cmp.Or(err, last) // An idle call has no results, and so only last tells of its failure.
	}))
}

// eachMarkedAs is markedAs for the outcome of an envelope, whose BatchError it changes in place.
func eachMarkedAs(whole, outcome error) error {
	named, ok := outcome.(millrace.BatchError) //nolint:errorlint // batch.Outcome does not wrap its own
	if !ok {
		return markedAs(whole, outcome)
	}
	for at, failure := range named {
		named[at] = markedAs(whole, failure)
	}
	return named
}

// markedAs gives failure the mark from dlq.Permanent or dlq.Transient that is around whole, if there is one.
// It does not look into a BatchError, whose marks are those of single messages.
func markedAs(whole, failure error) error {
	for ; whole != nil; whole = errors.Unwrap(whole) {
		if marked, ok := whole.(interface{ MarkLike(error) error }); ok {
			return marked.MarkLike(failure)
		}
	}
	return failure
}
