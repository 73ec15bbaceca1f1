package millrace_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"

	kafka "github.com/millrace/millrace"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// startBroker starts an embedded broker, whose topic "orders" holds the payloads.
func startBroker(payloads ...string) (brokers []string, stop func()) {
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders", "invoices"))
	publish(cluster.ListenAddrs(), payloads...)
	return cluster.ListenAddrs(), cluster.Close
}

func publish(brokers []string, payloads ...string) {
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}, nil)
	check(err)
	for _, payload := range payloads {
		check(publisher.Publish("orders", message.NewMessage(watermill.NewUUID(), []byte(payload))))
	}
	check(publisher.Close())
}

func Example() {
	brokers, stop := startBroker()
	defer stop()
	logger := watermill.NopLogger{}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	charge := func(order []byte) error {
		defer cancel()
		_, err := fmt.Printf("charged %s\n", order)
		return err
	}
	go func() {
		<-router.Running()
		publish(brokers, "order 1")
	}()

	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers:       brokers,
		ConsumerGroup: "billing",
		ConsumerModel: kafka.PartitionConcurrent,
	}, logger)
	if err != nil {
		log.Panic(err)
	}
	router.AddConsumerHandler("charge", "orders", subscriber, func(msg *message.Message) error {
		return charge(msg.Payload) // an error nacks the message, and it comes again
	})
	err = router.Run(ctx)

	check(err)
	// Output: charged order 1
}

func ExampleSubscriberConfig_keyConcurrent() {
	brokers, stop := startBroker("order 1")
	defer stop()
	config := kafka.SubscriberConfig{Brokers: brokers, StopAtEnd: true}

	config.ConsumerModel = kafka.KeyConcurrent
	config.MaxInFlight = 256 // about messages a second, times the seconds that one takes

	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)
	messages, err := subscriber.Subscribe(context.Background(), "orders")
	check(err)
	for msg := range messages {
		go func() {
			fmt.Printf("%s\n", msg.Payload)
			msg.Ack()
		}()
	}
	// Output: order 1
}

func ExampleBatchConsumerConfig() {
	brokers, stop := startBroker("a", "b", "c")
	defer stop()
	config := kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: "billing", StartAt: kafka.StartOldest()}

	config.ConsumerModel = kafka.Batch
	config.BatchConsumerConfig = &kafka.BatchConsumerConfig{
		MaxBatchSize:  500,
		MaxBatchBytes: 1 << 20,
		MaxWaitTime:   50 * time.Millisecond,
	}

	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)
	messages, err := subscriber.Subscribe(context.Background(), "orders")
	check(err)
	for _, msg := range []*message.Message{<-messages, <-messages, <-messages} { // none waited for an ack
		fmt.Printf("%s ", msg.Payload)
		msg.Ack()
	}
	check(subscriber.Close())
	// Output: a b c
}

type strictUnmarshaler struct{ kafka.DefaultMarshaler }

func (u strictUnmarshaler) Unmarshal(record *sarama.ConsumerMessage) (*message.Message, error) {
	if len(record.Value) == 0 {
		return nil, fmt.Errorf("no value")
	}
	return u.DefaultMarshaler.Unmarshal(record)
}

func ExampleSubscriberConfig_onUnmarshalError() {
	brokers, stop := startBroker("", "order 1")
	defer stop()
	config := kafka.SubscriberConfig{Brokers: brokers, Unmarshaler: strictUnmarshaler{}, StartAt: kafka.StartOldest()}
	keep := func(_ context.Context, _ *sarama.ConsumerMessage, err error) error {
		fmt.Println(err)
		return nil
	}

	config.OnUnmarshalError = func(ctx context.Context, record *sarama.ConsumerMessage, err error) error {
		return keep(ctx, record, err) // nil skips the record; after an error it is parked, or else waits
	}

	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)
	messages, err := subscriber.Subscribe(context.Background(), "orders")
	check(err)
	msg := <-messages
	fmt.Printf("%s\n", msg.Payload)
	msg.Ack()
	check(subscriber.Close())
	// Output:
	// cannot unmarshal topic orders, partition 0, offset 0: no value
	// order 1
}

// keepOpen hides a publisher's Close from the Router.
type keepOpen struct{ message.Publisher }

func (keepOpen) Close() error { return nil }

func ExamplePublisher_shared() {
	brokers, stop := startBroker("order 1")
	defer stop()
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}, nil)
	check(err)
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, StartAt: kafka.StartOldest()}, nil)
	check(err)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	invoice := func(msg *message.Message) ([]*message.Message, error) {
		cancel()
		return []*message.Message{msg.Copy()}, nil
	}

	router.AddHandler("invoice", "orders", subscriber, "invoices", keepOpen{publisher}, invoice)

	check(router.Run(ctx))
	check(publisher.Publish("invoices", message.NewMessage("still open", nil)))
	check(publisher.Close())
	fmt.Println(subscriber.PartitionOffset("invoices"))
	// Output: map[0:2] <nil>
}

func ExampleSubscriber_Snapshot() {
	brokers, stop := startBroker("order 1", "order 2")
	defer stop()
	ctx := context.Background()
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: "nightly"}, nil)
	check(err)
	load := func(msg *message.Message) error {
		_, err := fmt.Printf("%s\n", msg.Payload)
		return err
	}

	job := func() error {
		snapshot, err := subscriber.Snapshot(ctx, "orders", kafka.SnapshotOptions{Limit: 100_000})
		if err != nil {
			return err
		}
		defer func() { _ = snapshot.Close() }()
		for msg, err := range snapshot.Messages() {
			if err != nil {
				return err
			}
			if err := load(msg); err != nil {
				return err
			}
		}
		return snapshot.Commit(ctx)
	}

	check(job())
	check(job()) // finds nothing new
	// Output:
	// order 1
	// order 2
}

func ExampleSubscriberConfig_stopAtEnd() {
	brokers, stop := startBroker("order 1")
	defer stop()
	config := kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: "nightly"}

	config.StopAtEnd = true
	config.StartAt = kafka.StartTime(time.Now().Add(-24 * time.Hour))

	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	router.AddConsumerHandler("report", "orders", subscriber, func(msg *message.Message) error {
		_, err := fmt.Printf("%s\n", msg.Payload)
		return err
	})
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()

	if err := router.Run(ctx); err != nil || !subscriber.ReachedEnd() {
		log.Panicf("the job did not finish: %v", err)
	}
	// Output: order 1
}
