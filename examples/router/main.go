// Command router publishes three orders and handles them through a Watermill Router.
//
//	go run ./examples/router 127.0.0.1:19092 orders
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: router HOST:PORT[,HOST:PORT...] TOPIC")
	}
	brokers, topic := strings.Split(os.Args[1], ","), os.Args[2]
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, brokers, topic, watermill.NewStdLogger(false, false))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, brokers []string, topic string, logger watermill.LoggerAdapter) error {
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers:                brokers,
		ConsumerGroup:          "billing",
		ConsumerModel:          kafka.PartitionConcurrent,
		StartAt:                kafka.StartOldest(),
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: 4, ReplicationFactor: 1},
	}, logger)
	if err != nil {
		return err
	}
	if err := subscriber.SubscribeInitialize(topic); err != nil {
		return err
	}
	if err := publish(brokers, topic, logger); err != nil {
		return err
	}

	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	router.AddConsumerHandler("charge", topic, subscriber, func(msg *message.Message) error {
		fmt.Printf("charging %s\n", msg.Payload)
		return nil // an error nacks the message, and it comes again
	})
	return router.Run(ctx) // until Ctrl-C
}

func publish(brokers []string, topic string, logger watermill.LoggerAdapter) error {
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}, logger)
	if err != nil {
		return err
	}
	var orders []*message.Message
	for i := range 3 {
		orders = append(orders, message.NewMessage(watermill.NewUUID(), fmt.Appendf(nil, "order %d", i+1)))
	}
	return errors.Join(publisher.Publish(topic, orders...), publisher.Close())
}
