// Package spans makes the spans of OpenTelemetry's messaging conventions, with its global provider and propagator.
package spans

import (
	"context"
	"slices"
	"strconv"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

const scope = "github.com/millrace/millrace"

// EntryID names the dead letter that a span parks or replays.
const EntryID = attribute.Key("millrace.dlq.id")

func start(ctx context.Context, operation, topic string, kind trace.SpanKind, more ...trace.SpanStartOption) (context.Context, trace.Span) {
	return otel.Tracer(scope).Start(ctx, operation+" "+topic, append(more, trace.WithSpanKind(kind), trace.WithAttributes(
		attribute.String("messaging.system", "kafka"),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.destination.name", topic),
	))...)
}

// Send starts the span of writing one record. uuid may be empty.
func Send(ctx context.Context, topic, uuid string) (context.Context, trace.Span) {
	return start(ctx, "send", topic, trace.SpanKindProducer, trace.WithAttributes(optional("messaging.message.id", uuid)...))
}

// Process starts the span of one delivery. group and uuid may be empty.
func Process(ctx context.Context, record *sarama.ConsumerMessage, group, uuid string) (context.Context, trace.Span) {
	return start(ctx, "process", record.Topic, trace.SpanKindConsumer, trace.WithAttributes(slices.Concat(
		Place(record.Partition, record.Offset), optional("messaging.consumer.group.name", group), optional("messaging.message.id", uuid),
	)...))
}

// ProcessBatch starts the span of a batch, in a trace of its own, with a link to each member's.
func ProcessBatch(ctx context.Context, topic, group string, members []trace.Link) (context.Context, trace.Span) {
	count := attribute.Int("messaging.batch.message_count", len(members))
	members = slices.DeleteFunc(members, func(link trace.Link) bool { return !link.SpanContext.IsValid() })
	return start(ctx, "process", topic, trace.SpanKindConsumer, trace.WithNewRoot(), trace.WithLinks(members...),
		trace.WithAttributes(append(optional("messaging.consumer.group.name", group), count)...))
}

// Place returns the attributes of a record's place.
func Place(partition int32, offset int64) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("messaging.destination.partition.id", strconv.Itoa(int(partition))),
		attribute.Int64("messaging.kafka.offset", offset),
	}
}

func optional(key attribute.Key, value string) []attribute.KeyValue {
	if value == "" {
		return nil
	}
	return []attribute.KeyValue{key.String(value)}
}

// Fail marks a span. kind must be one of a few words.
func Fail(span trace.Span, kind, description string) {
	span.SetAttributes(attribute.String("error.type", kind))
	span.SetStatus(codes.Error, description)
}

// Extract returns ctx with the trace and baggage that the record carries, and none of its own span.
func Extract(ctx context.Context, record *sarama.ConsumerMessage) context.Context {
	c := carrier{}
	for _, header := range record.Headers {
		if header != nil {
			c.headers = append(c.headers, *header)
		}
	}
	return otel.GetTextMapPropagator().Extract(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), &c)
}

// Parent returns the first of the contexts that has a span; or else the last, with any trace that the record carries.
func Parent(record *sarama.ProducerMessage, contexts ...context.Context) context.Context {
	if i := slices.IndexFunc(contexts, func(ctx context.Context) bool { return trace.SpanContextFromContext(ctx).IsValid() }); i >= 0 {
		return contexts[i]
	}
	return otel.GetTextMapPropagator().Extract(contexts[len(contexts)-1], &carrier{record.Headers})
}

// Inject makes the record carry ctx's trace and baggage.
func Inject(ctx context.Context, record *sarama.ProducerMessage) {
	c := carrier{slices.Clone(record.Headers)}
	otel.GetTextMapPropagator().Inject(ctx, &c)
	record.Headers = c.headers
}

// carrier implements propagation.TextMapCarrier.
type carrier struct{ headers []sarama.RecordHeader }

func (c *carrier) Get(key string) string {
	for _, header := range slices.Backward(c.headers) {
		if string(header.Key) == key {
			return string(header.Value)
		}
	}
	return ""
}

func (c *carrier) Set(key, value string) {
	c.headers = slices.DeleteFunc(c.headers, func(header sarama.RecordHeader) bool { return string(header.Key) == key })
	c.headers = append(c.headers, sarama.RecordHeader{Key: []byte(key), Value: []byte(value)})
}

func (c *carrier) Keys() (keys []string) {
	for _, header := range c.headers {
		keys = append(keys, string(header.Key))
	}
	return keys
}
