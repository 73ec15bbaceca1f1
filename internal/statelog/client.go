// Package statelog follows the topics in which Millrace keeps its own state: a dead-letter queue's, and the control topic.
//
// A [Client] creates such a topic, reads it to its end from a [Position], notices when it has become another
// log, and waits for news. What the records mean, and what follows from a lost log, is its caller's to say.
package statelog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/retry"
)

// retryFor is how long a request that may yet succeed is repeated.
const retryFor = 10 * time.Second

// Config says how to reach a cluster.
type Config struct {
	Brokers []string
	Sarama  *sarama.Config // is from Tune
	Logger  watermill.LoggerAdapter
}

// Patience is the longest wait for one answer from the brokers, with its retries.
func (c Config) Patience() time.Duration { return conn.Patience(c.Sarama) }

// Tune returns a copy of the user's settings, changed wherever the keeping of state depends on them.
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

// Silent reports whether err means that the brokers gave no answer in time.
func Silent(err error) bool { return errors.Is(err, context.DeadlineExceeded) }

// Client makes requests that wait no longer than its Config's Patience. It retries
// by itself, so that a missing topic is an answer and not a wait. It is safe for concurrent use.
type Client struct {
	config     Config
	ctx        context.Context // Every request fails once this has ended.
	connection *conn.Renewable
	// endsAt is the isolation level at which the ends of partitions are taken. Records are read at the level of the Config.
	endsAt sarama.IsolationLevel
}

// NewClient returns a Client whose requests end when ctx does. It does not connect. Close must follow.
func NewClient(ctx context.Context, config Config) *Client {
	return &Client{config: config, ctx: ctx, connection: conn.NewRenewable(config.Brokers, config.Sarama), endsAt: sarama.ReadCommitted}
}

// AwaitTransactions makes each reading wait for the transactions that are open when it begins. Otherwise it
// ends at the first of them, and so can miss what others have committed since that one began. Call it before any other method.
func (c *Client) AwaitTransactions() { c.endsAt = sarama.ReadUncommitted }

// Close frees the Client. No request may follow.
func (c *Client) Close() { c.connection.Close() }

// Once makes a request that is not to be repeated.
func (c *Client) Once(request func(*conn.Client) error) error {
	ctx, cancel := conn.Within(c.ctx, c.config.Patience())
	defer cancel()
	return c.connection.Do(ctx, request)
}

// Persist repeats request while it may yet succeed. A cluster that has never answered gets one
// try. Any other cluster gets at least two, since the first try may have gone to the one broker that is silent.
func (c *Client) Persist(request func(*conn.Client) error) error {
	ctx, cancel := conn.Within(c.ctx, c.config.Patience())
	defer cancel()
	backoff, began := retry.NewBackoff(0, time.Second), time.Now()
	var refusal error // the error of the last try that was not cut short
	for tries := 1; ; tries++ {
		unknown := false
		err := c.connection.Do(ctx, func(k *conn.Client) error {
			unknown = len(k.Brokers()) == 0
			return request(k)
		})
		switch {
		case err == nil:
			return nil
		case c.ctx.Err() != nil:
			return context.Cause(c.ctx)
		case ctx.Err() != nil && refusal != nil:
			return conn.Explain(c.config.Brokers, c.config.Sarama, fmt.Errorf("%w, after: %w", context.Cause(ctx), refusal))
		case ctx.Err() != nil || !logread.Retriable(err) || tries > 1 && time.Since(began) > retryFor ||
			tries == 1 && unknown && errors.Is(err, sarama.ErrOutOfBrokers):
			return conn.Explain(c.config.Brokers, c.config.Sarama, err)
		}
		refusal = err
		backoff.Wait(ctx.Done())
	}
}
