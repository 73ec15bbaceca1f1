// Command export publishes the table "records" of a SQLite file, as load writes it, to a topic.
//
//	go run ./export 127.0.0.1:19092 orders orders.db
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	_ "modernc.org/sqlite"

	kafka "github.com/millrace/millrace"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: export HOST:PORT[,HOST:PORT...] TOPIC FILE")
	}
	published, err := export(context.Background(), strings.Split(os.Args[1], ","), os.Args[2], os.Args[3])
	fmt.Printf("published %d records\n", published)
	if err != nil {
		log.Fatal(err)
	}
}

func export(ctx context.Context, brokers []string, topic, file string) (published int, err error) {
	if _, err := os.Stat(file); err != nil { // opening would create it
		return 0, err
	}
	db, err := sql.Open("sqlite", file)
	if err != nil {
		return 0, err
	}
	defer func() { _ = db.Close() }()
	rows, err := db.QueryContext(ctx, `SELECT uuid, "key", payload FROM records ORDER BY topic, "partition", "offset"`)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", file, err)
	}
	defer func() { _ = rows.Close() }()

	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}, watermill.NewStdLogger(false, false))
	if err != nil {
		return 0, err
	}
	var scanErr error
	messages := func(yield func(*message.Message) bool) {
		for rows.Next() {
			var (
				uuid         string
				key, payload []byte
			)
			if scanErr = rows.Scan(&uuid, &key, &payload); scanErr != nil {
				return
			}
			msg := message.NewMessage(uuid, payload)
			kafka.SetKey(msg, key)
			if !yield(msg) {
				return
			}
		}
	}
	err = publisher.PublishAll(ctx, topic, messages, kafka.PublishAllOptions{OnDelivery: func(d kafka.Delivery) {
		if d.Err == nil {
			published++
		}
	}})
	return published, errors.Join(err, scanErr, rows.Err(), publisher.Close())
}
