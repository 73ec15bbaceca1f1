// Ledger books each payment as two entries, exactly once, however often it is killed.
//
//	go run ./examples/ledger 127.0.0.1:19092 payments entries
//
// A payment is JSON, such as {"from":"ann","to":"bob","cents":250}, and its key is the payer. A payment
// that makes no sense is parked in the topic payments.dlq. Read the entries with read_committed.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

type payment struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Cents int64  `json:"cents"`
}

type entry struct {
	Payment string `json:"payment"`
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

// book returns a debit and a credit. Readers see both or neither.
func book(msg *message.Message) (entries []*message.Message, err error) {
	var p payment
	if err := json.Unmarshal(msg.Payload, &p); err != nil {
		return nil, dlq.Permanent(err)
	}
	if p.From == "" || p.To == "" || p.Cents <= 0 {
		return nil, dlq.Permanent(errors.New("a payment needs from, to and a positive number of cents"))
	}
	for _, e := range []entry{{msg.UUID, p.From, -p.Cents}, {msg.UUID, p.To, p.Cents}} {
		payload, err := json.Marshal(e)
		if err != nil {
			return nil, err
		}
		output := message.NewMessage(watermill.NewUUID(), payload)
		kafka.SetKey(output, []byte(e.Account))
		entries = append(entries, output)
	}
	return entries, nil
}

func run(ctx context.Context, brokers []string, payments, entries string) error {
	logger := watermill.NewSlogLogger(slog.Default())
	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: payments + ".dlq"}, logger)
	if err != nil {
		return err
	}
	defer func() { _ = queue.Close() }() // last, since the Subscriber still parks while it drains

	// With an instance id, a restart takes over at once, and aborts the transaction that a crash has left open.
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Group.InstanceId, err = os.Hostname()
	if err != nil {
		return err
	}
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers:               brokers,
		OverwriteSaramaConfig: config,
		ConsumerGroup:         payments + ".ledger",
		ConsumerModel:         kafka.KeyConcurrent,
		MaxInFlight:           1000,
		StartAt:               kafka.StartOldest(),
		DeadLetters:           queue,
		Transactions:          &kafka.TransactionConfig{},
	}, logger)
	if err != nil {
		return err
	}

	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	router.AddMiddleware(queue.Middleware)
	kafka.AddTransactionalHandler(router, "book", payments, subscriber, entries, book)
	return errors.Join(router.Run(ctx), subscriber.Close())
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: ledger BROKERS PAYMENTS-TOPIC ENTRIES-TOPIC")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, strings.Split(os.Args[1], ","), os.Args[2], os.Args[3])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
