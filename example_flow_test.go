package millrace_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
)

// handleOrders runs handler on the topic "orders", up to the topic's end.
func handleOrders(config kafka.SubscriberConfig, handler message.NoPublishHandlerFunc) {
	config.StopAtEnd = true
	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	router.AddConsumerHandler("orders", "orders", subscriber, handler)
	check(router.Run(context.Background()))
}

func ExampleBreakerConfig() {
	brokers, stop := startBroker("order 1", "order 2", "order 3")
	defer stop()
	config := kafka.SubscriberConfig{Brokers: brokers, ConsumerModel: kafka.Unordered, StopAtEnd: true}

	config.Breaker = &kafka.BreakerConfig{}

	subscriber, err := kafka.NewSubscriber(config, nil)
	check(err)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	var stored atomic.Int32
	insert := func(context.Context, []byte) error {
		if subscriber.Totals()[0].BreakerOpenings == 0 { // This database is down until the breaker has opened.
			return errors.New("connection refused")
		}
		stored.Add(1)
		return nil
	}

	router.AddConsumerHandler("store", "orders", subscriber, func(msg *message.Message) error {
		ctx, cancel := context.WithTimeout(msg.Context(), 5*time.Second)
		defer cancel()
		return insert(ctx, msg.Payload)
	})

	check(router.Run(context.Background()))
	fmt.Printf("openings: %d, stored: %d\n", subscriber.Totals()[0].BreakerOpenings, stored.Load())
	// Output: openings: 1, stored: 3
}

func ExampleSubscriberConfig_limits() {
	brokers, stop := startBroker("order 1", "order 2")
	defer stop()
	config := kafka.SubscriberConfig{Brokers: brokers}

	config.MaxRate = 100 // runs a second

	config.ConsumerModel = kafka.KeyConcurrent
	config.MaxInFlight = 1000 // the most that the limit may reach
	config.AdaptiveInFlight = true

	handleOrders(config, func(msg *message.Message) error {
		_, err := fmt.Printf("%s\n", msg.Payload)
		return err
	})
	// Output:
	// order 1
	// order 2
}

func ExamplePauseFor() {
	brokers, stop := startBroker("order 1")
	defer stop()
	var calls atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer api.Close()

	handleOrders(kafka.SubscriberConfig{Brokers: brokers}, func(msg *message.Message) error {
		request, err := http.NewRequestWithContext(msg.Context(), http.MethodPost, api.URL, nil)
		check(err)
		response, err := api.Client().Do(request)
		check(err)
		check(response.Body.Close())
		info, _ := kafka.MessageInfoFromCtx(msg.Context())
		fmt.Printf("attempt %d: %s\n", info.Attempt, response.Status)

		if response.StatusCode == http.StatusTooManyRequests {
			seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
			kafka.PauseFor(msg.Context(), time.Duration(max(seconds, 1))*time.Second)
			return errors.New("over the quota")
		}
		return nil
	})
	// Output:
	// attempt 1: 429 Too Many Requests
	// attempt 1: 200 OK
}

func ExampleSubscriber_Pause() {
	brokers, stop := startBroker("order 1")
	defer stop()
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, StartAt: kafka.StartOldest()}, nil)
	check(err)
	messages, err := subscriber.Subscribe(context.Background(), "orders")
	check(err)
	for len(subscriber.Stats()) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	migrateDatabase := func() { fmt.Printf("%+v\n", subscriber.Stats()[0].PausedBy) }

	subscriber.Pause("orders") // or "" for every topic
	migrateDatabase()
	subscriber.Resume("orders")

	msg := <-messages
	fmt.Printf("%s\n", msg.Payload)
	msg.Ack()
	check(subscriber.Close())
	// Output:
	// {Program:true Handler:false Breaker:false Operator:false}
	// order 1
}

func ExampleMessageInfoFromCtx() {
	brokers, stop := startBroker("order 1")
	defer stop()
	config := kafka.SubscriberConfig{Brokers: brokers}
	var calls atomic.Int32

	config.MaxNackResendSleep = 30 * time.Second

	handleOrders(config, func(msg *message.Message) error {
		if info, ok := kafka.MessageInfoFromCtx(msg.Context()); ok {
			fmt.Printf("offset %d, attempt %d, replay %t\n", info.Offset, info.Attempt, info.Replay)
		}
		if calls.Add(1) < 3 {
			return errors.New("not yet")
		}
		return nil
	})
	// Output:
	// offset 0, attempt 1, replay false
	// offset 0, attempt 2, replay false
	// offset 0, attempt 3, replay false
}
