package millrace_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func Example_deadLetters() {
	brokers, stop := startBroker("10 EURO")
	defer stop()
	logger := watermill.NopLogger{}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	check(err)
	charge := func(msg *message.Message) error {
		if !bytes.HasSuffix(msg.Payload, []byte("EUR")) {
			return dlq.Permanent(errors.New("unknown currency"))
		}
		_, err := fmt.Printf("charged %s\n", msg.Payload)
		return err
	}

	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: "orders.dlq"}, logger)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = queue.Close() }() // after the Router has stopped

	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers:       brokers,
		ConsumerGroup: "billing",
		StartAt:       kafka.StartOldest(),
		DeadLetters:   queue, // serves replays, and parks what cannot be unmarshalled
	}, logger)
	if err != nil {
		log.Panic(err)
	}

	router.AddMiddleware(queue.Middleware) // first: retries, then parks
	router.AddConsumerHandler("charge", "orders", subscriber, charge)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	ended := make(chan error)
	go func() { ended <- router.Run(ctx) }()
	for parked := []dlq.Entry(nil); len(parked) == 0; time.Sleep(10 * time.Millisecond) {
		parked, err = queue.Preview(ctx, dlq.Query{})
		check(err)
	}

	causes, err := queue.Causes(ctx, dlq.Query{Group: "billing"})
	if err != nil {
		log.Panic(err)
	}
	for _, c := range causes {
		fmt.Printf("%d entries: %s\n", c.Count, c.Pattern)
	}

	result, err := queue.Process(ctx, dlq.Query{Cause: causes[0].ID, All: true}, dlq.ProcessOptions{
		Reason: "the shop sent EURO for EUR",
		Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
			e.Record.Value = bytes.ReplaceAll(e.Record.Value, []byte("EURO"), []byte("EUR"))
			return e.Record, nil
		},
		Wait: true,
	})

	check(err)
	fmt.Printf("%+v\n", result)
	cancel()
	check(<-ended)
	// Output:
	// 1 entries: unknown currency
	// charged 10 EUR
	// {Matched:1 Resolved:1 Queued:0 Failed:0}
}

func Example_heldKeys() {
	brokers := []string{"127.0.0.1:9092"}

	config := dlq.Config{
		Brokers:       brokers,
		Topic:         "orders.dlq",
		HoldKeys:      true,
		RetrySchedule: []time.Duration{time.Second, time.Minute, time.Hour},
	}

	queue, err := dlq.New(config, nil)
	check(err)
	defer func() { _ = queue.Close() }()
	_, err = kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, DeadLetters: queue}, nil)
	fmt.Println(err)
	// Output: invalid DeadLetters: its HoldKeys needs a ConsumerGroup
}
