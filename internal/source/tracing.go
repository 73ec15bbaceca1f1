package source

import (
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
)

// tracing passes fetched records through a SaramaTracer, by the same hooks as
// watermill-kafka: the handler in a group, the consumers without one.
type tracing struct {
	topic   string
	tracer  kafka.SaramaTracer          // nil: no tracing
	handler sarama.ConsumerGroupHandler // the tracer's wrapper around t; nil without a group

	mu      sync.Mutex
	session sarama.ConsumerGroupSession
	readers map[int32]reader
}

type reader func(<-chan *sarama.ConsumerMessage)

func newTracing(config Config) *tracing {
	t := &tracing{topic: config.Topic, tracer: config.Tracer, readers: map[int32]reader{}}
	if t.tracer != nil && config.Group != "" {
		t.handler = t.tracer.WrapConsumerGroupHandler(t)
	}
	return t
}

func (t *tracing) wrapConsumer(consumer sarama.Consumer) sarama.Consumer {
	if t.tracer == nil || t.handler != nil {
		return consumer
	}
	return t.tracer.WrapConsumer(consumer)
}

func (t *tracing) beginSession(session sarama.ConsumerGroupSession) error {
	if t.handler == nil {
		return nil
	}
	t.mu.Lock()
	t.session = session
	t.mu.Unlock()
	return t.handler.Setup(session)
}

func (t *tracing) endSession(session sarama.ConsumerGroupSession) error {
	if t.handler == nil {
		return nil
	}
	return t.handler.Cleanup(session)
}

// read calls read with pc's records as the tracer gives them. A partition has one call at a time.
func (t *tracing) read(pc sarama.PartitionConsumer, partition int32, offset int64, read reader) error {
	switch {
	case t.tracer == nil:
		read(pc.Messages())
	case t.handler == nil:
		read(t.tracer.WrapPartitionConsumer(pc).Messages())
	default:
		t.mu.Lock()
		t.readers[partition] = read
		session := t.session
		t.mu.Unlock()
		defer func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			delete(t.readers, partition)
		}()
		return t.handler.ConsumeClaim(session, tracedClaim{pc, t.topic, partition, offset})
	}
	return nil
}

// Setup, Cleanup and ConsumeClaim make t the handler that the tracer wraps.

func (*tracing) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*tracing) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (t *tracing) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	t.mu.Lock()
	read := t.readers[claim.Partition()]
	t.mu.Unlock()
	read(claim.Messages())
	return nil
}

// tracedClaim presents a partition consumer as a sarama.ConsumerGroupClaim.
type tracedClaim struct {
	sarama.PartitionConsumer
	topic     string
	partition int32
	offset    int64
}

func (c tracedClaim) Topic() string        { return c.topic }
func (c tracedClaim) Partition() int32     { return c.partition }
func (c tracedClaim) InitialOffset() int64 { return c.offset }
