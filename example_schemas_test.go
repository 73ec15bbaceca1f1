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
	"github.com/millrace/millrace/internal/registrytest"
	"github.com/millrace/millrace/schemaregistry"
)

func Example_schemas() {
	registry := registrytest.Start()
	defer registry.Close()
	order := registry.Add(registrytest.Avro, `{"type":"record","name":"Order","fields":[{"name":"currency","type":"string"}]}`)
	brokers, stop := startBroker(string(order.Frame([]byte("\x08EURO"))))
	defer stop()
	registryURL, logger := registry.URL, watermill.NopLogger{}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	codec, err := schemaregistry.New(schemaregistry.Config{URL: registryURL})
	if err != nil {
		log.Panic(err)
	}
	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: "orders.dlq", Codec: codec}, logger)
	if err != nil {
		log.Panic(err)
	}

	defer func() { _ = queue.Close() }()
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: "billing", StartAt: kafka.StartOldest(), DeadLetters: queue,
	}, logger)
	check(err)
	defer func() { _ = subscriber.Close() }()
	go func() {
		_ = subscriber.Consume(ctx, "orders", func(msg *message.Message) error {
			if !bytes.HasSuffix(msg.Payload, []byte("EUR")) {
				return dlq.Permanent(errors.New("unknown currency"))
			}
			_, err := fmt.Printf("charged %q\n", msg.Payload)
			return err
		}, queue.Middleware)
	}()
	for parked := 0; parked == 0; time.Sleep(10 * time.Millisecond) {
		parked, err = queue.Len(ctx)
		check(err)
	}

	result, err := queue.Process(ctx, dlq.Query{Contains: `"currency":"EURO"`, All: true}, dlq.ProcessOptions{
		Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
			text, err := codec.ToJSON(ctx, e.Record, dlq.ValuePart)
			if err != nil {
				return nil, err
			}
			text = bytes.ReplaceAll(text, []byte(`"currency":"EURO"`), []byte(`"currency":"EUR"`))
			e.Record.Value, err = codec.FromJSON(ctx, e.Record, dlq.ValuePart, text)
			return e.Record, err
		},
		Wait: true,
	})

	check(err)
	fmt.Println(result.Resolved, "resolved")
	// Output:
	// charged "\x00\x00\x00\x00\x01\x06EUR"
	// 1 resolved
}
