package millrace_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func ExampleAddBatchHandler() {
	brokers, stop := startBroker("a", "b", "c")
	defer stop()
	config := kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: "warehouse", StopAtEnd: true}
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	busy := true
	insert := func(_ context.Context, row []byte) error {
		if string(row) == "c" && busy {
			busy = false
			return errors.New("the row is locked")
		}
		_, err := fmt.Printf("%s\n", row)
		return err
	}

	config.ConsumerModel = kafka.Batch
	config.BatchConsumerConfig = &kafka.BatchConsumerConfig{MaxBatchSize: 500}

	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)

	kafka.AddBatchHandler(router, "load", "orders", subscriber, func(ctx context.Context, msgs []*message.Message) error {
		failed := kafka.BatchError{}
		for i, msg := range msgs {
			failed[i] = insert(ctx, msg.Payload)
		}
		return failed // with only nil errors, it acks all
	})

	check(router.Run(context.Background()))
	// Output:
	// a
	// b
	// c
}

func ExampleCheckpoint() {
	brokers, stop := startBroker("a", "b", "c")
	defer stop()
	config := kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: "archive", ConsumerModel: kafka.Batch}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	upload := func(_ context.Context, msgs []*message.Message) error {
		time.AfterFunc(0, cancel)
		_, err := fmt.Println("uploaded", len(msgs))
		return err
	}

	config.ManualCheckpoint = true
	config.StartAt = kafka.StartOldest()
	config.IdleInterval = time.Second

	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)

	var buffer []*message.Message
	err = subscriber.ConsumeBatches(ctx, "orders", func(ctx context.Context, msgs []*message.Message) error {
		all := slices.Concat(buffer, msgs)
		if len(all) == 0 || len(msgs) > 0 && len(all) < 10_000 {
			buffer = all
			return nil // acked, but not committed
		}
		if err := upload(ctx, all); err != nil {
			return dlq.Transient(err) // msgs come again, and none of them is to blame
		}
		buffer = nil
		return kafka.Checkpoint(ctx, all...)
	})

	check(err)
	// Output: uploaded 3
}
