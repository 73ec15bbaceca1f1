//go:build !postgres

package suite_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/inbox"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	ctx := context.Background()
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "payments"))
	defer cluster.Close()
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: cluster.ListenAddrs()}, nil)
	check(err)
	check(publisher.Publish("payments", message.NewMessage("1", []byte("30")), message.NewMessage("2", []byte("12"))))
	check(publisher.Close())
	queue, err := dlq.New(dlq.Config{Brokers: cluster.ListenAddrs(), Topic: "payments.dlq"}, nil)
	check(err)
	defer func() { _ = queue.Close() }()
	db, err := sql.Open("sqlite", ":memory:")
	check(err)
	defer func() { _ = db.Close() }()
	db.SetMaxOpenConns(1) // Each connection would have a database of its own.
	_, err = db.ExecContext(ctx, `CREATE TABLE till AS SELECT 0 AS total`)
	check(err)

	box, err := inbox.New(db, inbox.Config{Dialect: inbox.SQLite}) // or inbox.Postgres
	if err != nil {
		log.Panic(err)
	}
	if err := box.CreateTable(ctx); err != nil {
		log.Panic(err)
	}

	for range 2 { // These jobs commit no offset, as if each had crashed.
		subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
			Brokers: cluster.ListenAddrs(), ConsumerGroup: "billing", StopAtEnd: true, ManualCheckpoint: true,
		}, nil)
		check(err)
		router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
		check(err)

		router.AddMiddleware(queue.Middleware, box.Middleware) // the inbox comes last
		router.AddConsumerHandler("book", "payments", subscriber, func(msg *message.Message) error {
			tx, _ := inbox.TxFromCtx(msg.Context())
			_, err := tx.ExecContext(msg.Context(), `UPDATE till SET total = total + $1`, string(msg.Payload))
			return err // nil commits, and an error rolls back
		})

		check(router.Run(ctx))
		check(subscriber.Close())
		var total int
		check(db.QueryRowContext(ctx, `SELECT total FROM till`).Scan(&total))
		fmt.Println(total)
	}
	// Output:
	// 42
	// 42
}
