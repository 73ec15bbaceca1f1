package deliver

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

// This file is the deliveries' part in an operator's skip.

// skipPoll is how often a claim that drains for a skip looks at what is still in flight.
const skipPoll = 50 * time.Millisecond

var errKeyBusy = errors.New("the queue cannot be read, or is releasing the held messages of the record's key")

// countRunning adds a message that is delivered by itself to the sum of those in flight, or takes it out if sign is -1.
func (c *Claim) countRunning(a Attempt, sign int64) {
	if c.subscription.config.Steered && a.Context.Replay == nil {
		c.runningSum.Add(sign * (a.Context.Record.Offset + 1))
	}
}

// onlyRunning returns the live record that is in flight, if nothing else is and it is in no batch.
// A message leaves the sum before it leaves the count, so the sum of a draining claim is settled once the count is 1.
func (c *Claim) onlyRunning() (offset int64, ok bool) {
	alone := c.inFlight.Load() == 1
	offset = c.runningSum.Load() - 1
	return offset, alone && offset >= 0
}

// cutDrainShort expires a claim that drains for a skip, as soon as it waits for that record alone.
// A message is counted only after it is sent, so one look does not prove that.
func (c *Claim) cutDrainShort() {
	offset, ok := c.ToSkip()
	for looks := 0; ok && retry.Sleep(skipPoll, c.Expired()); {
		looks++
		if running, alone := c.onlyRunning(); !alone || running != offset {
			looks = 0
		}
		if looks == 2 {
			c.Expire()
		}
	}
}

// Park moves a record to the dead-letter queue, for a claim that has yet to deliver. Under transactions, the dead letter is in the claim's next commit.
func (s *Subscription) Park(ctx context.Context, owned *source.Claim, record *sarama.ConsumerMessage, cause error) error {
	c := s.Open(owned)
	defer c.Close()
	delivery := &Context{values: s.decoder.valuesOf(record, nil), Record: record, Origin: &c.origin}
	err := parkSkipped(ctx, s.config.DeadLetters, delivery, cause)
	if err == nil && c.Transacts() {
		c.Keep(delivery.seal(), func() {})
	}
	return err
}

// ParkFromOutside is Subscription.Park for a group that has no members.
func ParkFromOutside(ctx context.Context, queue replay.Link, group string, record *sarama.ConsumerMessage, cause error) error {
	feed := queue.Open(replay.Claim{Source: replay.Source{Group: group, Topic: record.Topic, Partition: record.Partition}, Wake: func() {}})
	defer feed.Close(ctx.Done())
	origin := &Origin{Group: group, ReplayTopic: queue.Topic(), Feed: feed}
	return parkSkipped(ctx, queue, &Context{values: context.WithoutCancel(ctx), Record: record, Origin: origin}, cause)
}

// parkSkipped first waits until the queue knows where the record belongs among the dead letters of its key.
func parkSkipped(ctx context.Context, queue replay.Link, delivery *Context, cause error) error {
	end := delivery.Within(ctx)
	defer end()
	for {
		switch delivery.Origin.Feed.Admit(delivery.Record) {
		case replay.Pass:
			return nil
		case replay.Run, replay.Hold:
			err := queue.ParkUnscheduled(delivery, cause)
			if err != nil && ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		case replay.Wait:
		}
		if !retry.Sleep(skipPoll, ctx.Done()) {
			return errKeyBusy
		}
	}
}
