package control

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/steer"
)

const (
	// defaultExpiry leaves time for a killed member's session to run out, and for the drain after that.
	defaultExpiry, longestExpiry = 2 * time.Minute, time.Hour
	// planLasts is for how long a Plan can be applied.
	planLasts = time.Hour
)

// Plan is a skip or a rewind that has not been asked for yet. Its fields are for showing; changing them changes nothing.
type Plan struct {
	Group string
	// Live says that the group has members. They work on, so its counts will have moved by the time that it is applied.
	Live bool
	// Moves has one element for each partition. None has a State.
	Moves []Move
	// Key and Timestamp are those of the record to skip.
	Key       []byte
	Timestamp time.Time
	// Queue is where that record is to be parked. For a rewind it is the group's dead-letter queue, if a report names one.
	Queue string
	// Earlier is the last request of the past day for the same record, or for a rewind of the same partitions; or nil.
	Earlier *Request

	request  steer.Request // has no times until it is applied
	group    string
	began    time.Time
	expiry   time.Duration
	settings memberSettings
	wereOpen []string // holds the ids of the requests that were open when the Plan was begun
}

// WithReason returns the Plan with another Reason, for a program that asks why only once it has shown what
// will happen. Both are the same request, so applying both takes effect once.
func (p *Plan) WithReason(reason string) (*Plan, error) {
	if _, err := newNote(p.request.By, reason); err != nil {
		return nil, err
	}
	changed := *p
	changed.request.Reason = reason
	return &changed, nil
}

// newPlan checks what skips and rewinds have in common.
func newPlan(group, by, reason string, expiry time.Duration) (*Plan, error) {
	note, err := newNote(by, reason)
	if expiry < 0 || expiry > longestExpiry {
		err = fmt.Errorf("invalid Expiry: %v is not between 0 and %v", expiry, longestExpiry)
	}
	return &Plan{
		Group: group, group: group, began: time.Now(), expiry: cmp.Or(expiry, defaultExpiry), request: steer.Request{ID: format.NewID(), Note: note},
	}, err
}

// surveyToPlan notes how far the orders were read before it looks at the commits. Any rival that those may not show then makes the request void.
func (k *call) surveyToPlan(p *Plan, scope Scope) (*survey, error) {
	if err := k.log.Sync(k.ctx); err != nil {
		return nil, fmt.Errorf("cannot read the control topic: %w", err)
	}
	k.log.With(func(v store.View) {
		if v.Exists {
			p.request.Seen = v.Read.Offset
			for _, r := range v.Board.Group(p.group).Requests() {
				if r.Open(time.Now()) {
					p.wereOpen = append(p.wereOpen, r.ID)
				}
			}
		}
	})
	// Only a stable group tells who reads what. A long rebalance is not waited for, since it may be the trouble.
	s, err := k.surveyFor(scope)
	for deadline := time.Now().Add(receiptWait); err == nil && len(s.Members) > 0 && !s.Stable() && time.Now().Before(deadline); {
		retry.Sleep(10*receiptPoll, k.ctx.Done())
		s, err = k.surveyFor(scope)
	}
	if err != nil {
		return nil, err
	}
	if err := s.topics[scope.Topic].Err; err != nil {
		return nil, statelog.About(scope.Topic, err)
	}
	p.Live = len(s.Members) > 0
	if found := func() bool { return s.reports.LastReading(scope.Topic) != nil }; !found() { // A stopped group's last report tells how it reads, and where it parks.
		err = s.reports.Update(time.Time{}, found)
	}
	p.settings.isolation = s.isolation(scope.Topic, sarama.ReadCommitted)
	return s, err
}

// checkOwners fails if a live group would not take a request up in one of the partitions.
func (k *call) checkOwners(s *survey, partitions []offsets.TopicPartition) error {
	if !s.Stable() {
		return nil
	}
	deadline := time.Now().Add(receiptWait) // A member that has just joined has yet to report.
	for _, p := range partitions {
		if !slices.Contains(s.Subscribed, p.Topic) {
			return fmt.Errorf("no member reads topic %q, and only members can commit while the group has any; stop the group first", p.Topic)
		}
		owner := s.Owners[p]
		for owner != "" && s.reports.Of(owner) == nil {
			if time.Now().After(deadline) {
				return fmt.Errorf("%s/%d belongs to member %s, which %s; give it Control, or stop the group first", p.Topic, p.Partition, owner, sendsNoReports)
			}
			retry.Sleep(receiptPoll, k.ctx.Done())
			if err := s.readReports(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *survey) target(p offsets.TopicPartition, offset int64) steer.Target {
	return steer.Target{Topic: p.Topic, TopicID: s.topics[p.Topic].ID.ID, Partition: p.Partition, Offset: offset}
}

// earlier returns the last request of the past day that rivals one, or nil.
func (k *call) earlier(group string, request *steer.Request) (last *Request) {
	k.log.With(func(v store.View) {
		for _, r := range v.Board.Group(group).Requests() {
			if r.Rival == nil && r.Rivals(request) && time.Since(r.At) < requestsLast {
				last = new(requestOf(r.Request, r.Answers))
			}
		}
	})
	return last
}
