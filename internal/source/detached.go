package source

import (
	"context"
	"math"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/offsets"
)

// Detached returns a claim that push feeds instead of a broker, and that drains and expires when ctx
// ends. It is for tests of timing, whose fake clock cannot run beside sarama.
func Detached(ctx context.Context, partition int32) (c *Claim, push func(*sarama.ConsumerMessage)) {
	s := &Source{config: Config{Config: group.Config{Logger: watermill.NopLogger{}}}}
	c = newClaim(ctx, &topic{source: s}, group.NewGrant(ctx, offsets.TopicPartition{Partition: partition}))
	c.buffer.SetShare(math.MaxInt32)
	inlet := c.buffer.Open(func(error) {})
	return c, func(record *sarama.ConsumerMessage) {
		inlet.Put(fetch.Fetched{Next: record.Offset + 1, End: record.Offset + 1}, record)
	}
}
