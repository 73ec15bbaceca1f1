package source

import (
	"context"
	"math"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/fetch"
)

// Detached returns a claim that push feeds instead of a broker, and that drains and expires when ctx
// ends. It is for tests of timing, whose fake clock cannot run beside sarama.
func Detached(ctx context.Context, partition int32) (c *Claim, push func(*sarama.ConsumerMessage)) {
	s := &Source{stop: ctx, health: newHealth(), config: Config{Logger: watermill.NopLogger{}}}
	c = s.newClaim(partition)
	c.share = math.MaxInt32
	context.AfterFunc(ctx, c.expire)
	return c, func(record *sarama.ConsumerMessage) {
		c.put(ctx, fetch.Fetched{Next: record.Offset + 1, End: record.Offset + 1}, record)
	}
}
