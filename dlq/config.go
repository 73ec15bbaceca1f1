package dlq

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/statelog"
)

// Config configures a Queue. Brokers and Topic are required.
type Config struct {
	// Brokers are the host:port addresses to connect to first.
	Brokers []string

	// Topic holds the dead letters. What became of them is in Topic + ".state".
	Topic string

	// OverwriteSaramaConfig gives TLS, SASL, timeouts, compression and the like;
	// a subscriber's or a publisher's will do. New copies it, and overrules
	// what could lose a record: the Queue always waits for all in-sync replicas,
	// and uses no interceptors. Its Metadata.Timeout bounds each wait for the brokers; zero means a minute.
	OverwriteSaramaConfig *sarama.Config

	// Marshaler makes a record of a message that came without one, from a subscriber that is
	// not Millrace's; and the messages for ProcessOptions.Handler. Nil means millrace.DefaultMarshaler.
	Marshaler millrace.MarshalerUnmarshaler

	// Codec lets Query.Contains search binary keys and values as JSON. Nil searches the raw bytes.
	Codec Codec

	// DoNotCreateTopics makes a missing topic an error. Otherwise each is created at its first write.
	DoNotCreateTopics bool

	// MaxAttempts is how often Middleware runs a handler before it parks the message. Zero means 3.
	MaxAttempts int

	// RetryInterval is the pause before the second attempt. It doubles, with jitter,
	// up to a minute. Zero means 100 ms; millrace.NoSleep means none.
	RetryInterval time.Duration

	// MaxPending is the most unresolved entries in the topic, from all who share it. Beyond it a
	// failure is nacked, so that an outage cannot empty a source topic into the
	// queue. Each process can overshoot by what it parks in a second. Zero means 100,000.
	MaxPending int

	// HoldKeys keeps each key's order: while a key has an unresolved entry, its later messages
	// are parked behind that as Held, without running. Once it is resolved they are replayed
	// in order. Nil and empty keys are never held. The subscriber needs this queue as its
	// DeadLetters, a ConsumerGroup, and a model other than Batch and Unordered. When a held key's
	// offsets go back, the queue reads the source topic to tell new records from repeated ones.
	HoldKeys bool

	// RetrySchedule replays an entry by itself after each of these delays, each counted
	// from the failure before it; then the entry stays for an operator. A Permanent
	// error ends it. It takes up to 100 delays, and needs a subscriber that serves replays.
	RetrySchedule []time.Duration
}

// setDefaults also replaces what the caller could still change with copies.
func (c *Config) setDefaults() {
	c.Brokers = check.CleanBrokers(c.Brokers)
	if c.OverwriteSaramaConfig == nil {
		c.OverwriteSaramaConfig = millrace.DefaultSaramaSyncPublisherConfig()
	}
	c.OverwriteSaramaConfig = statelog.Tune(c.OverwriteSaramaConfig)
	if c.Marshaler == nil {
		c.Marshaler = millrace.DefaultMarshaler{}
	}
	c.RetrySchedule = slices.Clone(c.RetrySchedule)
	for i, delay := range c.RetrySchedule {
		if delay > 0 {
			c.RetrySchedule[i] = delay.Truncate(time.Millisecond) // as it is stored
		}
	}
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 3)
	c.RetryInterval = cmp.Or(c.RetryInterval, 100*time.Millisecond)
	c.MaxPending = cmp.Or(c.MaxPending, 100_000)
}

// Validate returns the error that New would. It names the field at fault.
func (c Config) Validate() error {
	c.setDefaults()
	if err := check.Connection(c.Brokers, c.OverwriteSaramaConfig); err != nil {
		return err
	}
	if err := check.Topic(c.Topic); err != nil {
		return fmt.Errorf("invalid Topic %q: %w", c.Topic, err)
	}
	if check.Topic(c.Topic+store.StateSuffix) != nil {
		return fmt.Errorf("invalid Topic %q: it leaves no room for %q in a name of 249 characters", c.Topic, store.StateSuffix)
	}
	if len(c.RetrySchedule) > format.MaxSchedule {
		return fmt.Errorf("invalid RetrySchedule: it has %d delays, and may have %d", len(c.RetrySchedule), format.MaxSchedule)
	}
	if i := slices.IndexFunc(c.RetrySchedule, func(delay time.Duration) bool { return delay < 0 }); i >= 0 {
		return fmt.Errorf("invalid RetrySchedule: %v is negative", c.RetrySchedule[i])
	}
	return cmp.Or(check.NotNegative("MaxAttempts", c.MaxAttempts), check.NotNegative("MaxPending", c.MaxPending))
}
