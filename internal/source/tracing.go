package source

import (
	"context"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/millrace/millrace/internal/offsets"
)

// tracing passes fetched records through a SaramaTracer, by the same hooks as
// watermill-kafka: the handler in a group, the consumers without one.
type tracing struct {
	source  *Source
	tracer  kafka.SaramaTracer          // is nil if there is none
	handler sarama.ConsumerGroupHandler // is the tracer's wrapper around this tracing, and nil without a group

	hooks  sync.Mutex // is held while the handler's Setup or Cleanup runs
	claims int        // is guarded by hooks

	mu      sync.Mutex
	session *tracedSession
	readers map[offsets.TopicPartition]reader // has a key for each claim that is being filled
}

type reader func(<-chan *sarama.ConsumerMessage)

func newTracing(s *Source) *tracing {
	t := &tracing{source: s, tracer: s.config.Tracer, readers: map[offsets.TopicPartition]reader{}}
	if t.tracer != nil && s.config.Group != "" {
		t.handler = t.tracer.WrapConsumerGroupHandler(t)
	}
	return t
}

// needed reports whether anyone is to see the records as they are fetched.
func (t *tracing) needed() bool {
	return t.tracer != nil || len(t.source.config.Sarama.Consumer.Interceptors) > 0
}

// enter counts a claim until leave is called. The tracer's Setup runs for the first, and its Cleanup after the last.
func (t *tracing) enter(c *Claim) (leave func()) {
	if t.handler == nil {
		return func() {}
	}
	t.hooks.Lock()
	defer t.hooks.Unlock()
	t.claims++
	t.mu.Lock()
	t.readers[c.grant.TopicPartition] = nil
	if t.claims == 1 {
		t.session = &tracedSession{tracing: t}
		t.session.ctx, t.session.end = context.WithCancel(context.Background())
	}
	session := t.session
	t.mu.Unlock()
	if t.claims == 1 {
		if err := t.handler.Setup(session); err != nil {
			c.logger.Error("The tracer's Setup failed", err, nil)
		}
	}
	return func() { t.leave(c, session) }
}

func (t *tracing) leave(c *Claim, session *tracedSession) {
	t.hooks.Lock()
	defer t.hooks.Unlock()
	t.claims--
	if t.claims == 0 {
		session.end()
		if err := t.handler.Cleanup(session); err != nil {
			c.logger.Error("The tracer's Cleanup failed", err, nil)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.readers, c.grant.TopicPartition)
}

// read calls read with pc's records as the tracer gives them. A partition has one call at a time.
func (t *tracing) read(pc sarama.PartitionConsumer, partition offsets.TopicPartition, offset int64, read reader) error {
	switch {
	case t.tracer == nil:
		read(pc.Messages())
	case t.handler == nil:
		consumer, err := sarama.NewConsumerFromClient(t.source.hub.fetches)
		if err != nil {
			return err
		}
		defer func() { _ = consumer.Close() }() // This leaves the client open.
		if pc, err = t.tracer.WrapConsumer(tracedConsumer{consumer, pc}).ConsumePartition(partition.Topic, partition.Partition, offset); err != nil {
			return err
		}
		read(t.tracer.WrapPartitionConsumer(pc).Messages())
	default:
		t.mu.Lock()
		t.readers[partition] = read
		session := t.session
		t.mu.Unlock()
		return t.handler.ConsumeClaim(session, tracedClaim{pc, partition.Topic, partition.Partition, offset})
	}
	return nil
}

// Setup, Cleanup and ConsumeClaim make t the handler that the tracer wraps.

func (*tracing) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*tracing) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (t *tracing) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	t.mu.Lock()
	read := t.readers[offsets.TopicPartition{Topic: claim.Topic(), Partition: claim.Partition()}]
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
