package millrace_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
)

func startPublisher() (publisher *kafka.Publisher, stop func()) {
	brokers, stopBroker := startBroker()
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}, nil)
	check(err)
	return publisher, func() {
		check(publisher.Close())
		stopBroker()
	}
}

func ExamplePublishError() {
	publisher, stop := startPublisher()
	defer stop()
	placed, paid := message.NewMessage("placed", nil), message.NewMessage("paid", make([]byte, 2<<20))

	kafka.SetKey(placed, []byte("order-7"))
	kafka.SetKey(paid, []byte("order-7"))
	err := publisher.Publish("orders", placed, paid)
	if failure, ok := errors.AsType[*kafka.PublishError](err); ok {
		for _, d := range failure.Failed {
			fmt.Println(d.Message.UUID, errors.Is(d.Err, kafka.ErrMessageTooLarge))
		}
	}
	// Output: paid true
}

func ExamplePublisher_PublishAll() {
	publisher, stop := startPublisher()
	defer stop()
	ctx := context.Background()
	rows := slices.Values([]*message.Message{message.NewMessage("a", nil), message.NewMessage("b", nil)})

	err := publisher.PublishAll(ctx, "orders", rows, kafka.PublishAllOptions{
		FlushEvery: 5000,
		OnDelivery: func(d kafka.Delivery) { fmt.Println(d.Message.UUID, d.Offset, d.Err) },
	})

	check(err)
	// Output:
	// a 0 <nil>
	// b 1 <nil>
}

func ExamplePublisher_NewBatch() {
	publisher, stop := startPublisher()
	defer stop()
	ctx := context.Background()
	msgs := slices.Repeat([]*message.Message{message.NewMessage("id", make([]byte, 400_000))}, 3)

	publish := func() error {
		for len(msgs) > 0 {
			batch, err := publisher.NewBatch(ctx, "orders")
			if err != nil {
				return err
			}
			for _, msg := range msgs {
				if added, err := batch.TryAdd(msg); err != nil {
					return err
				} else if !added {
					break
				}
			}
			if err := publisher.PublishBatch(ctx, batch); err != nil {
				return err
			}
			fmt.Println("published", batch.Len())
			msgs = msgs[batch.Len():]
		}
		return nil
	}

	check(publish())
	// Output:
	// published 2
	// published 1
}
