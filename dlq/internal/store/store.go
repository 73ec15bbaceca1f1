// Package store reads and writes a queue's two topics.
package store

import (
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/produce"
)

// StateSuffix makes the state topic's name of the queue's.
const StateSuffix = ".state"

// Config describes a queue.
type Config struct {
	Brokers      []string
	Topic        string
	Sarama       *sarama.Config // from Tune
	CreateTopics bool
	Logger       watermill.LoggerAdapter
}

func (c Config) stateTopic() string { return c.Topic + StateSuffix }

// Patience is the longest wait for one answer from the brokers, with its retries.
func (c Config) Patience() time.Duration { return conn.Patience(c.Sarama) }

// Tune returns a copy of the user's settings, changed wherever a queue depends on them.
func Tune(user *sarama.Config) *sarama.Config {
	config, defaults := *user, sarama.NewConfig()
	if !config.Version.IsAtLeast(sarama.V2_8_0_0) { // the first to show topic ids; sarama steps down for an older broker
		config.Version = sarama.V2_8_0_0
		config.ApiVersionsRequest = !config.Net.SASL.Enable || config.Net.SASL.Version != sarama.SASLHandshakeV0
	}
	config.MetricRegistry = produce.NoMetrics()
	config.Metadata = defaults.Metadata
	config.Metadata.Timeout = user.Metadata.Timeout
	config.Metadata.Full, config.Metadata.AllowAutoTopicCreation = false, false
	config.Consumer = defaults.Consumer
	config.Consumer.IsolationLevel = sarama.ReadCommitted

	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes, config.Producer.Return.Errors = true, true
	config.Producer.Retry.Max = max(config.Producer.Retry.Max, 10)
	config.Producer.Flush, config.Producer.Transaction, config.Producer.Interceptors = defaults.Producer.Flush, defaults.Producer.Transaction, nil
	return &config
}
