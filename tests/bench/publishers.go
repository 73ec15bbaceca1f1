package main

import (
	"context"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace"
)

// warmUp is how long a publisher runs before it is timed.
const warmUp = 50 * time.Millisecond

// newSender connects, and returns a call that writes msgs and waits for the broker.
type newSender func(ctx context.Context, p *pass, msgs []*message.Message) (send func() error, err error)

// publishing calls from one goroutine. Latency is that of a call, and the pass ends with one.
func publishing(open newSender) func(context.Context, *pass) error {
	return func(ctx context.Context, p *pass) error {
		msgs := make([]*message.Message, p.perCall)
		for i := range msgs {
			msgs[i] = message.NewMessage(watermill.NewUUID(), make([]byte, p.size))
		}
		send, err := open(ctx, p, msgs)
		if err == nil {
			err = send()
		}
		for began := time.Now(); err == nil && time.Since(began) < warmUp; {
			err = send()
		}
		p.begin()
		for first := time.Now(); err == nil; {
			began := time.Now()
			err = send()
			p.note(time.Since(began))
			if p.count(len(msgs)); time.Since(first) > p.limit {
				p.finish()
			}
		}
		return err
	}
}

// peerPublisher has watermill-kafka's default, acks=1.
func peerPublisher(_ context.Context, p *pass, msgs []*message.Message) (func() error, error) {
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: p.order.Brokers, Marshaler: kafka.DefaultMarshaler{}}, nil)
	return func() error { return pub.Publish(p.order.Topic, msgs...) }, err
}

func publisher(_ context.Context, p *pass, msgs []*message.Message) (func() error, error) {
	pub, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: p.order.Brokers}, nil)
	return func() error { return pub.Publish(p.order.Topic, msgs...) }, err
}

// saramaProducer and franzProducer write the same records as Publish, as safely: acks=all and idempotent.
func saramaProducer(_ context.Context, p *pass, msgs []*message.Message) (func() error, error) {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks, config.Producer.Idempotent, config.Net.MaxOpenRequests = sarama.WaitForAll, true, 1
	config.Producer.Return.Successes = true
	producer, err := sarama.NewSyncProducer(p.order.Brokers, config)
	return func() error {
		records := make([]*sarama.ProducerMessage, len(msgs))
		for i, msg := range msgs {
			records[i] = &sarama.ProducerMessage{
				Topic: p.order.Topic, Value: sarama.ByteEncoder(msg.Payload),
				Headers: []sarama.RecordHeader{{Key: []byte(millrace.UUIDHeaderKey), Value: []byte(msg.UUID)}},
			}
		}
		return producer.SendMessages(records)
	}, err
}

func franzProducer(ctx context.Context, p *pass, msgs []*message.Message) (func() error, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(p.order.Brokers...), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0))
	return func() error {
		records := make([]*kgo.Record, len(msgs))
		for i, msg := range msgs {
			records[i] = &kgo.Record{
				Topic: p.order.Topic, Value: msg.Payload,
				Headers: []kgo.RecordHeader{{Key: millrace.UUIDHeaderKey, Value: []byte(msg.UUID)}},
			}
		}
		return client.ProduceSync(ctx, records...).FirstErr()
	}, err
}
