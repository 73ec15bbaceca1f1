package millrace

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/steer"
)

// Control is a *control.Client. Do not call or implement its method, which may change.
type Control interface {
	SubscriberLink() steer.Link
}

func (c SubscriberConfig) validateControl() error {
	switch {
	case c.Control == nil:
		return nil
	case c.Control.SubscriberLink() == nil:
		return errors.New("invalid Control: the Client is not from control.New")
	case c.ConsumerGroup == "":
		return errors.New("invalid Control: operators steer groups, so it needs a ConsumerGroup")
	}
	return nil
}

// operators is a Subscriber's session with its Control, which lasts for as long as it has subscriptions.
type operators struct {
	mu      sync.Mutex
	users   int
	session steer.Session
}

// joinOperators returns the session for one more subscription, or nil without Control. leave must follow.
func (s *Subscriber) joinOperators() (_ steer.Session, leave func()) {
	if s.config.Control == nil {
		return nil, func() {}
	}
	o := &s.operators
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.users == 0 {
		o.session = s.config.Control.SubscriberLink().Join(steer.Member{
			Group: s.config.ConsumerGroup, Obey: s.steering.obey, Report: s.report,
			Logger: s.logger.With(watermill.LogFields{"consumer_group": s.config.ConsumerGroup}),
		})
	}
	o.users++
	return o.session, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.users--
		if o.users == 0 {
			o.session.Leave()
		}
	}
}

// report returns what the Subscriber tells its operators.
func (s *Subscriber) report() steer.Report {
	config := &s.config
	report := steer.Report{
		Model: config.ConsumerModel.String(), LimitsInFlight: config.ConsumerModel.finishesUnordered(),
		ReadCommitted: config.OverwriteSaramaConfig.Consumer.IsolationLevel == sarama.ReadCommitted,
	}
	if config.DeadLetters != nil {
		queue := config.DeadLetters.SubscriberLink()
		report.Queue, report.HoldsKeys = queue.Topic(), queue.HoldsKeys()
	}
	for _, sub := range s.others(func(sub *subscription) bool { return sub.source.Load() != nil }) {
		report.MemberID = cmp.Or(report.MemberID, sub.source.Load().MemberID())
		report.Topics = append(report.Topics, sub.source.Load().Topics()...)
		report.Partitions = append(report.Partitions, sub.deliveries.Reports()...)
	}
	slices.Sort(report.Topics)
	report.Topics = slices.Compact(report.Topics)
	return report
}
