package millrace

import (
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/produce"
)

// PublisherConfig configures a Publisher. Only Brokers is required.
type PublisherConfig struct {
	// Brokers are the host:port addresses to connect to first.
	Brokers []string

	// Marshaler turns messages into records. Nil means DefaultMarshaler.
	Marshaler Marshaler

	// OverwriteSaramaConfig replaces DefaultSaramaSyncPublisherConfig. NewPublisher copies it,
	// and switches idempotence on if RequiredAcks is WaitForAll and Retry.Max is not 0.
	OverwriteSaramaConfig *sarama.Config

	// OTELEnabled gives each message a "send" span, which its record's headers name. Its parent is the span of
	// PublishContext's context, or else of the message's. It uses OpenTelemetry's global provider and propagator.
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
	c.Brokers = check.CleanBrokers(c.Brokers)
	if c.Marshaler == nil {
		c.Marshaler = DefaultMarshaler{}
	}
	if c.OverwriteSaramaConfig == nil {
		c.OverwriteSaramaConfig = DefaultSaramaSyncPublisherConfig()
		c.OverwriteSaramaConfig.MetricRegistry = produce.NoMetrics()
		c.OverwriteSaramaConfig.Version = sarama.V2_7_0_0 // later requests add nothing that it uses, and take longer to encode
	} else {
		c.OverwriteSaramaConfig = new(*c.OverwriteSaramaConfig)
		c.OverwriteSaramaConfig.MetricRegistry = produce.CheapMetrics(c.OverwriteSaramaConfig.MetricRegistry)
	}
	// Publish waits for every result.
	c.OverwriteSaramaConfig.Producer.Return.Successes = true
	c.OverwriteSaramaConfig.Producer.Return.Errors = true
}

// Validate returns the error that NewPublisher would before it connects. It names the field at fault.
func (c PublisherConfig) Validate() error {
	c.setDefaults()
	return check.Connection(c.Brokers, c.OverwriteSaramaConfig)
}
