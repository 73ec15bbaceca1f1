package schemaregistry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/dlq"
)

const (
	// The cached schemas have at most maxSchemaBytes of text, and each counts as at least minSchemaBytes.
	maxSchemaBytes = 32 << 20
	minSchemaBytes = 8 << 10

	maxFailures = 4096
	maxOrigins  = 4096

	// An origin may name missBurst ids that give no schema, and then one each missInterval.
	missBurst    = 100
	missInterval = time.Second
)

// origin is the keys or the values of one topic. Binary data that only happens to begin with a
// zero byte names ids without end, so each origin has an allowance of failed requests. Keys of
// that kind then do not keep the schemas of values, or of other topics, from being fetched.
type origin struct {
	topic string
	part  dlq.Part
}

type failure struct {
	err   error
	until time.Time
}

// catalog remembers schemas and failures, so that few records cost a request. It is safe for concurrent use.
type catalog struct {
	schemas  *cache[schemaID, schema]
	failures *cache[schemaID, failure]

	// The caller that has put a token in turn may use the fields below it. Calls that need the same
	// schema, or meet the same outage, thus share one request. Cached schemas need no turn.
	turn       chan struct{}
	registry   *registry
	allowances *cache[origin, *rate.Limiter]
}

func newCatalog(r *registry) *catalog {
	return &catalog{
		schemas:    newCache[schemaID, schema](maxSchemaBytes),
		failures:   newCache[schemaID, failure](maxFailures),
		turn:       make(chan struct{}, 1),
		registry:   r,
		allowances: newCache[origin, *rate.Limiter](maxOrigins),
	}
}

func (c *catalog) get(ctx context.Context, id schemaID, from origin) (schema, error) {
	if s, err := c.recall(id); s != nil || err != nil {
		return s, err
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%s: %w", id, ctx.Err())
	}
	if s, err := c.recall(id); s != nil || err != nil {
		return s, err
	}

	allowance := c.allowance(from)
	if allowance.Tokens() < 1 {
		return nil, fmt.Errorf("%s: not looked up, because too many ids from this topic gave no schema", id)
	}
	s, err := c.load(ctx, id)
	if err == nil {
		return s, nil
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%s: %w", id, ctx.Err())
	}
	err = fmt.Errorf("%s: %w", id, err)
	// The servers remember their own outages, which say nothing about the id.
	if !errors.Is(err, errUnavailable) {
		allowance.Allow()
		c.failures.put(id, failure{err, time.Now().Add(rememberFor)}, 1)
	}
	return nil, err
}

// recall returns nil and no error if the registry has to be asked.
func (c *catalog) recall(id schemaID) (schema, error) {
	if s, ok := c.schemas.get(id); ok {
		return s, nil
	}
	if f, ok := c.failures.get(id); ok && time.Now().Before(f.until) {
		return nil, f.err
	}
	return nil, nil
}

func (c *catalog) allowance(from origin) *rate.Limiter {
	allowance, ok := c.allowances.get(from)
	if !ok {
		allowance = rate.NewLimiter(rate.Every(missInterval), missBurst)
		c.allowances.put(from, allowance, 1)
	}
	return allowance
}

func (c *catalog) load(ctx context.Context, id schemaID) (schema, error) {
	text, err := c.registry.fetch(ctx, id)
	if err != nil {
		return nil, err
	}
	s, err := text.compile()
	if err != nil {
		return nil, fmt.Errorf("it does not compile: %w", err)
	}
	c.schemas.put(id, s, max(text.bytes, minSchemaBytes))
	return s, nil
}
