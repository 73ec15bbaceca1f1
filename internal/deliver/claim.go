package deliver

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
	"github.com/millrace/millrace/internal/txn"
)

// Claim is one owned partition as a model sees it: the partition's records, and the replays of its dead letters.
// One goroutine at a time may call Next, Admit, Withdraw and SettleReplay.
type Claim struct {
	*source.Claim
	subscription *Subscription
	origin       Origin     // which the contexts of the claim's messages point to
	activity     *activity  // nil without OnIdle and ManualCheckpoint
	early        *earlyWork // nil without transactions
	entrance     entrance
	stuck        stuckWatch
	rejecting    sync.RWMutex // is held for reading while a record that cannot be unmarshalled is dealt with

	// These count deliveries, also of replays.
	inFlight      atomic.Int64
	acked, nacked atomic.Uint64

	// These are kept only if the subscription is Steered. runningSum adds up each offset in flight, plus one, so it names a record that is alone.
	runningSum   atomic.Int64
	observations observations

	openings atomic.Uint64 // the breaker's, each counted by one claim of each topic

	replays   replay.Feed // nil unless there are both a group and a dead-letter queue
	replaying int         // how many replays are taken and not settled
	holdsEnd  bool        // the claim keeps its job from ending, since replays may be due
	giveUpAt  time.Time   // when the claim stops holding its job's end; zero while replays come
}

// Open makes a partition ready for a model. Claim.Close must follow.
func (s *Subscription) Open(owned *source.Claim) *Claim {
	config := &s.config
	c := &Claim{Claim: owned, subscription: s, holdsEnd: config.HoldEnd}
	c.origin = Origin{Group: config.Group, Draining: owned.Draining(), lapsed: owned.Lapsed, claim: c, subscription: s}
	if config.Handler != nil {
		c.origin.expired = owned.Expired()
	}
	if config.DeadLetters != nil && config.Group != "" {
		c.replays = config.DeadLetters.Open(replay.Claim{
			Source: replay.Source{Group: config.Group, Topic: owned.Topic(), Partition: owned.Partition()},
			Wake:   owned.Wake, Transactions: config.Transactions,
		})
		c.origin.ReplayTopic, c.origin.Feed = config.DeadLetters.Topic(), c.replays
	}
	if config.OnIdle != nil || config.ManualCheckpoint {
		c.activity = newActivity()
	}
	if config.Transactions != nil {
		c.early = &earlyWork{byPlace: map[claim.Place]txn.Work{}}
	}
	if config.Steered {
		c.observations.sampledAt = time.Now()
		context.AfterFunc(owned.DrainContext(), c.cutDrainShort)
	}
	s.gate.join(c)
	c.stuck.start(c)
	s.claims.Add(c)
	return c
}

// Close takes the claim out of its subscription, once the model has returned.
func (c *Claim) Close() {
	c.subscription.claims.Remove(c)
	c.stuck.stop()
	c.subscription.gate.leave(c)
	if c.early != nil {
		c.early.close()
	}
	if c.replays != nil {
		c.closeReplays()
	}
}

// IsDraining reports whether the claim may deliver nothing new. It costs less than Live, which also checks the lease.
func (c *Claim) IsDraining() bool { return retry.Stopped(c.origin.Draining) }

// AddInFlight counts n more messages as in flight, or fewer if n is negative. It is for a
// model that sends through the Output by itself; Deliver keeps its own count.
func (c *Claim) AddInFlight(n int) { c.inFlight.Add(int64(n)) }

// InFlight returns how many of the claim's messages are received and not yet answered.
func (c *Claim) InFlight() int { return int(c.inFlight.Load()) }

// Answers returns how many of the claim's deliveries were acked, and how many were nacked.
func (c *Claim) Answers() (acked, nacked uint64) { return c.acked.Load(), c.nacked.Load() }
