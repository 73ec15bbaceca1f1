package member

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// conditions carries out the faults of flow control. The member ends each by its own clock,
// so that the driver is free to inflict other faults meanwhile.
type conditions struct {
	config     Config
	subscriber *millrace.Subscriber
	events     *history.Writer
	turns      map[history.Kind]*sync.Mutex // those of one kind take turns, or the end of one would lift the next

	mu        sync.Mutex
	until     map[history.Kind]history.Time // of those that the worker takes part in
	throttled map[workload.ID]int           // how many more times each message is to call PauseFor
}

func newConditions(config Config, subscriber *millrace.Subscriber, events *history.Writer) *conditions {
	c := &conditions{
		config: config, subscriber: subscriber, events: events,
		turns: map[history.Kind]*sync.Mutex{}, until: map[history.Kind]history.Time{}, throttled: map[workload.ID]int{},
	}
	for _, kind := range history.FlowKinds {
		c.turns[kind] = &sync.Mutex{}
	}
	return c
}

// follow runs for as long as the process. A member that stops leaves its conditions in force.
func (c *conditions) follow(imposed <-chan history.Condition) {
	for condition := range imposed {
		go func() {
			if err := c.undergo(condition); err != nil {
				log.Fatalf("%s: %v", condition.Kind, err)
			}
		}()
	}
}

func (c *conditions) undergo(condition history.Condition) error {
	c.turns[condition.Kind].Lock()
	defer c.turns[condition.Kind].Unlock()
	if history.Now() >= condition.Until {
		return nil
	}
	if condition.Kind == history.Outage { // it is recorded first, so that no call is refused outside one
		c.record(condition)
	}
	c.mu.Lock()
	c.until[condition.Kind] = condition.Until
	c.mu.Unlock()
	if condition.Kind == history.Outage || condition.Kind == history.PauseFor {
		return nil
	}

	if err := c.set(condition); err != nil {
		return err
	}
	c.record(condition)
	time.Sleep(condition.Until.Sub(history.Now()))
	return c.lift(condition)
}

func (c *conditions) set(condition history.Condition) error {
	switch scope := condition.Scope; {
	case condition.Kind != history.Pause:
		return c.limit(condition, condition.Limit)
	case scope.Except:
		c.subscriber.Pause("")
		c.subscriber.Resume(c.topicOf(scope), scope.Partitions...)
	default:
		c.subscriber.Pause(c.topicOf(scope), scope.Partitions...)
	}
	return nil
}

func (c *conditions) lift(condition history.Condition) error {
	switch scope := condition.Scope; {
	case condition.Kind != history.Pause:
		return c.limit(condition, 0)
	case scope.Except:
		c.subscriber.Resume("")
	default:
		c.subscriber.Resume(c.topicOf(scope), scope.Partitions...)
	}
	return nil
}

func (c *conditions) limit(condition history.Condition, n int) error {
	if condition.Kind == history.Rate {
		return c.subscriber.SetMaxRate(c.topicOf(condition.Scope), float64(n))
	}
	return c.subscriber.SetMaxInFlight(c.topicOf(condition.Scope), n)
}

func (c *conditions) topicOf(scope history.Scope) string {
	if !scope.Narrow {
		return ""
	}
	return c.config.Group.Topics[scope.Topic]
}

func (c *conditions) record(condition history.Condition) {
	condition.Process, condition.Since = c.config.Process, history.Now()
	if err := c.events.Add(history.History{Conditions: []history.Condition{condition}}); err != nil {
		log.Fatalf("cannot record %v: %v", condition, err)
	}
}

func (c *conditions) holds(kind history.Kind) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return history.Now() < c.until[kind]
}

// throttle calls PauseFor if that is asked for, and reports whether it did. The message then calls it briefly in
// its next runs too, so often that it would be parked if such a run spent an attempt.
func (c *conditions) throttle(ctx context.Context, d *history.Delivery) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	until := c.until[history.PauseFor]
	switch left := until.Sub(history.Now()); {
	case left > 0:
		millrace.PauseFor(ctx, left)
		scope := history.Scope{Narrow: c.config.Scenario.Reading == workload.PerTopic, Topic: workload.TopicOf(d.Partition)}
		c.record(history.Condition{Kind: history.PauseFor, Scope: scope, Until: until})
		c.until[history.PauseFor], c.throttled[d.ID] = 0, workload.MaxAttempts-1
	case c.throttled[d.ID] > 0:
		millrace.PauseFor(ctx, time.Millisecond)
		c.throttled[d.ID]--
	default:
		return false
	}
	return true
}
