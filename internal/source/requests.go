package source

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/steer"
)

// This file applies an operator's skips and rewinds. A request takes effect only between two claims, when nothing is in flight:
//
//  1. The claim that sees it drains, commits and ends. The partition is then granted again, to this member or another.
//  2. The next claim begins at the changed commit, and delivers nothing until the broker has stored that.
//  3. That commit names the request, and the group's generation fences it. So no later claim applies the request again.

const (
	// requestPatience is how long the control topic, the log or the dead-letter queue may each hold up a partition for a request.
	requestPatience = 10 * time.Second
	// refreshRest is the pause before a live claim asks an unreachable control topic again.
	refreshRest = time.Second
)

// dueStep is a request that a claim is to apply, with what it does.
type dueStep struct {
	steer.Step
	request *steer.Request
	offset  int64 // is the request's, in this partition
}

// mustReach returns the End that a stored commit needs in order to hold the step.
func (step *dueStep) mustReach() int64 {
	if step.request.OfOneRecord() {
		return step.offset + 1
	}
	return step.To.Offset
}

// awaitRequest returns once the claim is draining. It begins that drain when a request can be applied.
func (s *Source) awaitRequest(c *Claim) {
	for s.config.Steering != nil && !retry.Stopped(c.Draining()) {
		due, changed := s.config.Steering.Due(c.grant.TopicPartition, c.applied)
		if due == nil {
			select {
			case <-changed:
			case <-c.Draining():
			}
			continue
		}
		from, _ := c.buffer.ToCommit()
		step, err := s.nextStep(c, from)
		switch {
		case err != nil:
			retry.Sleep(refreshRest, c.Draining())
		case step != nil:
			c.logger.Info("Draining the partition for an operator's request", step.fields())
			if step.request.OfOneRecord() {
				c.toSkip.Store(&step.offset)
			}
			c.drain()
		}
	}
	<-c.Draining()
}

// nextStep returns the oldest request that can be applied to a commit, or nil. It refuses those before that one.
// It fails if it cannot tell which requests are open, or the claim is no longer live.
func (s *Source) nextStep(c *Claim, from offsets.Commit) (*dueStep, error) {
	steering, partition := s.config.Steering, c.grant.TopicPartition
	if steering == nil {
		return nil, nil
	}
	if due, _ := steering.Due(partition, c.applied); due == nil {
		return nil, nil
	}
	ctx, cancel := conn.Within(c.draining, requestPatience)
	defer cancel()
	if err := steering.Refresh(ctx); err != nil { // The last owner may have read further, and have answered or passed the request.
		return nil, err
	}
	for {
		due, _ := steering.Due(partition, c.applied)
		if due == nil {
			return nil, nil
		}
		step, err := s.prepare(c, due, from)
		if err == nil {
			return step, nil
		}
		if !s.refuse(c, due, err) {
			return nil, err
		}
	}
}

func (s *Source) prepare(c *Claim, request *steer.Request, from offsets.Commit) (*dueStep, error) {
	if request.Action == steer.Park && !s.config.HasDeadLetters {
		return nil, steer.Refusal("the member has no DeadLetters to park the record in")
	}
	target, _ := request.Target(c.grant.TopicPartition)
	step := &dueStep{request: request, offset: target.Offset}
	ctx, cancel := conn.Within(c.draining, requestPatience)
	defer cancel()
	var failure error // is that of the last try
	for backoff := retry.NewBackoff(0, time.Second); ; backoff.Wait(ctx.Done()) {
		err := s.hub.do(ctx, func() (err error) {
			step.Step, err = steer.Prepare(s.hub.control, request, target, from)
			return err
		})
		switch {
		case err == nil && request.OfOneRecord() && !s.hub.store.Keeps(commit.Commit{Commit: step.To, Began: c.topic.start.beginning(), Request: request.ID}, target.Offset):
			return nil, steer.ErrNoRoom
		case err == nil:
			return step, nil
		case ctx.Err() != nil:
			return nil, errors.Join(err, failure)
		case steer.IsRefusal(err) || !logread.Retriable(err):
			return nil, err
		}
		failure = err
	}
}

