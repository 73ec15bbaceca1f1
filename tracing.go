package millrace

import (
	"context"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/internal/msgctx"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/spans"
)

// tracing is what OTELEnabled makes a decoder do.
type tracing int

const (
	untraced  tracing = iota
	contexts          // a message's context continues its record's trace
	processes         // and each delivery has a span
)

// traceOf returns values with the trace that a delivery continues. r is nil for a live record.
func traceOf(values context.Context, record *sarama.ConsumerMessage, r *replay.Replay) context.Context {
	values = spans.Extract(values, record)
	if r != nil && r.Parked.IsValid() {
		return trace.ContextWithRemoteSpanContext(values, r.Parked)
	}
	return values
}

func startProcess(ctx *msgctx.Context) {
	ctx.Values, ctx.Span = spans.Process(ctx.Values, ctx.Record, ctx.Owner.Group, ctx.Message.UUID)
	if ctx.Replay != nil {
		ctx.Span.SetAttributes(spans.EntryID.String(ctx.Replay.Entry))
	}
}

func startBatchProcess(ctx *msgctx.Context, members []member) {
	var links []trace.Link
	for _, m := range members {
		if !m.skipped() {
			links = append(links, trace.LinkFromContext(m.ctx.Values, spans.Place(m.record.Partition, m.record.Offset)...))
		}
	}
	ctx.Values, ctx.Span = spans.ProcessBatch(ctx.Values, members[0].record.Topic, ctx.Owner.Group, links)
}

func endProcess(ctx *msgctx.Context, result outcome) {
	switch {
	case ctx.Span == nil:
		return
	case result == nacked:
		spans.Fail(ctx.Span, "nack", "the message was nacked")
	case result == abandoned:
		spans.Fail(ctx.Span, "abandoned", "the message was given up, and will come again")
	}
	ctx.Span.End()
}

// startSends gives each record a span, which its headers then name.
func startSends(ctx context.Context, out outgoing) []trace.Span {
	sends := make([]trace.Span, len(out.records))
	for i, record := range out.records {
		var sending context.Context
		sending, sends[i] = spans.Send(spans.Parent(record, ctx, out.msgs[i].Context(), ctx), record.Topic, out.msgs[i].UUID)
		spans.Inject(sending, record)
	}
	return sends
}

// endSends takes what Producer.Send has returned.
func endSends(sends []trace.Span, records []*sarama.ProducerMessage, errs []error) {
	for i, span := range sends {
		if errs != nil && errs[i] != nil {
			spans.Fail(span, "publish", errs[i].Error())
		} else {
			span.SetAttributes(spans.Place(records[i].Partition, records[i].Offset)...)
		}
		span.End()
	}
}
