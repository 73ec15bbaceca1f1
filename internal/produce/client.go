package produce

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
)

// quickRetries is the most retries that sarama runs through in a moment, when each fails at once.
const quickRetries = 100

// packerClient gives one sarama producer its own settings on the shared client,
// and notes whether it finds the partitions' leaders.
type packerClient struct {
	sarama.Client
	life    context.Context
	config  *sarama.Config
	logger  watermill.LoggerAdapter
	lost    atomic.Bool
	retries atomic.Uint64  // how often sarama has been about to send something again
	nobody  *sarama.Broker // is never connected
}

// newPackerClient takes config over, which is from a conn.Life.
//
// Without a leader, sarama fails the waiting records one by one and backs off
// after each, so a large call would take many minutes to fail. The failed
// look-up has done the waiting, so there is no back-off until one succeeds.
func newPackerClient(life context.Context, client sarama.Client, config *sarama.Config, logger watermill.LoggerAdapter) *packerClient {
	c := &packerClient{Client: client, life: life, config: config, logger: logger, nobody: sarama.NewBroker("")}
	backoff := config.Producer.Retry.BackoffFunc
	config.Producer.Retry.BackoffFunc = func(retries, maxRetries int) time.Duration {
		if retries > 0 {
			c.retries.Add(1)
		}
		if retries == 0 || c.lost.Load() { // a record that has just failed; one to be sent again counts from 1
			return 0
		}
		return backoff(retries, maxRetries)
	}
	return c
}

func (c *packerClient) Config() *sarama.Config { return c.config }

// RefreshMetadata does not fail for a partition that has no leader, which would stop the others too.
func (c *packerClient) RefreshMetadata(topics ...string) error {
	if c.ended() {
		return nil // failures would open sarama's breaker, whose goroutine outlives Close
	}
	err := c.Client.RefreshMetadata(topics...)
	if err == nil || errors.Is(err, sarama.ErrLeaderNotAvailable) || c.ended() {
		return nil
	}
	c.note(err)
	return err
}

func (c *packerClient) Leader(topic string, partition int32) (*sarama.Broker, error) {
	leader, err := c.Client.Leader(topic, partition)
	if !c.ended() {
		c.note(err)
	} else if err != nil && c.config.Producer.Retry.Max <= quickRetries {
		return c.nobody, nil // fails each request, and so the records, without opening the breaker
	}
	return leader, err
}

func (c *packerClient) ended() bool { return c.life.Err() != nil }

func (c *packerClient) note(err error) {
	if was := c.lost.Swap(err != nil); err != nil && !was {
		c.logger.Error("Cannot find a partition's leader; its messages fail unless it comes back", err, nil)
	}
}