// refuse answers that a request changes nothing, and reports whether it has. A claim that is not live leaves the request to the next.
func (s *Source) refuse(c *Claim, request *steer.Request, why error) bool {
	if !c.Live() {
		return false
	}
	c.logger.Error("An operator's request is refused", why, watermill.LogFields{"request": request.ID, "action": request.Action, "by": strconv.Quote(request.By)})
	s.config.Steering.Answer(request, c.grant.TopicPartition, steer.Answer{Refusal: why.Error()})
	return true
}

// apply commits the step at which a claim's buffer has begun, and reports whether the broker has confirmed that.
// Otherwise the claim is given up, so that it commits nothing more.
//
// The request's expiry no longer counts here. A commit that has got no answer may be stored, so a live claim must not go back to the old one.
func (s *Source) apply(c *Claim, step *dueStep) bool {
	if step.request.Action == steer.Park {
		parking, cancel := conn.Within(c.draining, requestPatience)
		defer cancel()
		if err := s.consumer.Park(parking, c, step.Record, step.request.Cause()); err != nil {
			s.refuse(c, step.request, fmt.Errorf("the record stays, since it cannot be parked: %w", err))
			c.grant.GiveUp()
			return false
		}
	}
	c.buffer.Revise()
	if err := c.entry.Load().Flush(c.Draining()); err != nil {
		if errors.Is(err, commit.ErrAcksTooLong) {
			s.refuse(c, step.request, steer.ErrNoRoom)
		} else if !logread.Retriable(err) {
			s.refuse(c, step.request, fmt.Errorf("cannot commit: %w", err))
		}
		c.grant.GiveUp()
		return false
	}
	c.logger.Info("Applied an operator's request", step.fields())
	s.config.Steering.Answer(step.request, c.grant.TopicPartition, steer.Answer{Effect: &step.Effect})
	return true
}

func (step *dueStep) fields() watermill.LogFields {
	r := step.request
	return watermill.LogFields{
		"request": r.ID, "action": r.Action, "kafka_partition_offset": step.offset, "by": strconv.Quote(r.By), "reason": strconv.Quote(r.Reason),
		"passed": step.Effect.Passed, "repeated": step.Effect.Repeated,
	}
}

// ToSkip returns the record for whose skipping the claim drains, if that is why.
func (c *Claim) ToSkip() (offset int64, ok bool) {
	if toSkip := c.toSkip.Load(); toSkip != nil {
		return *toSkip, true
	}
	return 0, false
}

// PassedSince reports whether a request has been applied since an earlier claim of the partition, and the record at offset is now finished.
func (c *Claim) PassedSince(earlier *Claim, offset int64) bool {
	finished, _ := c.buffer.ToCommit()
	return c.applied != earlier.applied && finished.Has(offset)
}

// rewindIsDue reports whether the next request for a claim that has not begun would replace its commit.
func (s *Source) rewindIsDue(c *Claim, from origin) bool {
	if s.config.Steering == nil {
		return false
	}
	due, _ := s.config.Steering.Due(c.grant.TopicPartition, from.request)
	return due != nil && !due.OfOneRecord()
}

// appliedRequests returns the request that each commit of a job's topics names. It returns nil without Steering, and at the stop.
func (s *Source) appliedRequests(topics []*topic) map[offsets.TopicPartition]string {
	for backoff := s.config.backoff(); s.config.Steering != nil; {
		var commits map[offsets.TopicPartition]commit.Commit
		err := s.hub.do(s.stop, func() (err error) {
			commits, err = s.hub.store.FetchAll()
			return err
		})
		if err == nil {
			applied := map[offsets.TopicPartition]string{}
			for p, stored := range commits {
				if stored.Request != "" && slices.ContainsFunc(topics, func(t *topic) bool { return t.name == p.Topic }) {
					applied[p] = stored.Request
				}
			}
			return applied
		}
		if s.stop.Err() == nil {
			s.config.Logger.Error("Cannot tell whether the job has been rewound; will try again", err, nil)
		}
		if !backoff.Wait(s.stop.Done()) {
			break
		}
	}
	return nil
}

// Expire ends the drain before DrainTimeout.
func (c *Claim) Expire() { c.expire() }

// MemberID returns the coordinator's name for the member, or "" while it is in no generation. It needs a group.
func (s *Source) MemberID() string { return s.hub.roster.Identity().MemberID }
