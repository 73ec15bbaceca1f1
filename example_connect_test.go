package millrace_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/clientconfig"
)

// writeProperties returns the path of a client.properties file that names the broker.
func writeProperties(broker string) (path string, remove func()) {
	file, err := os.CreateTemp("", "client-*.properties")
	check(err)
	_, err = fmt.Fprintln(file, "bootstrap.servers="+broker)
	check(err)
	check(file.Close())
	return file.Name(), func() { check(os.Remove(file.Name())) }
}

func Example_clientProperties() {
	brokers, stop := startBroker()
	defer stop()
	path, remove := writeProperties(brokers[0])
	defer remove()

	client, err := clientconfig.Load(clientconfig.Options{File: path})
	if err != nil {
		log.Panic(err)
	}
	for _, warning := range client.Warnings {
		log.Print(warning)
	}
	client.Sarama.Consumer.Offsets.Initial = sarama.OffsetOldest // Change what you like.

	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama, ConsumerGroup: "billing",
	}, nil)
	check(err)
	defer func() { check(subscriber.Close()) }()

	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama,
	}, nil)
	check(err)
	defer func() { check(publisher.Close()) }()

	check(publisher.Publish("orders", message.NewMessage("1", []byte("order 1"))))
	messages, err := subscriber.Subscribe(context.Background(), "orders")
	check(err)
	msg := <-messages
	fmt.Println(string(msg.Payload))
	msg.Ack()
	// Output: order 1
}
