package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/retry"
)

// retryFor is how long a request that may yet succeed is repeated.
const retryFor = 10 * time.Second

// Silent reports whether err means that the brokers gave no answer in time.
func Silent(err error) bool { return errors.Is(err, context.DeadlineExceeded) }

// client makes requests that wait no longer than the queue's patience. It retries
// by itself, so that a missing topic is an answer and not a wait. It is safe for concurrent use.
type client struct {
	config     Config
	ctx        context.Context // Every request fails once this has ended.
	connection *conn.Renewable
	// endsAt is the isolation level at which the ends of partitions are taken. Records are always read committed.
	endsAt sarama.IsolationLevel
}

func newClient(ctx context.Context, config Config) *client {
	return &client{config: config, ctx: ctx, connection: conn.NewRenewable(config.Brokers, config.Sarama), endsAt: sarama.ReadCommitted}
}

// close frees the client. No request may follow.
func (c *client) close() { c.connection.Close() }

// bound returns a context that ends with the queue's patience, or with the client's own context.
func (c *client) bound() (context.Context, context.CancelFunc) {
	return conn.Within(c.ctx, c.config.Patience())
}

// once makes a request that is not to be repeated.
func (c *client) once(request func(*conn.Client) error) error {
	ctx, cancel := c.bound()
	defer cancel()
	return c.connection.Do(ctx, request)
}

// persist repeats request while it may yet succeed. A cluster that has never answered gets one
// try. Any other cluster gets at least two, since the first try may have gone to the one broker that is silent.
func (c *client) persist(request func(*conn.Client) error) error {
	ctx, cancel := c.bound()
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
