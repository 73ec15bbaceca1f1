// Command batches inserts a topic's payments into a SQLite file, 500 to a transaction, and exits at the
// topic's end. A row that the table refuses goes to the dead-letter queue TOPIC.dlq; the others are stored once.
//
// A payment is a message whose payload is its amount. If the topic is missing, it gets 1,000, of which one is bad.
//
//	go run ./batches 127.0.0.1:19092 payments payments.db
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	kafka "github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

const schema = `CREATE TABLE IF NOT EXISTS payments (uuid TEXT PRIMARY KEY, amount INTEGER NOT NULL CHECK (amount > 0)) STRICT`

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: batches HOST:PORT[,HOST:PORT...] TOPIC FILE")
	}
	if err := run(context.Background(), strings.Split(os.Args[1], ","), os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, brokers []string, topic, file string) error {
	db, err := sql.Open("sqlite", file)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}

	logger := watermill.NewStdLogger(false, false)
	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: topic + ".dlq"}, logger)
	if err != nil {
		return err
	}
	defer func() { _ = queue.Close() }()
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers:                brokers,
		ConsumerGroup:          "sqlite-batches",
		ConsumerModel:          kafka.Batch,
		BatchConsumerConfig:    &kafka.BatchConsumerConfig{MaxBatchSize: 500},
		DeadLetters:            queue,
		StopAtEnd:              true,
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: 4, ReplicationFactor: -1},
	}, logger)
	if err != nil {
		return err
	}
	if err := seed(brokers, topic, subscriber); err != nil {
		return err
	}

	stored := 0
	err = subscriber.ConsumeBatches(ctx, topic, queue.BatchMiddleware(func(ctx context.Context, msgs []*message.Message) error {
		switch err := insert(ctx, db, msgs); {
		case err == nil:
			stored += len(msgs)
			return nil
		case refusesARow(err):
			return dlq.Permanent(err) // the middleware finds which
		default:
			return dlq.Transient(err) // such as a full disk, which is no row's fault
		}
	}))
	if err != nil {
		return err
	}

	fmt.Printf("stored %d payments\n", stored)
	entries, err := queue.Preview(ctx, dlq.Query{Limit: 10})
	for _, e := range entries {
		fmt.Printf("parked %s, %q: %s\n", e.ID, e.Record.Value, e.Error)
	}
	return err
}

// insert stores all or nothing. The primary key drops what a crash repeats.
func insert(ctx context.Context, db *sql.DB, msgs []*message.Message) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	for _, msg := range msgs {
		if _, err := tx.ExecContext(ctx, `INSERT INTO payments VALUES (?, ?) ON CONFLICT (uuid) DO NOTHING`, msg.UUID, string(msg.Payload)); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func refusesARow(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code()&0xff == codes.SQLITE_CONSTRAINT
}

// seed fills a topic that is missing or has never had a record.
func seed(brokers []string, topic string, subscriber *kafka.Subscriber) error {
	if err := subscriber.SubscribeInitialize(topic); err != nil {
		return err
	}
	ends, err := subscriber.PartitionOffset(topic)
	if err != nil {
		return err
	}
	for _, end := range ends {
		if end > 0 {
			return nil
		}
	}
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}, nil)
	if err != nil {
		return err
	}
	payments := make([]*message.Message, 1000)
	for i := range payments {
		payments[i] = message.NewMessage(watermill.NewUUID(), []byte(strconv.Itoa(i+1)))
	}
	payments[637].Payload = []byte("-5")
	return errors.Join(publisher.Publish(topic, payments...), publisher.Close())
}
