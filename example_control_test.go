package millrace_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
)

func ExampleControl() {
	brokers, stop := startBroker()
	defer stop()
	ctx, logger := context.Background(), watermill.NopLogger{}

	steering, err := control.New(control.Config{Brokers: brokers}, logger)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = steering.Close() }() // after the Router has stopped

	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers:       brokers,
		ConsumerGroup: "billing",
		Control:       steering,
	}, logger)
	check(err)

	router, err := message.NewRouter(message.RouterConfig{}, logger)
	check(err)
	router.AddMiddleware(control.Middleware)
	charged := make(chan string, 1)
	router.AddConsumerHandler("charge", "orders", subscriber, func(msg *message.Message) error {
		if string(msg.Payload) == "garbage" {
			return errors.New("not an order")
		}
		charged <- string(msg.Payload)
		return nil
	})
	go func() { check(router.Run(ctx)) }()
	<-router.Running()
	publish(brokers, "garbage", "order 2")

	// An operator finds what is stuck, and skips it.
	var stuck *control.Record
	for stuck == nil || stuck.Error == "" {
		time.Sleep(100 * time.Millisecond)
		if status, err := steering.Status(ctx, "billing"); err == nil && len(status.Partitions) > 0 {
			stuck = status.Partitions[0].Oldest
		}
	}
	fmt.Printf("offset %d: %s\n", stuck.Offset, stuck.Error)
	partition := control.Scope{Group: "billing", Topic: "orders", Partitions: []int32{0}}
	_, err = steering.Skip(ctx, partition, stuck.Offset, control.SkipOptions{Reason: "a test record"})
	check(err)

	fmt.Println(<-charged)
	check(router.Close())
	// Output:
	// offset 0: not an order
	// order 2
}
