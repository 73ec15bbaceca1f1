package millrace_test

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
)

// printCommitted prints the first n records of a topic, as a reader of transactions gets them.
func printCommitted(brokers []string, topic string, n int) {
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted

	reader, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, OverwriteSaramaConfig: config, StartAt: kafka.StartOldest()}, nil)
	check(err)
	defer func() { check(reader.Close()) }()
	messages, err := reader.Subscribe(context.Background(), topic)
	check(err)
	for range n {
		msg := <-messages
		fmt.Printf("%s\n", msg.Payload)
		msg.Ack()
	}
}

func createTopic(brokers []string, topic string) {
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1},
	}, nil)
	check(err)
	check(subscriber.SubscribeInitialize(topic))
	check(subscriber.Close())
}

func ExampleAddTransactionalHandler() {
	brokers, stop := startBroker("order 1", "order 2")
	defer stop()
	createTopic(brokers, "invoices")
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	config := kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: "billing", ConsumerModel: kafka.KeyConcurrent, StopAtEnd: true}

	config.Transactions = &kafka.TransactionConfig{}
	subscriber, err := kafka.NewSubscriber(config, nil)

	check(err)

	kafka.AddTransactionalHandler(router, "invoice", "orders", subscriber, "invoices", func(msg *message.Message) ([]*message.Message, error) {
		invoice := message.NewMessage(watermill.NewUUID(), fmt.Appendf(nil, "invoice for %s", msg.Payload))
		return []*message.Message{invoice}, nil
	})

	check(router.Run(context.Background()))
	printCommitted(brokers, "invoices", 2)
	// Output:
	// invoice for order 1
	// invoice for order 2
}

func ExampleSubscriber_TransactionalPublisher() {
	brokers, stop := startBroker("order 1")
	defer stop()
	createTopic(brokers, "shipments")
	ctx := context.Background()
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: "shipping", StopAtEnd: true, Transactions: &kafka.TransactionConfig{},
	}, nil)
	check(err)

	publisher := subscriber.TransactionalPublisher()
	err = subscriber.Consume(ctx, "orders", func(msg *message.Message) error {
		shipment := message.NewMessageWithContext(msg.Context(), watermill.NewUUID(), msg.Payload)
		return publisher.Publish("shipments", shipment)
	})

	check(err)
	printCommitted(brokers, "shipments", 1)
	// Output: order 1
}
