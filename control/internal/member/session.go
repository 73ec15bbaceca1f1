// Package member is a running Subscriber's use of the control topic: it obeys the orders, hands out the requests, and reports.
package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/steer"
	"github.com/millrace/millrace/internal/tasks"
)

// lateAnswers is for how long after its expiry a request is still answered, if a commit shows that it has taken effect.
const lateAnswers = time.Hour

// Config is what the sessions of one control client share.
type Config struct {
	Topic  string
	Name   string // names the process for people
	Tasks  *tasks.Group
	Log    *store.Log
	Writer *store.Writer
	// StartAfter is how long a member waits for a topic that it cannot read. Zero means for ever.
	StartAfter time.Duration
}

// session implements steer.Session.
type session struct {
	Config
	member  steer.Member
	ctx     context.Context // ends at Leave
	cancel  context.CancelFunc
	running sync.WaitGroup
	started chan struct{}
	news    chan struct{} // is signalled when there is something to write

	mu      sync.Mutex  // is taken after the Log's
	read    steer.Place // is up to where the orders are in force
	answers map[format.Key]*answer
}

// answer is one that this member has given. It is kept until its request has expired, so that the member never takes that up again.
type answer struct {
	steer.Answer
	expires time.Time
	stored  bool
}

// Join starts a member's session.
func Join(config Config, member steer.Member) steer.Session {
	s := &session{Config: config, member: member, started: make(chan struct{}), news: make(chan struct{}, 1), answers: map[format.Key]*answer{}}
	// The session outlasts a client that is closed too soon, so that a pause still runs out and StartAfter still ends.
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.running.Go(s.obey)
	for _, write := range []func(context.Context){s.keepReporting, s.keepSweeping} {
		s.running.Go(func() {
			ctx, cancel := config.Tasks.Bind(s.ctx)
			defer cancel()
			write(ctx)
		})
	}
	return s
}

func (s *session) Leave() {
	s.cancel()
	s.running.Wait()
}

func (s *session) Started() <-chan struct{} { return s.started }

func (s *session) Err() (err error) {
	if retry.Stopped(s.started) {
		return nil
	}
	s.Log.With(func(v store.View) { err = v.Err })
	return fmt.Errorf("the member joins its group once it has read the control topic %q: %w",
		s.Topic, cmp.Or(context.Cause(s.Tasks.Context()), err, errors.New("no answer yet")))
}

func (s *session) ReportSoon() { retry.Signal(s.news) }

func (s *session) Refresh(ctx context.Context) error { return s.Log.Sync(ctx) }

// obey puts the orders in force, at first and after each change.
func (s *session) obey() {
	defer s.Log.Follow()()
	s.awaitFirstReading()
	var inForce steer.Orders
	for first := true; s.ctx.Err() == nil; first = false {
		var (
			orders steer.Orders
			view   store.View
			newest int64
		)
		s.Log.With(func(v store.View) {
			group := v.Board.Group(s.member.Group)
			orders, newest, view = group.InForce(time.Now()), group.NewestOrder(), v
		})
		if first || !slices.Equal(orders, inForce) {
			s.member.Obey(orders)
			s.logChanges(inForce, orders)
			inForce = orders
			s.ReportSoon()
		}
		if first {
			close(s.started)
		}
		s.noteRead(view.Read, newest)
		select {
		case <-view.Changed:
		case <-nextEnd(orders):
		case <-s.ctx.Done():
		}
	}
}

// awaitFirstReading returns once the Log has all that was written before the member began, or else after StartAfter.
func (s *session) awaitFirstReading() {
	ctx := s.ctx
	if s.StartAfter > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.StartAfter)
		defer cancel()
	}
	var failure error
	for backoff := retry.NewBackoff(100*time.Millisecond, 2*time.Second); ctx.Err() == nil; backoff.Wait(ctx.Done()) {
		err := s.Log.Sync(ctx)
		if err == nil {
			return
		}
		if failure == nil && ctx.Err() == nil {
			failure = err
			s.member.Logger.Error("The member stays out of its group until it has read the control topic, which may hold a pause", err, nil)
		}
	}
	if s.ctx.Err() == nil {
		s.member.Logger.Error("StartAnywayAfter is over, so the member starts without knowing what is paused", cmp.Or(failure, ctx.Err()), nil)
	}
}

// noteRead reports at once if the group has had a new order, also one that changes nothing, since its operator waits for that.
func (s *session) noteRead(read steer.Place, newest int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.read.TopicID != read.TopicID || s.read.Offset <= newest {
		s.ReportSoon()
	}
	s.read = read
}

// nextEnd returns a channel that fires when the first of the pauses runs out, or nil.
func nextEnd(orders steer.Orders) <-chan time.Time {
	var first time.Time
	for _, o := range orders {
		if !o.Until.IsZero() && (first.IsZero() || o.Until.Before(first)) {
			first = o.Until
		}
	}
	if first.IsZero() {
		return nil
	}
	return time.After(time.Until(first))
}

func (s *session) logChanges(before, after steer.Orders) {
	log := func(text string, orders, except steer.Orders) {
		for _, o := range orders {
			if slices.Contains(except, o) {
				continue
			}
			fields := watermill.LogFields{"order": o.Kind, "topic": o.Topic, "by": strconv.Quote(o.By), "reason": strconv.Quote(o.Reason)}
			if o.Partition != steer.EveryPartition {
				fields["kafka_partition"] = o.Partition
			}
			if !o.Until.IsZero() {
				fields["until"] = o.Until
			}
			if o.Kind == steer.Rate || o.Kind == steer.InFlight {
				fields["limit"] = o.Limit
			}
			s.member.Logger.Info(text, fields)
		}
	}
	log("An operator's order has ended", before, after)
	log("An operator's order is in force", after, before)
}

func (s *session) Due(partition offsets.TopicPartition, applied string) (due *steer.Request, changed <-chan struct{}) {
	var unanswered *steer.Request
	s.Log.With(func(v store.View) {
		if changed = v.Changed; !v.Exists { // The requests have gone with their topic, where no operator can see them.
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		answered := func(id string) bool { return s.answers[format.AnswerKey(s.member.Group, id, partition)] != nil }
		group := v.Board.Group(s.member.Group)
		due = group.Due(partition, applied, time.Now(), answered)
		if r := group.Request(applied); r != nil && !answered(applied) && time.Since(r.Expires) < lateAnswers {
			if _, stored := r.Answers[partition]; !stored {
				unanswered = r.Request
			}
		}
	})
	if unanswered != nil { // The last owner has ended between its commit and its answer.
		s.Answer(unanswered, partition, steer.Answer{})
	}
	return due, changed
}

func (s *session) Answer(request *steer.Request, partition offsets.TopicPartition, given steer.Answer) {
	given.By, given.At = s.Name, time.Now().UTC()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answers[format.AnswerKey(s.member.Group, request.ID, partition)] = &answer{Answer: given, expires: request.Expires.Add(lateAnswers)}
	s.ReportSoon()
}
