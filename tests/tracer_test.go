package tests

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"

	"github.com/millrace/millrace"
)

// stampingTracer is OTELSaramaTracer, which also puts a header on each record that it sees.
type stampingTracer struct{ millrace.OTELSaramaTracer }

func stamp(records <-chan *sarama.ConsumerMessage) <-chan *sarama.ConsumerMessage {
	stamped := make(chan *sarama.ConsumerMessage)
	go func() {
		defer close(stamped)
		for record := range records {
			record.Headers = append(record.Headers, &sarama.RecordHeader{Key: []byte("traced"), Value: []byte("yes")})
			stamped <- record
		}
	}()
	return stamped
}

type stampedPartition struct {
	sarama.PartitionConsumer
	records <-chan *sarama.ConsumerMessage
}

func (p stampedPartition) Messages() <-chan *sarama.ConsumerMessage { return p.records }

func (stampingTracer) WrapPartitionConsumer(pc sarama.PartitionConsumer) sarama.PartitionConsumer {
	return stampedPartition{pc, stamp(pc.Messages())}
}

type stampedClaim struct {
	sarama.ConsumerGroupClaim
	records <-chan *sarama.ConsumerMessage
}

func (c stampedClaim) Messages() <-chan *sarama.ConsumerMessage { return c.records }

type stampingHandler struct{ sarama.ConsumerGroupHandler }

func (h stampingHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	return h.ConsumerGroupHandler.ConsumeClaim(session, stampedClaim{claim, stamp(claim.Messages())})
}

func (t stampingTracer) WrapConsumerGroupHandler(h sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
	return t.OTELSaramaTracer.WrapConsumerGroupHandler(stampingHandler{h})
}

// It stops with a backlog, so TestMain would find a tracer's goroutine left holding a record.
func TestTracerSeesEachRecordAndIsLeftHoldingNone(t *testing.T) {
	eachModel(t, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publishSized(100, 5000)
		config := tp.config(s)
		config.Tracer = stampingTracer{}
		config.MaxBufferedBytes = 50_000
		m := tp.subscribe(config)
		for range 50 {
			msg := m.next()
			require.Equal(t, "yes", msg.Metadata.Get("traced"))
			msg.Ack()
		}
		m.stop()
	})
}

// otelsarama reads the propagated headers and writes them back, which tidies them.
func TestOTELEnabledTracesBothSides(t *testing.T) {
	otel.SetTextMapPropagator(propagation.Baggage{})
	tp := newTopic(t, 1)
	const untidy, tidy = "order = 7", "order=7"

	pub, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: tp.brokers, OTELEnabled: true}, nil)
	require.NoError(t, err)
	msg := message.NewMessage("published", nil)
	msg.Metadata.Set("baggage", untidy)
	require.NoError(t, pub.Publish(tp.name, msg))
	require.NoError(t, pub.Close())
	tp.send(&sarama.ProducerMessage{Topic: tp.name, Headers: []sarama.RecordHeader{{Key: []byte("baggage"), Value: []byte(untidy)}}})

	for enabled, want := range map[bool][]string{false: {tidy, untidy}, true: {tidy, tidy}} {
		config := tp.config(setup{membership: groupless})
		config.OTELEnabled = enabled
		m := tp.subscribe(config)
		for _, baggage := range want {
			msg := m.next()
			msg.Ack()
			require.Equal(t, baggage, msg.Metadata.Get("baggage"))
		}
	}
}
