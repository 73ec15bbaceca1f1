package millrace

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/flow"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/steer"
)

// Pause starts no more messages of the topic, or of just the given partitions. Messages that a handler has received
// go on, and so do idle calls. The member stays in its group and ready, and commits what is acked.
//
// An empty topic means all, and a list or a pattern is read as Subscribe reads it. The pause holds for later
// subscriptions and through rebalances, in this Subscriber only. Of the calls of Pause and Resume that cover a partition, the
// last holds. Pause does not wait, and may be called from a handler. A bad topic or partition is logged, and changes nothing.
func (s *Subscriber) Pause(topic string, partitions ...int32) { s.setPaused(topic, partitions, true) }

// Resume undoes Pause for the topic, or for just the given partitions. It ends no PauseFor, and no pause of the breaker or an operator.
func (s *Subscriber) Resume(topic string, partitions ...int32) { s.setPaused(topic, partitions, false) }

func (s *Subscriber) setPaused(topic string, partitions []int32, paused bool) {
	call, done := "Resume", "Resumed"
	if paused {
		call, done = "Pause", "Paused"
	}
	fields := watermill.LogFields{"topic": topic}
	if len(partitions) > 0 {
		fields["kafka_partitions"] = slices.Clone(partitions)
	}
	topics, err := parseFlowTopics(topic)
	if err == nil && len(partitions) > 0 && slices.Min(partitions) < 0 {
		err = fmt.Errorf("invalid partition: %d is negative", slices.Min(partitions))
	}
	if err != nil {
		s.logger.Error(call+" has changed nothing", err, fields)
		return
	}

	if len(partitions) == 0 {
		partitions = []int32{flow.EveryPartition}
	}
	changed := s.steering.change(func(settings *flow.Settings) {
		for _, partition := range partitions {
			settings.SetPaused(topics, partition, paused)
		}
	})
	if changed {
		s.logger.Info(done, fields)
	}
}

// SetMaxRate replaces SubscriberConfig.MaxRate at once, for the topic's present and later subscriptions. Zero means no limit.
//
// An empty topic means all, and drops the limits that were set for single topics. For a subscription to
// several topics, give what Subscribe was given. One of those topics gets a limit of its own, beneath the subscription's.
func (s *Subscriber) SetMaxRate(topic string, perSecond float64) error {
	topics, err := parseFlowTopics(topic)
	if err != nil {
		return err
	}
	if err := checkRate(perSecond); err != nil {
		return err
	}
	if s.steering.change(func(settings *flow.Settings) { settings.SetRate(topics, finiteRate(perSecond)) }) {
		s.logger.Info("Set the rate limit", watermill.LogFields{"topic": topic, "max_rate": finiteRate(perSecond)})
	}
	return nil
}

// SetMaxInFlight replaces SubscriberConfig.MaxInFlight at once, and reads topic as SetMaxRate does. Zero goes back to the configured
// value. Messages beyond a lower limit go on, and no more start until enough are answered. It needs KeyConcurrent or Unordered.
// The first limit on one topic of several does not count the messages that are in flight already.
func (s *Subscriber) SetMaxInFlight(topic string, n int) error {
	topics, err := parseFlowTopics(topic)
	if err != nil {
		return err
	}
	if err := check.NotNegative("MaxInFlight", n); err != nil {
		return err
	}
	if model := s.config.ConsumerModel; !model.finishesUnordered() {
		return fmt.Errorf("invalid MaxInFlight: the %s model would ignore it; SetMaxInFlight needs a ConsumerModel of KeyConcurrent or Unordered", model)
	}
	if s.steering.change(func(settings *flow.Settings) { settings.SetInFlight(topics, n) }) {
		s.logger.Info("Set the in-flight limit", watermill.LogFields{"topic": topic, "max_in_flight": n})
	}
	return nil
}

// PauseFor serves a Retry-After: the subscription that ctx is from starts nothing for d. If the handler then fails, that
// spends no attempt and does not count for the breaker, and the message comes again after the pause. A dlq.Permanent error is still parked.
//
// ctx is that of a message, a batch or an idle call; with any other, PauseFor does nothing. It does not wait, and
// never shortens an earlier pause. A d of zero or less, as from a time that has passed, means 100 ms.
func PauseFor(ctx context.Context, d time.Duration) {
	if d <= 0 {
		d = 100 * time.Millisecond
	}
	if delivery := deliver.ContextOf(ctx); delivery != nil {
		delivery.PauseFor(d)
	}
}

// parseFlowTopics reads the topic that was given to Pause or to a setter.
func parseFlowTopics(topic string) (flow.Topics, error) {
	if topic == "" {
		return flow.Topics{}, nil
	}
	selection, err := group.ParseSelection(topic)
	if err != nil {
		return flow.Topics{}, fmt.Errorf("invalid topic %q: %w", topic, err)
	}
	return flowTopics(selection), nil
}

func flowTopics(selection group.Selection) flow.Topics {
	name := strings.Join(selection.Names, ",")
	if selection.Pattern != nil {
		name = selection.Pattern.String()
	}
	return flow.Topics{Name: name, Selects: selection.Selects}
}

// steering keeps a Subscriber's pauses and limits, and puts them in force in each of its subscriptions.
type steering struct {
	mu            sync.Mutex
	settings      deliver.Settings
	subscriptions []*deliver.Subscription
}

func (s *steering) add(sub *deliver.Subscription) {
	s.mu.Lock()
	s.subscriptions = append(s.subscriptions, sub)
	log := sub.Apply(s.settings)
	s.mu.Unlock()
	log()
}

func (s *steering) remove(sub *deliver.Subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscriptions = slices.DeleteFunc(s.subscriptions, func(other *deliver.Subscription) bool { return other == sub })
}

// change edits the program's settings, and reports whether they differ afterwards.
func (s *steering) change(edit func(*flow.Settings)) bool {
	return s.update(func() bool {
		before := s.settings.Program
		edit(&s.settings.Program)
		return !s.settings.Program.Equal(before)
	})
}

// obey replaces the operators' orders.
func (s *steering) obey(orders steer.Orders) {
	s.update(func() bool {
		s.settings.Orders, s.settings.Ordered = orders, orders.Settings()
		return true
	})
}

// update calls edit under the mutex, and puts the settings in force if edit reports a change.
func (s *steering) update(edit func() (changed bool)) bool {
	s.mu.Lock()
	changed := edit()
	var logs []func()
	if changed {
		for _, sub := range s.subscriptions {
			logs = append(logs, sub.Apply(s.settings))
		}
	}
	s.mu.Unlock()
	for _, log := range logs {
		log()
	}
	return changed
}
