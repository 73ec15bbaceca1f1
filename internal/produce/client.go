package produce

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
)

// packerClient gives one sarama producer its own settings on the shared client,
// and notes whether it finds the partitions' leaders.
type packerClient struct {
	sarama.Client
	config *sarama.Config
	logger watermill.LoggerAdapter
	lost   atomic.Bool
}

// newPackerClient takes config over.
//
// Without a leader, sarama fails the waiting records one by one and backs off
// after each, so a large call would take many minutes to fail. The failed
// look-up has done the waiting, so there is no back-off until one succeeds.
func newPackerClient(client sarama.Client, config *sarama.Config, logger watermill.LoggerAdapter) *packerClient {
	c := &packerClient{Client: client, config: config, logger: logger}
	pause, pauseFunc := config.Producer.Retry.Backoff, config.Producer.Retry.BackoffFunc
	config.Producer.Retry.BackoffFunc = func(retries, maxRetries int) time.Duration {
		switch {
		case retries == 0 || c.lost.Load() || conn.Ended(config): // a record that has just failed; one to be sent again counts from 1
			return 0
		case pauseFunc != nil:
			return pauseFunc(retries, maxRetries)
		default:
			return pause
		}
	}
	return c
}

func (c *packerClient) Config() *sarama.Config { return c.config }

// RefreshMetadata does not fail for a partition that has no leader, which would stop the others too.
func (c *packerClient) RefreshMetadata(topics ...string) error {
	if conn.Ended(c.config) {
		return nil // failures would open sarama's breaker, whose goroutine outlives Close
	}
	err := c.Client.RefreshMetadata(topics...)
	if err == nil || errors.Is(err, sarama.ErrLeaderNotAvailable) {
		return nil
	}
	c.note(err)
	return err
}

func (c *packerClient) Leader(topic string, partition int32) (*sarama.Broker, error) {
	leader, err := c.Client.Leader(topic, partition)
	c.note(err)
	return leader, err
}

func (c *packerClient) note(err error) {
	if was := c.lost.Swap(err != nil); err != nil && !was {
		c.logger.Error("Cannot find a partition's leader; its messages fail unless it comes back", err, nil)
	}
}
