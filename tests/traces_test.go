package tests

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace"
)

// recorded holds the whole process's spans.
var recorded = sync.OnceValue(func() *tracetest.SpanRecorder {
	recorder := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)))
	otel.SetTextMapPropagator(propagation.TraceContext{})
	return recorder
})

// spans returns those of the topic and its queue, in the order of their start.
func (tp *topic) spans() []sdk.ReadOnlySpan {
	spans := slices.DeleteFunc(recorded().Ended(), func(span sdk.ReadOnlySpan) bool { return !strings.Contains(span.Name(), tp.name) })
	slices.SortFunc(spans, func(a, b sdk.ReadOnlySpan) int { return a.StartTime().Compare(b.StartTime()) })
	return spans
}

func attributesOf(span sdk.ReadOnlySpan) map[string]string {
	all := map[string]string{}
	for _, attribute := range span.Attributes() {
		all[string(attribute.Key)] = attribute.Value.Emit()
	}
	return all
}

func (tp *topic) tracedPublisher() *millrace.Publisher {
	recorded()
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) { c.OTELEnabled = true })
	return pub
}

func TestOneTraceRunsFromThePublisherToTheReplay(t *testing.T) {
	each(t, andDirect(eachKind), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		pub := tp.tracedPublisher()
		ctx, request := otel.Tracer("shop").Start(t.Context(), "checkout")
		require.NoError(t, pub.Publish(tp.name, message.NewMessageWithContext(ctx, "order", nil)))

		q, h, config := tp.queue(), declining("order"), tp.config(s)
		config.OTELEnabled = true
		inHandler := make(chan trace.SpanContext, 4)
		router := q.serve(config, func(msg *message.Message) error {
			inHandler <- trace.SpanContextFromContext(msg.Context())
			return h.handle(msg)
		})
		q.awaitEntries(1)
		h.decline()
		q.process(everything, waiting)
		require.NoError(t, router.Close())

		spans, parent := tp.spans(), request.SpanContext()
		require.Len(t, spans, 4)
		for i, span := range spans {
			require.Equal(t, []string{"send " + tp.name, "process " + tp.name, "send " + q.letters.name, "process " + tp.name}[i], span.Name())
			require.Equal(t, []trace.SpanKind{trace.SpanKindProducer, trace.SpanKindConsumer}[i%2], span.SpanKind())
			require.Equal(t, []any{parent.TraceID(), parent.SpanID()}, []any{span.SpanContext().TraceID(), span.Parent().SpanID()})
			parent = span.SpanContext()
		}
		require.Equal(t, spans[1].SpanContext(), <-inHandler)
		require.Equal(t, sdk.Status{Code: codes.Error, Description: "card declined"}, spans[1].Status())
		require.Equal(t, map[string]string{
			"messaging.system": "kafka", "messaging.operation.name": "process", "messaging.operation.type": "process",
			"messaging.destination.name": tp.name, "messaging.destination.partition.id": "0", "messaging.kafka.offset": "0",
			"messaging.consumer.group.name": tp.group, "messaging.message.id": "order", "millrace.dlq.id": "0-0",
		}, attributesOf(spans[3]))
	})
}

func TestSpanOfABatchLinksToItsMembers(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	require.NoError(t, tp.tracedPublisher().Publish(tp.name, numbered(3, 1, 0)...))
	config := tp.batchesOf(3)
	config.OTELEnabled = true
	m := tp.consumeBatches(config, func(ctx context.Context, _ []*message.Message) error {
		assert.True(t, trace.SpanFromContext(ctx).IsRecording())
		return nil
	})
	tp.WaitCaughtUp(tp.group, tp.name)
	m.stop()

	spans := tp.spans()
	require.Len(t, spans, 4)
	require.Equal(t, "3", attributesOf(spans[3])["messaging.batch.message_count"])
	require.Len(t, spans[3].Links(), 3)
	for i, link := range spans[3].Links() {
		require.Equal(t, spans[i].SpanContext().SpanID(), link.SpanContext.SpanID())
	}
}

func TestTracingThatIsOffMakesNoSpanAndNoHeader(t *testing.T) {
	t.Parallel()
	recorded()
	tp := newTopic(t, 1)
	ctx, _ := otel.Tracer("shop").Start(t.Context(), "checkout")
	require.NoError(t, tp.publisher().PublishContext(ctx, tp.name, message.NewMessage("0/0", nil)))
	m := tp.subscribe(tp.config(plain))
	require.Empty(t, m.ackSome(1)[0].Metadata)
	m.stop()
	require.Empty(t, tp.spans())
}
