package drive

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	publishEvery = 250 * time.Millisecond
	mostPerCall  = 2000
)

// producer publishes a scenario's messages at a steady rate, and catches up after an outage.
// It does not send an unconfirmed message again, so none may be in the log twice.
type producer struct {
	publisher *millrace.Publisher
	events    *history.Writer
	scenario  workload.Scenario
	topic     string
	rate      float64 // messages a second
	quota     int

	next      workload.ID
	confirmed int
}

// run returns once enough is closed and the quota is confirmed.
func (p *producer) run(ctx context.Context, enough <-chan struct{}) error {
	for began := time.Now(); ; {
		if err := cluster.Sleep(ctx, publishEvery); err != nil {
			return err
		}
		due := int(time.Since(began).Seconds()*p.rate) - int(p.next)
		select {
		case <-enough:
			if due = p.quota - p.confirmed; due <= 0 {
				return nil
			}
		default:
		}
		if due > 0 {
			if err := p.publish(ctx, min(due, mostPerCall)); err != nil {
				return err
			}
		}
	}
}

func (p *producer) publish(ctx context.Context, count int) error {
	call := history.Publish{First: p.next, Count: count}
	msgs, ids := make([]*message.Message, count), map[*message.Message]workload.ID{}
	for i := range msgs {
		msgs[i] = message.NewMessage(string(p.next.Payload()), p.next.Payload())
		if key := p.scenario.Key(p.next); key != nil {
			millrace.SetKey(msgs[i], key)
		}
		ids[msgs[i]] = p.next
		p.next++
	}
	err := p.publisher.PublishContext(ctx, p.topic, msgs...)
	if partial, ok := errors.AsType[*millrace.PublishError](err); ok {
		for _, failed := range partial.Failed {
			call.Unconfirmed = append(call.Unconfirmed, ids[failed.Message])
		}
	} else if err != nil {
		return err
	}
	call.Returned = history.Now()
	p.confirmed += count - len(call.Unconfirmed)
	return p.events.Add(history.History{Publishes: []history.Publish{call}})
}
