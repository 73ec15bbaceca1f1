package demo

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/retry"
)

const (
	storePartitions = 6
	billingHandler  = "bill-order"
	// An order comes about each orderEvery, and one in untaxedOneIn fails.
	orderEvery   = 200 * time.Millisecond
	untaxedOneIn = 30
)

// store is a service with a bad day behind it, for the console to show. One of its groups bills orders, and the other is paused.
type store struct {
	*demo
	queue   *dlq.Queue
	control *control.Client
}

func (d *demo) storeTopic() string   { return d.name("orders") }
func (d *demo) storeQueue() string   { return d.name("orders.dlq") }
func (d *demo) billingGroup() string { return d.name("billing") }
func (d *demo) emailGroup() string   { return d.name("order-emails") }

// keepStore runs the store until ctx ends. Once its past is in place, keepStore runs then beside it.
func (d *demo) keepStore(ctx context.Context, then func(context.Context) error) (err error) {
	if err := errors.Join(d.createTopic(ctx, d.storeTopic(), storePartitions), d.createTopic(ctx, d.storeQueue(), 1)); err != nil {
		return err
	}
	s, letters := &store{demo: d}, pastLetters(time.Now())
	if err := s.writePast(ctx, letters); err != nil {
		return err
	}
	if s.queue, err = dlq.New(dlq.Config{Brokers: d.brokers, Topic: d.storeQueue(), HoldKeys: true, RetryInterval: 20 * time.Millisecond}, nil); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.queue.Close()) }()
	if s.control, err = control.New(control.Config{Brokers: d.brokers, Topic: d.controlTopic(), Name: "store-1"}, nil); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.control.Close()) }()
	pause := control.PauseOptions{By: "on-call", Reason: "The mail provider is rate-limiting us. Resume once the quota is raised."}
	if _, err := s.control.Pause(ctx, control.Scope{Group: d.emailGroup()}, pause); err != nil {
		return err
	}

	tasks, running := errgroup.WithContext(ctx)
	tasks.Go(func() error { return s.consume(running, d.billingGroup(), billingHandler, bill, s.queue) })
	tasks.Go(func() error {
		return s.consume(running, d.emailGroup(), "send-receipt", func(*message.Message) error { return nil }, nil)
	})
	tasks.Go(func() error { return s.sendOrders(running, len(letters)) })
	tasks.Go(func() error {
		if err := s.makeHistory(running); err != nil {
			return err
		}
		return then(running)
	})
	return tasks.Wait()
}

// consume runs a member of a group until ctx ends. The queue may be nil.
func (s *store) consume(ctx context.Context, group, name string, handle message.NoPublishHandlerFunc, queue *dlq.Queue) error {
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return err
	}
	config := millrace.SubscriberConfig{
		Brokers: s.brokers, ConsumerGroup: group, OverwriteSaramaConfig: saramaConfig(), ConsumerModel: millrace.KeyConcurrent, Control: s.control,
	}
	if queue != nil {
		config.DeadLetters = queue
		router.AddMiddleware(queue.Middleware)
	}
	sub, err := millrace.NewSubscriber(config, nil)
	if err != nil {
		return err
	}
	router.AddConsumerHandler(name, s.storeTopic(), sub, handle)
	return errors.Join(router.Run(ctx), sub.Close())
}

// sendOrders publishes orders, numbered from first, until ctx ends.
func (s *store) sendOrders(ctx context.Context, first int) error {
	pub, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: s.brokers}, nil)
	if err != nil {
		return err
	}
	for n := 0; err == nil && retry.Sleep(rand.N(2*orderEvery), ctx.Done()); n++ {
		o := newOrder(first + n)
		if n%untaxedOneIn == 0 {
			o.Country = untaxedCountry
		}
		err = pub.PublishContext(ctx, s.storeTopic(), messageOf(o))
	}
	return errors.Join(err, pub.Close())
}

// makeHistory does what operators might have: an ignore, a replay that fails, and one that succeeds.
func (s *store) makeHistory(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 6*silence, errLate)
	defer cancel()
	_, err := s.queue.IgnoreWith(ctx, dlq.Query{Contains: testCustomer, All: true},
		dlq.IgnoreOptions{By: "payments-team", Reason: "Orders from last night's load test"})
	if err != nil {
		return err
	}
	_, err = s.queue.Process(ctx, dlq.Query{ErrorContains: "look up VAT", Limit: 5},
		dlq.ProcessOptions{By: "support", Reason: "Checking whether the tax service is back", Wait: true})
	if err != nil {
		return err
	}
	_, err = s.queue.Process(ctx, dlq.Query{ErrorContains: "connection refused", Limit: 40},
		dlq.ProcessOptions{By: "on-call", Reason: "The bank is back; trying a few before the rest", Wait: true})
	return err
}
