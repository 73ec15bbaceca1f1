package millrace

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/conn"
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

	// PublishTimeout bounds a call of Publish, PublishContext or PublishBatch, and each flush
	// of PublishAll, with all its retries. Zero means 2 minutes, or twice sarama's Flush.Frequency if
	// that is longer. See ErrOutcomeUnknown.
	PublishTimeout time.Duration

	// OTELEnabled gives each message a "send" span, which its record's headers name. Its parent is the span of
	// PublishContext's context, or else of the message's. It uses OpenTelemetry's global provider and propagator.
	OTELEnabled bool

	// Tracer sees each record as it is sent. Nil means no tracing.
	Tracer SaramaTracer
}

// setDefaults fills in the fields that are not set, and replaces with copies what the caller could still change.
func (c *PublisherConfig) setDefaults() {
	c.Brokers = check.CleanBrokers(c.Brokers)
	if c.Marshaler == nil {
		c.Marshaler = DefaultMarshaler{}
	}
	if c.OverwriteSaramaConfig == nil {
		c.OverwriteSaramaConfig = DefaultSaramaSyncPublisherConfig()
		c.OverwriteSaramaConfig.MetricRegistry = conn.NoMetrics()
		c.OverwriteSaramaConfig.Version = sarama.V2_7_0_0 // later requests add nothing that it uses, and take longer to encode
	} else {
		c.OverwriteSaramaConfig = ownSaramaConfig(c.OverwriteSaramaConfig)
		c.OverwriteSaramaConfig.MetricRegistry = conn.CheapMetrics(c.OverwriteSaramaConfig.MetricRegistry)
	}
	c.PublishTimeout = cmp.Or(c.PublishTimeout, max(produce.DefaultTimeout, 2*c.OverwriteSaramaConfig.Producer.Flush.Frequency))
	// Publish waits for every result.
	c.OverwriteSaramaConfig.Producer.Return.Successes = true
	c.OverwriteSaramaConfig.Producer.Return.Errors = true
}

// Validate returns the error that NewPublisher would before it connects. It names the field at fault.
func (c PublisherConfig) Validate() error {
	c.setDefaults()
	config := c.OverwriteSaramaConfig
	if config.Producer.Transaction.ID != "" { // before sarama's own check, which would ask for idempotence
		return errors.New("invalid OverwriteSaramaConfig: a Publisher begins no transaction, so with Producer.Transaction.ID every Publish would fail; remove it")
	}
	if err := cmp.Or(check.Connection(c.Brokers, config), check.Producer(config), check.NotNegative("PublishTimeout", c.PublishTimeout)); err != nil {
		return err
	}
	if flush := config.Producer.Flush; flush.Frequency >= c.PublishTimeout && flush.Messages == 0 && flush.Bytes == 0 {
		return fmt.Errorf("invalid PublishTimeout: %v ends before sarama's Producer.Flush.Frequency of %v sends anything", c.PublishTimeout, flush.Frequency)
	}
	if _, hasHeaders := c.Marshaler.(DefaultMarshaler); hasHeaders && !check.MayUse(sarama.V0_11_0_0, config) {
		return fmt.Errorf("invalid OverwriteSaramaConfig: DefaultMarshaler writes headers, which need Version 0.11 or later, not %v", config.Version)
	}
	return nil
}
