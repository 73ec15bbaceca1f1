package millrace

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/batch"
	"github.com/millrace/millrace/internal/check"
)

// BatchConsumerConfig says when a batch is complete: at the first limit it reaches.
type BatchConsumerConfig struct {
	// MaxBatchSize is the most messages in a batch. Zero means 300.
	MaxBatchSize int

	// MaxBatchBytes is the most bytes of keys, values and headers in a batch. A
	// larger record travels alone. Zero means that only MaxBufferedBytes limits it.
	MaxBatchBytes int

	// MaxWaitTime is how long a batch waits for more, from its first record. Zero hands over
	// what has arrived at once; under the Batch model, within 20 ms if the broker is known to hold more.
	MaxWaitTime time.Duration

	// PerPartition runs one batch per partition, side by side, instead of one across them. It changes
	// nothing under KeyConcurrent and Unordered, where a batch is always of one partition.
	PerPartition bool
}

// batchShape returns the BatchConsumerConfig with its defaults.
func (c *SubscriberConfig) batchShape() BatchConsumerConfig {
	shape := *cmp.Or(c.BatchConsumerConfig, &BatchConsumerConfig{})
	shape.MaxBatchSize = cmp.Or(shape.MaxBatchSize, 300)
	shape.MaxBatchBytes = cmp.Or(shape.MaxBatchBytes, c.MaxBufferedBytes)
	return shape
}

// batchLimits returns the limits of a subscription's batches. whole says that a batch handler gets them.
func (c *SubscriberConfig) batchLimits(whole bool) batch.Limits {
	shape := c.batchShape()
	limits := batch.Limits{MaxSize: shape.MaxBatchSize, MaxBytes: shape.MaxBatchBytes, MaxWait: shape.MaxWaitTime}
	if whole {
		limits.IdleInterval = c.IdleInterval
	}
	return limits
}

func (c *SubscriberConfig) validateBatches() error {
	shape := c.BatchConsumerConfig
	if shape == nil {
		return nil
	}
	if !c.ConsumerModel.formsBatches() {
		return fmt.Errorf("invalid BatchConsumerConfig: the %s model would ignore it; set ConsumerModel to Batch, KeyConcurrent or Unordered, or remove it", c.ConsumerModel)
	}
	return cmp.Or(
		check.NotNegative("BatchConsumerConfig.MaxBatchSize", shape.MaxBatchSize),
		check.NotNegative("BatchConsumerConfig.MaxBatchBytes", shape.MaxBatchBytes),
		check.NotNegative("BatchConsumerConfig.MaxWaitTime", shape.MaxWaitTime),
	)
}
