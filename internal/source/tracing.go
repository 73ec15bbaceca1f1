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
	client  sarama.Client
	tracer  kafka.SaramaTracer          // nil: no tracing
	handler sarama.ConsumerGroupHandler // the tracer's wrapper around t; nil without a group

	mu      sync.Mutex
	session sarama.ConsumerGroupSession
	readers map[int32]reader
}

type reader func(<-chan *sarama.ConsumerMessage)

func newTracing(config Config, client sarama.Client) *tracing {
	t := &tracing{topic: config.Topic, client: client, tracer: config.Tracer, readers: map[int32]reader{}}
	if t.tracer != nil && config.Group != "" {
		t.handler = t.tracer.WrapConsumerGroupHandler(t)
	}
	return t
}

// needed reports whether anyone is to see the records as they are fetched.
func (t *tracing) needed() bool {
	return t.tracer != nil || len(t.client.Config().Consumer.Interceptors) > 0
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
		consumer, err := sarama.NewConsumerFromClient(t.client)
		if err != nil {
			return err
		}
		defer func() { _ = consumer.Close() }() // leaves the client open
		if pc, err = t.tracer.WrapConsumer(tracedConsumer{consumer, pc}).ConsumePartition(t.topic, partition, offset); err != nil {
			return err
		}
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

// tracedConsumer presents a partition consumer as the one that a sarama.Consumer opens.
type tracedConsumer struct {
	sarama.Consumer
	pc sarama.PartitionConsumer
}

func (c tracedConsumer) ConsumePartition(string, int32, int64) (sarama.PartitionConsumer, error) {
	return c.pc, nil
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
