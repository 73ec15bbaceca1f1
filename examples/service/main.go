// Command service is a consumer as it is deployed: with /ready and /metrics, a dead-letter
// queue, a breaker, and a stop at SIGTERM that repeats nothing. It prints each message's UUID.
//
//	go run ./examples/service 127.0.0.1:19092 orders 127.0.0.1:8080
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/metrics"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: service HOST:PORT[,HOST:PORT...] TOPIC LISTEN-ADDRESS")
	}
	if err := run(strings.Split(os.Args[1], ","), os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

// charge goes by the message's context, which lives through the drain, and not by the signal's.
func charge(msg *message.Message) error {
	select {
	case <-time.After(20 * time.Millisecond):
		fmt.Println(msg.UUID)
		return nil
	case <-msg.Context().Done():
		return msg.Context().Err()
	}
}

func run(brokers []string, topic, address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	logger := watermill.NewStdLogger(false, false)

	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: topic + ".dlq"}, logger)
	if err != nil {
		return err
	}
	defer func() { _ = queue.Close() }() // last, so that the drain can still store outcomes
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: topic, StartAt: kafka.StartOldest(),
		ConsumerModel: kafka.KeyConcurrent, DeadLetters: queue,
		Breaker: &kafka.BreakerConfig{}, // In an outage the messages wait, and are not parked.
	}, logger)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	router.AddMiddleware(queue.Middleware)
	router.AddConsumerHandler("charge", topic, subscriber, charge)

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewSubscriberCollector(subscriber), metrics.NewQueueCollector(queue))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	routes.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if err := subscriber.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("http://%s\n", listener.Addr())
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 5 * time.Second}
	go func() { _ = server.Serve(listener) }() // until Close

	// The signal ends ctx. Run returns after the drain, the last commit and leaving the group.
	return errors.Join(router.Run(ctx), subscriber.Close(), server.Close())
}
