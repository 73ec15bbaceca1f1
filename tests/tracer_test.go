package tests

import (
	"fmt"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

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

// sessionTracer tells of each call of its handler's Setup and Cleanup.
type sessionTracer struct {
	millrace.OTELSaramaTracer
	calls chan string
}

type sessionHandler struct {
	sarama.ConsumerGroupHandler
	calls chan string
}

func (t sessionTracer) WrapConsumerGroupHandler(h sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
	return sessionHandler{h, t.calls}
}

func (h sessionHandler) Setup(session sarama.ConsumerGroupSession) error {
	h.calls <- fmt.Sprint("Setup ", session.MemberID(), " ", session.Claims())
	return h.ConsumerGroupHandler.Setup(session)
}

func (h sessionHandler) Cleanup(session sarama.ConsumerGroupSession) error {
	h.calls <- "Cleanup"
	return h.ConsumerGroupHandler.Cleanup(session)
}

func TestTracerIsShownASessionAndSaramasRegistryCountsTheJoins(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tracer, config := sessionTracer{calls: make(chan string, 9)}, tp.config(plain)
	config.Tracer = tracer
	m := tp.subscribe(config)
	for memberID := range tp.awaitMembers(1) {
		require.Equal(t, fmt.Sprintf("Setup %s map[%s:[0]]", memberID, tp.name), await(t, "Setup is called", tracer.calls))
	}
	counters := config.OverwriteSaramaConfig.MetricRegistry.GetAll()
	require.NotZero(t, counters["consumer-group-join-total-"+tp.group]["count"])
	require.NotZero(t, counters["consumer-group-sync-total-"+tp.group]["count"])
	m.stop()
	require.Equal(t, "Cleanup", await(t, "Cleanup is called", tracer.calls))
}
