package main

import (
	"context"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
)

// newSubscriber makes one with its library's defaults, in a new group.
type newSubscriber func(p *pass) (message.Subscriber, error)

// initial is the oldest record of a backlog, and the newest of a paced workload.
func (p *pass) initial() int64 {
	if p.pace > 0 {
		return sarama.OffsetNewest
	}
	return sarama.OffsetOldest
}

func watermillKafka(p *pass) (message.Subscriber, error) {
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = p.initial()
	return kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: p.order.Brokers, ConsumerGroup: watermill.NewUUID(), OverwriteSaramaConfig: config, Unmarshaler: kafka.DefaultMarshaler{},
	}, nil)
}

func (p *pass) config(m millrace.ConsumerModel) millrace.SubscriberConfig {
	config := millrace.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = p.initial()
	return millrace.SubscriberConfig{Brokers: p.order.Brokers, ConsumerGroup: watermill.NewUUID(), OverwriteSaramaConfig: config, ConsumerModel: m}
}

func model(m millrace.ConsumerModel, inFlight int) newSubscriber {
	return func(p *pass) (message.Subscriber, error) {
		config := p.config(m)
		config.MaxInFlight = inFlight
		return millrace.NewSubscriber(config, nil)
	}
}

func runRouter(ctx context.Context, add func(*message.Router)) error {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	add(router)
	return router.Run(ctx)
}

func throughRouter(open newSubscriber) func(context.Context, *pass) error {
	return func(ctx context.Context, p *pass) error {
		sub, err := open(p)
		if err != nil {
			return err
		}
		return runRouter(ctx, func(router *message.Router) {
			router.AddConsumerHandler("bench", p.order.Topic, sub, func(msg *message.Message) error { return p.handle(msg.Payload) })
		})
	}
}

func fromChannel(open newSubscriber) func(context.Context, *pass) error {
	return func(ctx context.Context, p *pass) error {
		sub, err := open(p)
		if err != nil {
			return err
		}
		messages, err := sub.Subscribe(ctx, p.order.Topic)
		if err != nil {
			return err
		}
		for msg := range messages {
			if p.handle(msg.Payload) == nil {
				msg.Ack()
			} else {
				msg.Nack()
			}
		}
		return nil
	}
}

// consuming has the handler called directly.
func consuming(m millrace.ConsumerModel, inFlight int) func(context.Context, *pass) error {
	return func(ctx context.Context, p *pass) error {
		config := p.config(m)
		config.MaxInFlight = inFlight
		sub, err := millrace.NewSubscriber(config, nil)
		if err != nil {
			return err
		}
		return sub.Consume(ctx, p.order.Topic, func(msg *message.Message) error { return p.handle(msg.Payload) })
	}
}

// batchHandler takes up to 500 messages a call through a Router, and sleeps once a call.
func batchHandler(m millrace.ConsumerModel, perPartition bool) func(context.Context, *pass) error {
	return func(ctx context.Context, p *pass) error {
		config := p.config(m)
		config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: 500, PerPartition: perPartition}
		sub, err := millrace.NewSubscriber(config, nil)
		if err != nil {
			return err
		}
		return runRouter(ctx, func(router *message.Router) {
			millrace.AddBatchHandler(router, "bench", p.order.Topic, sub, p.handleBatch)
		})
	}
}

func (p *pass) handleBatch(_ context.Context, msgs []*message.Message) error {
	p.begin()
	if p.plain() {
		p.count(len(msgs))
		return nil
	}
	p.wait(msgs[0].Payload)
	failed, done := millrace.BatchError{}, 0
	for i, msg := range msgs {
		if first, err := p.try(msg.Payload); err != nil {
			failed[i] = err
		} else if first {
			done++
		}
	}
	p.count(done)
	return failed
}

func readSnapshot(ctx context.Context, p *pass) error {
	sub, err := millrace.NewSubscriber(millrace.SubscriberConfig{Brokers: p.order.Brokers}, nil)
	if err != nil {
		return err
	}
	snapshot, err := sub.Snapshot(ctx, p.order.Topic, millrace.SnapshotOptions{})
	if err != nil {
		return err
	}
	for msg, err := range snapshot.Messages() {
		if err == nil {
			err = p.handle(msg.Payload)
		}
		if err != nil {
			return err
		}
	}
	return snapshot.Close()
}
