package conn

import (
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
)

// quickRetries is the most retries that sarama runs through in a moment, when each fails at once.
const quickRetries = 100

// ProducerClient gives one sarama producer settings of its own on a shared client, since a producer takes its
// settings from its client. It also makes that producer fail its records promptly, and stop without leaving a goroutine.
type ProducerClient struct {
	*RetryingClient
	config     *sarama.Config
	logger     watermill.LoggerAdapter
	leaderLost atomic.Bool // the last look-up of a leader failed
	retries    atomic.Uint64
	nobody     *sarama.Broker // is never connected
}

// NewProducerClient takes over config, which must derive from the Config of the client's Lifetime.
//
// Without a leader, sarama fails the waiting records one by one and backs off
// after each, so a large call would take many minutes to fail. The failed
// look-up has done the waiting, so there is no back-off until one succeeds.
func NewProducerClient(client *RetryingClient, config *sarama.Config, logger watermill.LoggerAdapter) *ProducerClient {
	c := &ProducerClient{RetryingClient: client, config: config, logger: logger, nobody: sarama.NewBroker("")}
	backoff := config.Producer.Retry.BackoffFunc
	config.Producer.Retry.BackoffFunc = func(retries, maxRetries int) time.Duration {
		if retries == 0 { // The record has just failed. For a record that is sent again, retries counts from 1.
			return 0
		}
		c.retries.Add(1)
		if c.leaderLost.Load() {
			return 0
		}
		return backoff(retries, maxRetries)
	}
	return c
}

// Config returns the producer's own settings.
func (c *ProducerClient) Config() *sarama.Config { return c.config }

// Retries returns how often the producer has been about to send something again. sarama does not tell that of a record.
func (c *ProducerClient) Retries() uint64 { return c.retries.Load() }

// RefreshMetadata does not fail once the Lifetime has ended. Failures would open sarama's breaker, whose goroutine outlives Close.
func (c *ProducerClient) RefreshMetadata(topics ...string) error {
	if c.lifetime.Ended() {
		return nil
	}
	err := c.RetryingClient.RefreshMetadata(topics...)
	if err == nil || c.lifetime.Ended() {
		return nil
	}
	c.noteLookUp(err)
	return err
}

// Leader returns a broker that fails each request, if the Lifetime has ended and no leader is known.
// The records then fail without opening sarama's breaker.
func (c *ProducerClient) Leader(topic string, partition int32) (*sarama.Broker, error) {
	leader, err := c.RetryingClient.Leader(topic, partition)
	if !c.lifetime.Ended() {
		c.noteLookUp(err)
	} else if err != nil && c.config.Producer.Retry.Max <= quickRetries {
		return c.nobody, nil
	}
	return leader, err
}

// noteLookUp logs the first of a row of failures.
func (c *ProducerClient) noteLookUp(err error) {
	alreadyLost := c.leaderLost.Swap(err != nil)
	if err != nil && !alreadyLost {
		c.logger.Error("Cannot find a partition's leader; its messages fail unless it comes back", err, nil)
	}
}
