// Command orders is a cqrs service whose events keep their order per order number, also when one fails.
//
// Order 2 is placed and cancelled while the bank is down. Its cancellation is held behind the failed
// charge, and both run, in order, when the retry succeeds. The other orders do not wait.
//
//	go run ./examples/orders 127.0.0.1:19092 shop
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

type event interface{ order() int }

type orderPlaced struct{ Order int }
type orderCancelled struct{ Order int }

func (e orderPlaced) order() int    { return e.Order }
func (e orderCancelled) order() int { return e.Order }

type billing struct{ bankIsBack atomic.Bool }

func (b *billing) charge(_ context.Context, e *orderPlaced) error {
	if e.Order == 2 && !b.bankIsBack.Swap(true) {
		fmt.Println("cannot charge order 2")
		return errors.New("the bank does not answer")
	}
	fmt.Println("charged order", e.Order)
	return nil
}

func (b *billing) refund(_ context.Context, e *orderCancelled) error {
	fmt.Println("refunded order", e.Order)
	return nil
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: orders HOST:PORT[,HOST:PORT...] TOPIC")
	}
	if err := run(strings.Split(os.Args[1], ","), os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(brokers []string, topic string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	logger := watermill.NewStdLogger(false, false)

	queue, err := dlq.New(dlq.Config{
		Brokers: brokers, Topic: topic + ".dlq",
		MaxAttempts: 1, HoldKeys: true, RetrySchedule: []time.Duration{2 * time.Second, time.Minute},
	}, logger)
	if err != nil {
		return err
	}
	defer func() { _ = queue.Close() }()
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: topic + "-billing", StartAt: kafka.StartOldest(),
		ConsumerModel: kafka.KeyConcurrent, DeadLetters: queue,
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: -1},
	}, logger)
	if err != nil {
		return err
	}
	if err := subscriber.SubscribeInitialize(topic); err != nil {
		return err
	}
	if err := publish(brokers, topic, orderPlaced{1}, orderPlaced{2}, orderCancelled{2}, orderPlaced{3}); err != nil {
		return err
	}

	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	router.AddMiddleware(queue.Middleware)
	// A handler group shares one subscription, so the two kinds of event keep their order.
	processor, err := cqrs.NewEventGroupProcessorWithConfig(router, cqrs.EventGroupProcessorConfig{
		Marshaler:              cqrs.JSONMarshaler{},
		GenerateSubscribeTopic: func(cqrs.EventGroupProcessorGenerateSubscribeTopicParams) (string, error) { return topic, nil },
		SubscriberConstructor: func(cqrs.EventGroupProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return subscriber, nil
		},
	})
	if err != nil {
		return err
	}
	var b billing
	if err := processor.AddHandlersGroup("billing", cqrs.NewGroupEventHandler(b.charge), cqrs.NewGroupEventHandler(b.refund)); err != nil {
		return err
	}
	return router.Run(ctx)
}

func publish(brokers []string, topic string, events ...event) error {
	var msgs []*message.Message
	for _, e := range events {
		msg, err := cqrs.JSONMarshaler{}.Marshal(e)
		if err != nil {
			return err
		}
		kafka.SetKey(msg, []byte(strconv.Itoa(e.order())))
		msgs = append(msgs, msg)
	}
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}, nil)
	if err != nil {
		return err
	}
	return errors.Join(publisher.Publish(topic, msgs...), publisher.Close())
}
