package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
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
	config Config
	life   context.Context // every request fails once it has ended

	mu      sync.Mutex
	current *connection // nil before the first request, and after a silence
}

// connection is replaced after a silence. Severing it is the only way to end a
// request of sarama's, which would otherwise go on to wait for each other broker in turn.
type connection struct {
	*conn.Client
	users int // guarded by client.mu; client.current counts as one
}

func newClient(life context.Context, config Config) *client {
	return &client{config: config, life: life}
}

// take returns the current connection. giveBack must follow.
func (c *client) take() (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil, context.Cause(c.life)
	}
	if c.current == nil {
		own := *c.config.Sarama
		own.Metadata.Retry.Max = 0
		fresh, err := conn.New(c.config.Brokers, &own)
		if err != nil {
			return nil, err
		}
		c.current = &connection{Client: fresh, users: 1}
	}
	c.current.users++
	return c.current, nil
}

// giveBack ends one use of a connection. With retire, later requests get a new one.
func (c *client) giveBack(used *connection, retire bool) {
	c.mu.Lock()
	if retire && c.current == used {
		c.current = nil
		used.users--
	}
	used.users--
	unused := used.users == 0
	c.mu.Unlock()
	if unused {
		used.Release()
	}
}

// close frees the client. No request may follow.
func (c *client) close() {
	c.mu.Lock()
	last := c.current
	c.current = nil
	c.mu.Unlock()
	if last != nil {
		c.giveBack(last, false)
	}
}

// bound returns a context that ends with the queue's patience, or with the client's life.
func (c *client) bound() (context.Context, context.CancelFunc) {
	return conn.Within(c.life, c.config.Patience())
}

// try makes a request once, and ends it when ctx ends.
func (c *client) try(ctx context.Context, request func(*conn.Client) error) error {
	used, err := c.take()
	if err != nil {
		return err
	}
	err = used.Do(ctx, func() error { return request(used.Client) })
	c.giveBack(used, ctx.Err() != nil)
	return err
}

// once makes a request that is not to be repeated.
func (c *client) once(request func(*conn.Client) error) error {
	ctx, cancel := c.bound()
	defer cancel()
	return c.try(ctx, request)
}

// persist repeats request while it may yet succeed. A cluster that has never answered gets one
// try. Any other gets at least two, since the first may have gone to the one broker that is silent.
func (c *client) persist(request func(*conn.Client) error) error {
	ctx, cancel := c.bound()
	defer cancel()
	backoff, began := retry.NewBackoff(0, time.Second), time.Now()
	var refusal error // of the last try that ended by itself
	for tries := 1; ; tries++ {
		unknown := false
		err := c.try(ctx, func(k *conn.Client) error {
			unknown = len(k.Brokers()) == 0
			return request(k)
		})
		switch {
		case err == nil:
			return nil
		case c.life.Err() != nil:
			return context.Cause(c.life)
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
