package millrace

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/check"
)

const (
	// flushBytes is how much PublishAll gathers before it sends.
	flushBytes = 8 << 20
	// messageOverhead is what a message and its record take beside their bytes, roughly.
	messageOverhead = 1 << 10
)

// PublishAllOptions tunes PublishAll.
type PublishAllOptions struct {
	// FlushEvery sends, and waits for the broker, after this many messages.
	// Zero means only when about 8 MiB have gathered, and at the end.
	FlushEvery int

	// OnDelivery is called once for each message that was taken from the
	// sequence, in order, on PublishAll's goroutine. It may be nil.
	OnDelivery func(Delivery)
}

// PublishAll publishes a sequence of any length in bounded memory, in order per
// key. A message's payload must not change until its delivery is reported.
//
// It takes no more from the sequence once ctx has ended or a message has failed.
// The *PublishError then names those it took and could not publish.
// PublishTimeout bounds each flush, not the whole call.
func (p *Publisher) PublishAll(ctx context.Context, topic string, msgs iter.Seq[*message.Message], o PublishAllOptions) error {
	if msgs == nil {
		return errors.New("cannot publish: the sequence is nil")
	}
	if err := check.NotNegative("PublishAllOptions.FlushEvery", o.FlushEvery); err != nil {
		return err
	}
	if err := cmp.Or(p.producer.Err(), ctx.Err()); err != nil {
		return err
	}

	var out outgoing
	bytes := 0
	for msg := range msgs {
		out.msgs = append(out.msgs, msg)
		if out.add(p.marshal(topic, msg)) {
			// A Marshaler that compresses leaves the payload as the larger part.
			bytes += max(len(msg.Payload), out.records[len(out.records)-1].ByteSize(2)) + messageOverhead
			if bytes < flushBytes && len(out.msgs) != o.FlushEvery && ctx.Err() == nil {
				continue
			}
		}
		if err := cmp.Or(p.send(ctx, topic, out, o.OnDelivery), ctx.Err()); err != nil {
			return err
		}
		out, bytes = outgoing{}, 0
	}
	if len(out.msgs) == 0 {
		return ctx.Err() // a sequence that watches ctx ends early
	}
	return p.send(ctx, topic, out, o.OnDelivery)
}
