package millrace

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/source"
)

// PartitionStats is the state of one partition that a subscription owns.
type PartitionStats struct {
	Group, Topic string
	Partition    int32

	// Committed is the offset that the broker has confirmed, or -1 if there is none. Lag is the
	// partition's end less Committed or, without a commit, less the oldest unacked offset. The end
	// is asked for every second while Stats or Ready is in use, and otherwise every five.
	Committed, Lag int64

	// InFlight counts the messages that are received and not yet answered. Buffered counts
	// all unacked records that are held, and BufferedBytes is what they take of MaxBufferedBytes.
	InFlight, Buffered, BufferedBytes int

	// Acked and Nacked count deliveries, also of replays, since the partition was claimed.
	Acked, Nacked uint64

	// OldestUnacked is how long the oldest unacked record has been the oldest, or zero if none is held.
	OldestUnacked time.Duration

	// Breaker is the state of the subscription's breaker.
	Breaker BreakerState

	// PausedBy says who holds the partition back.
	PausedBy Pauses

	// RateLimit is the lowest rate that is in force for the partition's subscription or topic, or zero if there is none.
	RateLimit float64

	// InFlightLimit is the lowest limit on messages in flight that SetMaxInFlight, an operator, AdaptiveInFlight or the breaker has
	// put on the partition's subscription or topic. It is zero while only the model and the configured MaxInFlight limit them.
	InFlightLimit int
}

// Pauses has a field for each owner of a pause. A partition runs only while all are false.
type Pauses struct {
	Program  bool // by Subscriber.Pause
	Handler  bool // by PauseFor
	Breaker  bool // by an open breaker, which lets only its probes run
	Operator bool // through SubscriberConfig.Control
}

// BreakerState is the state of a subscription's breaker.
type BreakerState int

// The states of a breaker.
const (
	BreakerOff    BreakerState = iota // there is no SubscriberConfig.Breaker
	BreakerClosed                     // messages run
	BreakerOpen                       // only probes run
)

// String returns "off", "closed" or "open".
func (s BreakerState) String() string {
	switch s {
	case BreakerOff:
		return "off"
	case BreakerClosed:
		return "closed"
	case BreakerOpen:
		return "open"
	}
	return fmt.Sprintf("BreakerState(%d)", int(s))
}

func breakerState(state deliver.FlowState) BreakerState {
	switch {
	case state.Pauses.Breaker:
		return BreakerOpen
	case state.HasBreaker:
		return BreakerClosed
	}
	return BreakerOff
}

// TopicTotals counts what has happened in a Subscriber's subscriptions to one topic. No count ever falls.
type TopicTotals struct {
	Group, Topic               string
	Acked, Nacked              uint64 // deliveries, also of replays
	Rebalances, CommitFailures uint64 // the first join is a rebalance too; a failed commit is tried again
	BreakerOpenings            uint64 // while the member owned a partition of the topic
}

// topicTally is what a Subscriber counts for one topic. It outlasts the topic's subscriptions.
type topicTally struct {
	source.Counters
	claims deliver.ClaimSet // the topic's claims, in all subscriptions
}

// tallies holds a Subscriber's tally of each topic. It has a mutex of its own, because a
// source adds to it under a lock that Ready takes while it holds the Subscriber's.
type tallies struct {
	mu      sync.Mutex
	byTopic map[string]*topicTally
}

// of returns the topic's tally, which it makes at the first call.
func (t *tallies) of(topic string) *topicTally {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byTopic == nil {
		t.byTopic = map[string]*topicTally{}
	}
	if t.byTopic[topic] == nil {
		t.byTopic[topic] = &topicTally{}
	}
	return t.byTopic[topic]
}

func (t *tallies) all() map[string]*topicTally {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.byTopic)
}

// Stats returns one element per partition that each subscription owns, by topic and partition. It asks no broker.
func (s *Subscriber) Stats() []PartitionStats {
	stats := []PartitionStats{}
	for topic, t := range s.tallies.all() {
		for _, c := range t.claims.List() {
			state, flow := c.State(), c.FlowState()
			acked, nacked := c.Answers()
			stats = append(stats, PartitionStats{
				Group: s.config.ConsumerGroup, Topic: topic, Partition: c.Partition(), Committed: state.Committed, Lag: state.Lag,
				InFlight: c.InFlight(), Buffered: state.Records, BufferedBytes: state.Bytes,
				Acked: acked, Nacked: nacked, OldestUnacked: state.OldestFor,
				Breaker: breakerState(flow), PausedBy: Pauses(flow.Pauses), RateLimit: flow.Limits.Rate, InFlightLimit: flow.Limits.InFlight,
			})
		}
	}
	slices.SortFunc(stats, func(a, b PartitionStats) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return stats
}

// Totals returns one element per topic that has been subscribed to or has matched a pattern, by topic. It asks no broker.
func (s *Subscriber) Totals() []TopicTotals {
	totals := []TopicTotals{}
	for topic, t := range s.tallies.all() {
		acked, nacked := t.claims.Answers()
		totals = append(totals, TopicTotals{s.config.ConsumerGroup, topic, acked, nacked, t.Rebalances.Load(), t.CommitFailures.Load(), t.claims.BreakerOpenings()})
	}
	slices.SortFunc(totals, func(a, b TopicTotals) int { return cmp.Compare(a.Topic, b.Topic) })
	return totals
}

// Ready returns nil when there is a subscription, and each is consuming; otherwise why not, such as
// a missing topic, a denied group or lost brokers. A member that owns no partition is
// ready, and so is one in an ordinary rebalance, in a pause or with a stuck message. It asks no broker, and sees a fault within seconds.
func (s *Subscriber) Ready() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errSubscriberClosed
	}
	var errs []error
	for sub := range s.subscriptions {
		if sub.topic == "" {
			continue
		}
		err := errors.New("still connecting")
		if sub.ctx.Err() != nil {
			err = errors.New("stopping")
		} else if src := sub.source.Load(); src != nil {
			err = cmp.Or(src.Ready(), sub.deliveries.Blocked())
		}
		if err != nil {
			err = fmt.Errorf("topic %q: %w", sub.topic, err)
		}
		errs = append(errs, err)
	}
	if len(errs) == 0 {
		return errors.New("there is no subscription")
	}
	return errors.Join(errs...)
}
