package deliver

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/ThreeDotsLabs/watermill"
)

// This file is the way out for a subscription that has a Config.Handler: the model's own goroutine calls it.

var errExited = errors.New("the handler has ended its goroutine")

func (c *Claim) callsDirectly() bool { return c.origin.expired != nil }

// call runs the handler on an attempt's message, and answers the message as a Router would: an Ack or Nack of the handler's own stands.
//
// If the handler ends its goroutine, call ends the attempt as nacked, and does not return. Its callers must defer what they owe.
func (c *Claim) call(a Attempt) (result Outcome) {
	if !c.maySend(a) {
		return c.Unsent(a)
	}
	c.inFlight.Add(1)
	c.countRunning(a, 1)
	returned := false
	defer func() {
		c.countRunning(a, -1)
		c.inFlight.Add(-1)
		if returned {
			return
		}
		if r := recover(); r != nil {
			result = c.answer(a, fmt.Errorf("panic: %v\n\n%s", r, debug.Stack()))
			return
		}
		c.answer(a, errExited)
		c.End(a, Nacked)
	}()
	err := c.subscription.config.Handler(a.Message)
	returned = true
	return c.answer(a, err)
}

// answer turns the handler's error into the attempt's outcome.
func (c *Claim) answer(a Attempt, err error) Outcome {
	if err != nil && !errors.Is(err, context.Canceled) {
		c.logFailure(a, err)
		a.Context.NoteError(err)
	}
	switch {
	case isClosed(c.origin.expired): // A handler may return nil just because its context has ended.
		a.Message.Nack()
		return a.UnlessCounted(Abandoned)
	case err != nil && c.Transacts(): // The run's outputs are dropped, so an ack of its own would commit the message without them.
		a.Message.Nack()
	case err == nil && a.Message.Ack(), err != nil && !a.Message.Nack():
		return Acked
	}
	return a.UnlessCounted(Nacked)
}

func (c *Claim) logFailure(a Attempt, err error) {
	c.Logger().Error("The handler failed", err, watermill.LogFields{"message_uuid": a.Message.UUID, "kafka_partition_offset": a.Context.Record.Offset})
}

// AwaitCallbacks returns once OnUnmarshalError is not running for the claim, which must have expired.
func (c *Claim) AwaitCallbacks() {
	c.rejecting.Lock()
	defer c.rejecting.Unlock()
}
