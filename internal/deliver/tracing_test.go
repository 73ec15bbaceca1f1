package deliver_test

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/source"
)

func TestSpanOfABatchIsNamedForItsTopicOrElseForTheSubscription(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)))
	otel.SetTextMapPropagator(propagation.TraceContext{})
	traced := []*sarama.RecordHeader{{Key: []byte("traceparent"), Value: []byte("00-11111111111111111111111111111111-2222222222222222-01")}}

	config := deliver.Config{Name: "^shop", DecoderConfig: deliver.DecoderConfig{Unmarshaler: kafka.DefaultMarshaler{}, Traced: true}}
	owned, _ := source.Detached(t.Context(), 0)
	c := deliver.NewSubscription(t.Context(), config, deliver.NewOutput()).Open(owned)
	defer c.Close()
	spanOf := func(topics ...string) sdktrace.ReadOnlySpan {
		var items []*deliver.Context
		for _, topic := range topics {
			a, rest := c.Prepare(&sarama.ConsumerMessage{Topic: topic, Headers: traced}, 0, deliver.Pass{}, &deliver.Rests{})
			require.Zero(t, rest)
			items = append(items, a.Context)
		}
		ctx := c.NewSharedContext(nil)
		ctx.StartBatchSpan(items)
		ctx.EndSpan(deliver.Acked)
		ended := recorder.Ended()
		return ended[len(ended)-1]
	}

	require.Equal(t, "process shop.orders", spanOf("shop.orders", "shop.orders").Name())

	mixed := spanOf("shop.orders", "shop.refunds")
	require.Equal(t, "process ^shop", mixed.Name())
	require.Len(t, mixed.Links(), 2)
	require.Contains(t, mixed.Links()[1].Attributes, attribute.String("messaging.destination.name", "shop.refunds"))
}
