package millrace_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/millracetest"
)

func ExampleUseSCRAM() {
	user, password := "billing", "from a secret store"

	config := kafka.DefaultSaramaSubscriberConfig()
	config.Net.TLS.Enable = true
	config.Net.TLS.Config = &tls.Config{MinVersion: tls.VersionTLS12} // RootCAs, for an authority of your own
	if err := kafka.UseSCRAM(config, sarama.SASLTypeSCRAMSHA512, user, password); err != nil {
		log.Panic(err)
	}

	fmt.Println(config.Validate())
	// Output: <nil>
}

func TestBadOrderIsParked(t *testing.T) {
	broker := millracetest.Start(t, "orders")
	startBilling(t, broker.Addrs()) // your service; it returns once its Router is running

	broker.Publish("orders", message.NewMessage("1", []byte("good")), message.NewMessage("2", []byte("bad")))
	broker.WaitCaughtUp("billing", "orders")

	if parked := broker.Parked("orders.dlq"); len(parked) != 1 || string(parked[0].Record.Value) != "bad" {
		t.Fatalf("parked: %v", parked)
	}
}

func startBilling(t *testing.T, brokers []string) {
	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: "orders.dlq"}, nil)
	check(err)
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: "billing"}, nil)
	check(err)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	router.AddConsumerHandler("charge", "orders", subscriber, func(msg *message.Message) error {
		return map[string]error{"bad": errors.New("declined")}[string(msg.Payload)]
	}).AddMiddleware(queue.Middleware)
	go func() { check(router.Run(t.Context())) }()
	t.Cleanup(func() { check(errors.Join(subscriber.Close(), queue.Close())) })
	<-router.Running()
}
