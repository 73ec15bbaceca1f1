package millrace_test

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"

	kafka "github.com/millrace/millrace"
)

type orderPlaced struct{ ID int }

// startJob starts an embedded broker whose topics each hold one orderPlaced event. It returns the
// config of a job in the group "billing", so that an example ends once it has read those events.
func startJob(topics ...string) (config kafka.SubscriberConfig, stop func()) {
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topics...))
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: cluster.ListenAddrs()}, nil)
	check(err)
	for _, topic := range topics {
		msg, err := cqrs.JSONMarshaler{}.Marshal(orderPlaced{ID: 7})
		check(err)
		check(publisher.Publish(topic, msg))
	}
	check(publisher.Close())
	return kafka.SubscriberConfig{Brokers: cluster.ListenAddrs(), ConsumerGroup: "billing", StopAtEnd: true}, cluster.Close
}

// runJob runs the handlers that addHandlers gives to a Router, until they have all ended.
func runJob(config kafka.SubscriberConfig, addHandlers func(*message.Router, *kafka.Subscriber)) {
	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	addHandlers(router, subscriber)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	check(router.Run(ctx))
}

// printing returns a handler that prints the verb and the message's payload.
func printing(verb string) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		_, err := fmt.Printf("%s %s\n", verb, msg.Payload)
		return err
	}
}

func ExampleSubscriber_severalHandlers() {
	config, stop := startJob("orders", "refunds")
	defer stop()
	charge, refund := printing("charged"), printing("refunded")

	runJob(config, func(router *message.Router, subscriber *kafka.Subscriber) {
		router.AddConsumerHandler("charge", "orders", subscriber, charge)
		router.AddConsumerHandler("refund", "refunds", subscriber, refund)
	})
	// Unordered output:
	// charged {"ID":7}
	// refunded {"ID":7}
}

func ExampleSubscriber_Subscribe_list() {
	config, stop := startJob("orders", "refunds", "invoices")
	defer stop()

	runJob(config, func(router *message.Router, subscriber *kafka.Subscriber) {
		router.AddConsumerHandler("audit", "orders,refunds", subscriber, func(msg *message.Message) error {
			record, _ := kafka.MessageRecordFromCtx(msg.Context())
			fmt.Println("a message from", record.Topic)
			return nil
		})
	})
	// Unordered output:
	// a message from orders
	// a message from refunds
}

func ExampleSubscriber_Subscribe_pattern() {
	config, stop := startJob("orders.eu", "orders.us", "refunds.eu")
	defer stop()
	charge := func(msg *message.Message) error {
		record, _ := kafka.MessageRecordFromCtx(msg.Context())
		_, err := fmt.Println("charged an order from", record.Topic)
		return err
	}

	runJob(config, func(router *message.Router, subscriber *kafka.Subscriber) {
		router.AddConsumerHandler("charge", `^orders\.[a-z]{2}$`, subscriber, charge) // orders.eu, orders.us, ...
	})
	// Unordered output:
	// charged an order from orders.eu
	// charged an order from orders.us
}

// Each cqrs handler has a consumer group of its own, so each gets every event.
func Example_groupPerHandler() {
	config, stop := startJob("events")
	defer stop()
	logger := watermill.NopLogger{}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	check(err)

	processor, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
		Marshaler: cqrs.JSONMarshaler{},
		GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) {
			return "events", nil
		},
		SubscriberConstructor: func(params cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			own := config
			own.ConsumerGroup = "shop." + params.HandlerName
			return kafka.NewSubscriber(own, logger)
		},
	})

	check(err)
	for _, name := range []string{"charge", "ship"} {
		check(processor.AddHandlers(cqrs.NewEventHandler(name, func(_ context.Context, order *orderPlaced) error {
			_, err := fmt.Println(name, "order", order.ID)
			return err
		})))
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	check(router.Run(ctx))
	// Unordered output:
	// charge order 7
	// ship order 7
}

func ExampleSubscriberConfig_staticMembership() {
	config, stop := startJob("orders")
	defer stop()
	podName := "billing-0"

	saramaConfig := kafka.DefaultSaramaSubscriberConfig()
	saramaConfig.Consumer.Group.InstanceId = podName               // the same after a restart, such as "billing-0"
	saramaConfig.Consumer.Group.Session.Timeout = 45 * time.Second // longer than a restart takes
	config.OverwriteSaramaConfig = saramaConfig

	runJob(config, func(router *message.Router, subscriber *kafka.Subscriber) {
		router.AddConsumerHandler("charge", "orders", subscriber, printing("charged"))
	})
	// Output: charged {"ID":7}
}
