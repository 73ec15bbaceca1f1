package millrace

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/conn"
)

var errPublisherClosed = errors.New("publisher closed")

// PublisherConfig configures a Publisher. Only Brokers is required.
type PublisherConfig struct {
	// Brokers are the host:port addresses to connect to first.
	Brokers []string

	// Marshaler turns messages into records. Nil means DefaultMarshaler.
	Marshaler Marshaler

	// OverwriteSaramaConfig replaces DefaultSaramaSyncPublisherConfig. NewPublisher copies it.
	OverwriteSaramaConfig *sarama.Config

	// OTELEnabled makes NewOTELSaramaTracer the Tracer, if there is none.
	OTELEnabled bool

	// Tracer sees each record as it is sent. Nil means no tracing.
	Tracer SaramaTracer
}

// DefaultSaramaSyncPublisherConfig returns the sarama settings that a Publisher
// uses unless OverwriteSaramaConfig is set. They wait for all in-sync replicas.
func DefaultSaramaSyncPublisherConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = clientID
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Retry.Max = 10
	config.Metadata.Retry.Backoff = 2 * time.Second // rides out a leader election
	return config
}

// setDefaults also replaces what the caller could still change with copies.
func (c *PublisherConfig) setDefaults() {
	c.Brokers = cleanBrokers(c.Brokers)
	if c.Marshaler == nil {
		c.Marshaler = DefaultMarshaler{}
	}
	if c.OverwriteSaramaConfig == nil {
		c.OverwriteSaramaConfig = DefaultSaramaSyncPublisherConfig()
	} else {
		c.OverwriteSaramaConfig = new(*c.OverwriteSaramaConfig)
	}
	// Publish waits for every result.
	c.OverwriteSaramaConfig.Producer.Return.Successes = true
	c.OverwriteSaramaConfig.Producer.Return.Errors = true
	c.Tracer = chooseTracer(c.Tracer, c.OTELEnabled)
}

// Validate returns the error that NewPublisher would before it connects. It names the field at fault.
func (c PublisherConfig) Validate() error {
	c.setDefaults()
	return validateConnection(c.Brokers, c.OverwriteSaramaConfig)
}

// Publisher writes messages to Kafka as a Watermill publisher. It is safe for concurrent use.
type Publisher struct {
	marshaler Marshaler
	producer  sarama.SyncProducer

	mu     sync.RWMutex // held for reading by each Publish: sarama panics on a send after Close
	closed bool
}

// NewPublisher checks config and connects. A nil logger is silent.
func NewPublisher(config PublisherConfig, logger watermill.LoggerAdapter) (*Publisher, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.setDefaults()

	producer, err := sarama.NewSyncProducer(config.Brokers, config.OverwriteSaramaConfig)
	if err != nil {
		return nil, fmt.Errorf("cannot create the publisher: %w", conn.NameBrokers(config.Brokers, err))
	}
	if config.Tracer != nil {
		producer = config.Tracer.WrapSyncProducer(config.OverwriteSaramaConfig, producer)
	}
	if logger != nil {
		logger.Debug("Kafka publisher connected", watermill.LogFields{"brokers": config.Brokers})
	}
	return &Publisher{marshaler: config.Marshaler, producer: producer}, nil
}

// Publish writes the messages in order, and returns once the broker has
// confirmed them. It stops at the first failure. It ignores the messages'
// contexts, since Watermill's Timeout middleware leaves them cancelled.
func (p *Publisher) Publish(topic string, msgs ...*message.Message) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.closed {
		return errPublisherClosed
	}

	for i, msg := range msgs {
		if msg == nil {
			return fmt.Errorf("cannot publish to topic %q: the message at index %d is nil", topic, i)
		}
		record, err := p.marshaler.Marshal(topic, msg)
		if err == nil && record == nil {
			err = errors.New("the Marshaler returned no record and no error")
		}
		if err != nil {
			return fmt.Errorf("cannot marshal message %q for topic %q: %w", msg.UUID, topic, err)
		}
		if _, _, err := p.producer.SendMessage(record); err != nil {
			return fmt.Errorf("cannot publish message %q to topic %q: %w", msg.UUID, topic, err)
		}
	}
	return nil
}

// Close waits for the Publish calls in progress and disconnects. Later calls of Publish fail.
func (p *Publisher) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil
	}
	p.closed = true
	if err := p.producer.Close(); err != nil {
		return fmt.Errorf("cannot close the publisher: %w", err)
	}
	return nil
}
