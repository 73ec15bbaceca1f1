package conn

import (
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

// defaultPatience is the Java client's default.api.timeout.ms. It leaves time to
// wait out one silent broker, with sarama's default timeouts, and to ask another.
const defaultPatience = time.Minute

// leastPatience spares a program whose Metadata.Timeout is meant for one request, since a call makes several.
const leastPatience = 5 * time.Second

// Patience returns how long a call may wait for the brokers in all: sarama's Metadata.Timeout but at least 5 s, or else a minute.
// sarama's other timeouts are for one request to one broker, and its retries multiply them.
func Patience(config *sarama.Config) time.Duration {
	if config.Metadata.Timeout <= 0 {
		return defaultPatience
	}
	return max(config.Metadata.Timeout, leastPatience)
}

// Within returns a context that ends after timeout, with a cause that says so and is a context.DeadlineExceeded.
func Within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v: %w", timeout, context.DeadlineExceeded))
}
