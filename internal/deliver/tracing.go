package deliver

import (
	"context"
	"slices"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/spans"
)

// withTraceOf returns values with the trace that a delivery continues: the record's, or for a
// replay that of its parking. r is nil for a live record.
func withTraceOf(values context.Context, record *sarama.ConsumerMessage, r *replay.Replay) context.Context {
	values = spans.Extract(values, record)
	if r != nil && r.Parked.IsValid() {
		return trace.ContextWithRemoteSpanContext(values, r.Parked)
	}
	return values
}

// startSpan starts the span of one message's delivery.
func (c *Context) startSpan() {
	c.values, c.Span = spans.Process(c.values, c.Record, c.Origin.Group, c.Message.UUID)
	if c.Replay != nil {
		c.Span.SetAttributes(spans.EntryID.String(c.Replay.Entry))
	}
}

// StartBatchSpan starts the span of a whole batch, whose context is c, if the subscription is traced.
// items are the contexts of the batch, and the span links to the trace of each that has a message.
//
// The span is named for the batch's topic. If the batch mixes topics, the span is named for the
// subscription, which keeps the names few, and each link names its own topic.
func (c *Context) StartBatchSpan(items []*Context) {
	config := &c.Origin.subscription.config
	if !config.Traced {
		return
	}
	items = slices.DeleteFunc(slices.Clone(items), func(item *Context) bool { return item.Message == nil })
	if len(items) == 0 {
		return
	}
	name := items[0].Record.Topic
	mixed := slices.ContainsFunc(items, func(item *Context) bool { return item.Record.Topic != name })
	if mixed {
		name = config.Name
	}
	links := make([]trace.Link, len(items))
	for i, item := range items {
		place := spans.Place(item.Record.Partition, item.Record.Offset)
		if mixed {
			place = append(place, attribute.String("messaging.destination.name", item.Record.Topic))
		}
		links[i] = trace.LinkFromContext(item.values, place...)
	}
	c.values, c.Span = spans.ProcessBatch(c.values, name, c.Origin.Group, links)
}

// EndSpan ends the delivery's span, if it has one, and marks it as failed unless the delivery was acked.
func (c *Context) EndSpan(result Outcome) {
	switch {
	case c.Span == nil:
		return
	case result == Nacked:
		spans.Fail(c.Span, "nack", "the message was nacked")
	case result == Abandoned:
		spans.Fail(c.Span, "abandoned", "the message was given up, and will come again")
	case result == Withheld:
		spans.Fail(c.Span, "withheld", "flow control held the message back, and it will come again")
	}
	c.Span.End()
}
