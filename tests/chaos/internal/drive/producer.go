package drive

import (
	"context"
	"errors"
	"sync"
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
	topics    []string
	rate      float64 // messages a second
	quota     int

	// turn guards the rest. Whoever else holds it keeps run from publishing, and may publish itself.
	turn      sync.Mutex
	next      workload.ID
	confirmed int
	extra     int // published in bursts
}

// run returns once enough is closed and the quota is confirmed.
func (p *producer) run(ctx context.Context, enough <-chan struct{}) error {
	for began := time.Now(); ; {
		if err := cluster.Sleep(ctx, publishEvery); err != nil {
			return err
		}
		if done, err := p.catchUp(ctx, began, enough); done || err != nil {
			return err
		}
	}
}

func (p *producer) catchUp(ctx context.Context, began time.Time, enough <-chan struct{}) (done bool, err error) {
	p.turn.Lock()
	defer p.turn.Unlock()
	due := int(time.Since(began).Seconds()*p.rate) - int(p.next) + p.extra
	select {
	case <-enough:
		due = p.quota - p.confirmed
		done = due <= 0
	default:
	}
	if due > 0 {
		err = p.publish(ctx, min(due, mostPerCall))
	}
	return done, err
}

// pause waits for the call under way. Until resume is first called, only burst publishes.
func (p *producer) pause() (resume func()) {
	p.turn.Lock()
	return sync.OnceFunc(p.turn.Unlock)
}

// burst publishes on top of the steady rate, during a pause.
func (p *producer) burst(ctx context.Context, count int) error {
	p.extra += count
	return p.publish(ctx, count)
}

func (p *producer) publish(ctx context.Context, count int) error {
	call := history.Publish{First: p.next, Count: count}
	byTopic, ids := make([][]*message.Message, len(p.topics)), map[*message.Message]workload.ID{}
	for range count {
		msg, topic := message.NewMessage(string(p.next.Payload()), p.next.Payload()), p.scenario.Topic(p.next)
		if key := p.scenario.Key(p.next); key != nil {
			millrace.SetKey(msg, key)
		}
		byTopic[topic], ids[msg] = append(byTopic[topic], msg), p.next
		p.next++
	}
	for topic, msgs := range byTopic {
		err := p.publisher.PublishContext(ctx, p.topics[topic], msgs...)
		if partial, ok := errors.AsType[*millrace.PublishError](err); ok {
			for _, failed := range partial.Failed {
				call.Unconfirmed = append(call.Unconfirmed, ids[failed.Message])
			}
		} else if err != nil {
			return err
		}
	}
	call.Returned = history.Now()
	p.confirmed += count - len(call.Unconfirmed)
	return p.events.Add(history.History{Publishes: []history.Publish{call}})
}
