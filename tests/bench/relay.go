package main

import (
	"context"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
)

// The contenders that are watermill-kafka, with its own settings and with those of Millrace.
const peerName, safePeerName = "watermill-kafka", "watermill-kafka, acks=all"

// newPublisher makes a library's Publisher with the sarama settings, or with its defaults if they are nil.
type newPublisher func(p *pass, settings *sarama.Config) (message.Publisher, error)

// relayWorkload has a Router handler that returns one message for each that it gets.
func relayWorkload() workload {
	partition, keyed := model(millrace.PartitionConcurrent, 0), model(millrace.KeyConcurrent, 1000)
	defaults, peers := func() *sarama.Config { return nil }, kafka.DefaultSaramaSyncPublisherConfig
	return workload{
		name: "relay", title: "a handler that returns a message for each, 8 partitions",
		partitions: 8, records: 300_000, size: 100, keys: 100_000, limit: time.Second, relays: true,
		contenders: []contender{
			{peerName, relaying(watermillKafka, newPeerPublisher, defaults)},
			{"PartitionConcurrent", relaying(partition, newOwnPublisher, defaults)},
			{"KeyConcurrent 1,000", relaying(keyed, newOwnPublisher, defaults)},
			{safePeerName, relaying(watermillKafka, newPeerPublisher, safePeerSettings)},
			{"PartitionConcurrent, acks=1", relaying(partition, newOwnPublisher, peers)},
			{"KeyConcurrent 1,000, acks=1", relaying(keyed, newOwnPublisher, peers)},
		},
	}
}

// safePeerSettings makes watermill-kafka as safe as Millrace is by default: acks=all, and idempotent.
func safePeerSettings() *sarama.Config {
	config := kafka.DefaultSaramaSyncPublisherConfig()
	config.Producer.RequiredAcks, config.Producer.Idempotent, config.Net.MaxOpenRequests = sarama.WaitForAll, true, 1
	return config
}

func newPeerPublisher(p *pass, settings *sarama.Config) (message.Publisher, error) {
	return kafka.NewPublisher(kafka.PublisherConfig{Brokers: p.order.Brokers, Marshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: settings}, nil)
}

func newOwnPublisher(p *pass, settings *sarama.Config) (message.Publisher, error) {
	return millrace.NewPublisher(millrace.PublisherConfig{Brokers: p.order.Brokers, OverwriteSaramaConfig: settings}, nil)
}

// relaying passes each message on to the pass's output topic. The clock starts once the first is published.
func relaying(subscriber newSubscriber, publisher newPublisher, settings func() *sarama.Config) func(context.Context, *pass) error {
	return func(ctx context.Context, p *pass) error {
		sub, err := subscriber(p)
		if err != nil {
			return err
		}
		pub, err := publisher(p, settings())
		if err != nil {
			return err
		}
		return runRouter(ctx, func(router *message.Router) {
			router.AddHandler("bench", p.order.Topic, sub, p.order.Output, countingPublisher{pub, p}, func(msg *message.Message) ([]*message.Message, error) {
				return []*message.Message{message.NewMessage(msg.UUID, msg.Payload)}, nil
			})
		})
	}
}

// countingPublisher counts the messages that the broker has confirmed.
type countingPublisher struct {
	message.Publisher
	pass *pass
}

func (c countingPublisher) Publish(topic string, msgs ...*message.Message) error {
	err := c.Publisher.Publish(topic, msgs...)
	if err == nil {
		c.pass.begin()
		c.pass.count(len(msgs))
	}
	return err
}
