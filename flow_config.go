package millrace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/flow"
)

// BreakerConfig describes a subscription's breaker. The zero value is a good start.
//
// The breaker sees nacks, and the failed attempts of the dead-letter middleware. While it is open, one message at a time
// runs as a probe, nothing is parked, and no attempt is spent. A success closes it, and intake then ramps up.
//
// Under a breaker the middleware parks a message once a later one has succeeded, or if no other can run. Errors marked
// dlq.Permanent are parked at once, and do not count. Give the handler a timeout, since a probe that hangs blocks the next.
type BreakerConfig struct {
	// Failures is how many runs must fail in a row, with no success between, before
	// the breaker opens. One failing message alone never opens it. Zero means 10.
	Failures int

	// MinWait is the pause before the first probe. It doubles after each probe that fails, up
	// to MaxWait. Zero means 250 ms and 10 s, or the other field's value if that is beyond it.
	MinWait, MaxWait time.Duration

	// ParkAfter keeps bad messages from holding the breaker open for good: the failure of a
	// probe that has been failing for this long is like any other, and so may park it. Zero means 15 min.
	ParkAfter time.Duration
}

func (c BreakerConfig) withDefaults() BreakerConfig {
	c.Failures = cmp.Or(c.Failures, 10)
	c.MaxWait = cmp.Or(c.MaxWait, max(c.MinWait, 10*time.Second))
	c.MinWait = cmp.Or(c.MinWait, min(c.MaxWait, 250*time.Millisecond))
	c.ParkAfter = cmp.Or(c.ParkAfter, 15*time.Minute)
	return c
}

// validate checks a BreakerConfig that has its defaults. c may be nil.
func (c *BreakerConfig) validate() error {
	if c == nil {
		return nil
	}
	if err := cmp.Or(
		check.NotNegative("Breaker.Failures", c.Failures),
		check.NotNegative("Breaker.MaxWait", c.MaxWait), // This goes first, since MinWait's default follows it.
		check.NotNegative("Breaker.MinWait", c.MinWait),
		check.NotNegative("Breaker.ParkAfter", c.ParkAfter),
	); err != nil {
		return err
	}
	if c.MinWait > c.MaxWait {
		return fmt.Errorf("invalid Breaker.MinWait: %v is above Breaker.MaxWait, %v", c.MinWait, c.MaxWait)
	}
	return nil
}

// validateFlow checks the settings of flow control, which have their defaults.
func (c *SubscriberConfig) validateFlow() error {
	if err := cmp.Or(
		c.Breaker.validate(),
		checkRate(c.MaxRate),
		check.NotNegative("MaxNackResendSleep", c.MaxNackResendSleep),
		check.NotNegative("StuckAfter", c.StuckAfter),
	); err != nil {
		return err
	}
	switch {
	case c.AdaptiveInFlight && !c.ConsumerModel.finishesUnordered():
		return fmt.Errorf("invalid AdaptiveInFlight: the %s model would ignore it; set ConsumerModel to KeyConcurrent or Unordered, or remove it", c.ConsumerModel)
	case c.MaxNackResendSleep == 0:
	case c.NackResendSleep < 0:
		return errors.New("invalid MaxNackResendSleep: NackResendSleep is NoSleep, so there is no pause to grow; remove one of them")
	case c.MaxNackResendSleep < c.NackResendSleep:
		return fmt.Errorf("invalid MaxNackResendSleep: %v is below NackResendSleep, %v", c.MaxNackResendSleep, c.NackResendSleep)
	}
	return nil
}

func checkRate(perSecond float64) error {
	if perSecond < 0 || math.IsNaN(perSecond) {
		return fmt.Errorf("invalid MaxRate: %v is not a number of messages a second; use 0 for no limit", perSecond)
	}
	return nil
}

// finiteRate gives an infinite rate the value that means no limit.
func finiteRate(perSecond float64) float64 {
	if math.IsInf(perSecond, 1) {
		return 0
	}
	return perSecond
}

// flowConfig returns the settings for one subscription's gate.
func (c *SubscriberConfig) flowConfig(to receiver) flow.Config {
	// A rate makes up for a late timer, and with batches for the time in which the last batch ran.
	const catchUp, batchCatchUp = 50 * time.Millisecond, time.Second
	// A batch that goes out message by message is sent before any of it can fail. So the first batches are small.
	const firstBatch = 64

	config := flow.Config{Adaptive: c.AdaptiveInFlight, MaxInFlight: c.MaxInFlight, CatchUp: catchUp}
	model := c.modelFor(to)
	switch {
	case model == Batch || to.whole:
		config.PartitionWidth, config.CatchUp = c.batchShape().MaxBatchSize, batchCatchUp
	case !model.finishesUnordered():
		config.PartitionWidth = 1
	}
	if b := c.Breaker; b != nil {
		config.Breaker = &flow.BreakerConfig{Failures: b.Failures, MinWait: b.MinWait, MaxWait: b.MaxWait, ParkAfter: b.ParkAfter}
		if model == Batch && !to.whole {
			config.Breaker.FirstRamp = firstBatch
		}
	}
	return config
}
