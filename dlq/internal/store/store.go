// Package store reads and writes a queue's two topics.
package store

import (
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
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

// IsOwn reports whether topic is the queue's topic or its state topic.
func (c Config) IsOwn(topic string) bool { return topic == c.Topic || topic == c.stateTopic() }

// Patience is the longest wait for one answer from the brokers, with its retries.
func (c Config) Patience() time.Duration { return conn.Patience(c.Sarama) }

// Tune returns a copy of the user's settings, changed wherever a queue depends on them.
func Tune(user *sarama.Config) *sarama.Config {
	config, defaults := *conn.WithTopicIDs(user), sarama.NewConfig()
	config.MetricRegistry = conn.NoMetrics()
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
