package millrace_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func ExampleSubscriber_Consume() {
	brokers, stop := startBroker("order 1", "order 2")
	defer stop()
	ctx := context.Background()
	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: "orders.dlq"}, nil)
	check(err)
	defer func() { check(queue.Close()) }()
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: "billing", ConsumerModel: kafka.KeyConcurrent, DeadLetters: queue, StopAtEnd: true,
	}, nil)
	check(err)
	charge := func(_ context.Context, order []byte) error {
		_, err := fmt.Printf("charged %s\n", order)
		return err
	}

	err = subscriber.Consume(ctx, "orders", func(msg *message.Message) error {
		return charge(msg.Context(), msg.Payload) // an error or a panic nacks the message
	}, queue.Middleware, middleware.Timeout(5*time.Second))

	check(err)
	// Output:
	// charged order 1
	// charged order 2
}

func ExampleSubscriber_ConsumeBatches_byKey() {
	brokers, stop := startBroker("a", "b", "c")
	defer stop()
	ctx := context.Background()
	config := kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: "ledger", StopAtEnd: true}
	busy := true
	book := func(_ context.Context, entry []byte) error {
		if string(entry) == "b" && busy {
			busy = false
			return errors.New("the account is locked")
		}
		_, err := fmt.Printf("%s\n", entry)
		return err
	}

	config.ConsumerModel = kafka.KeyConcurrent
	config.MaxInFlight = 8 // calls at once
	config.BatchConsumerConfig = &kafka.BatchConsumerConfig{MaxBatchSize: 500}

	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)

	err = subscriber.ConsumeBatches(ctx, "orders", func(ctx context.Context, msgs []*message.Message) error {
		failed, failedKeys := kafka.BatchError{}, map[string]bool{}
		for i, msg := range msgs {
			key, _ := kafka.MessageKeyFromCtx(msg.Context())
			if failedKeys[string(key)] {
				continue // it comes again, behind the one that failed
			}
			failed[i] = book(ctx, msg.Payload)
			failedKeys[string(key)] = failed[i] != nil
		}
		return failed
	})

	check(err)
	// Output:
	// a
	// b
	// c
}
