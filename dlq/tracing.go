package dlq

import (
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/spans"
	"github.com/millrace/millrace/internal/text"
)

// traceParking gives write a span if the message is in a trace, and notes it in the letter for its replays.
func traceParking(d delivery, topic string, letter *format.Letter, write func() (*format.ID, error)) error {
	if !trace.SpanContextFromContext(d.ctx).IsValid() {
		_, err := write()
		return err
	}
	_, span := spans.Send(d.ctx, topic, "")
	defer span.End()
	letter.Parking = span.SpanContext()
	id, err := write()
	if err != nil {
		spans.Fail(span, "publish", err.Error())
	} else if id != nil {
		span.SetAttributes(append(spans.Place(id.Partition, id.Offset), spans.EntryID.String(id.String()))...)
	}
	return err
}

// noteFailure marks the delivery's span, which would otherwise end as a plain ack.
func (d delivery) noteFailure(kind string, cause error) {
	if d.own != nil && d.own.Span != nil {
		spans.Fail(d.own.Span, kind, firstLine(text.Cut(cause.Error(), format.MaxError)))
	}
}
