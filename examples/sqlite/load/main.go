// Command load copies what is new in a topic into the table "records" of a SQLite file, and exits.
//
//	go run ./load 127.0.0.1:19092 orders orders.db
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	_ "modernc.org/sqlite"

	kafka "github.com/millrace/millrace"
)

const schema = `CREATE TABLE IF NOT EXISTS records (
	topic TEXT NOT NULL, "partition" INTEGER NOT NULL, "offset" INTEGER NOT NULL,
	uuid TEXT NOT NULL, "key" BLOB, payload BLOB,
	PRIMARY KEY (topic, "partition", "offset"))`

// errorsOnly keeps a job that went well to one line of output.
var errorsOnly = watermill.NewSlogLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: load HOST:PORT[,HOST:PORT...] TOPIC FILE")
	}
	loaded, err := load(context.Background(), strings.Split(os.Args[1], ","), os.Args[2], os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("loaded %d records\n", loaded)
}

func load(ctx context.Context, brokers []string, topic, file string) (loaded int, err error) {
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: "sqlite-load"}, errorsOnly)
	if err != nil {
		return 0, err
	}
	snapshot, err := subscriber.Snapshot(ctx, topic, kafka.SnapshotOptions{})
	if err != nil {
		return 0, err
	}
	defer func() { _ = snapshot.Close() }()

	db, err := sql.Open("sqlite", file)
	if err != nil {
		return 0, err
	}
	defer func() { _ = db.Close() }()
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return 0, fmt.Errorf("%s: %w", file, err)
	}
	if loaded, err = insertAll(ctx, db, snapshot); err != nil {
		return 0, err
	}
	// After the load: a crash before this line loads the same records again, and the primary key drops them.
	return loaded, snapshot.Commit(ctx)
}

func insertAll(ctx context.Context, db *sql.DB, snapshot *kafka.Snapshot) (n int, err error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	insert, err := tx.PrepareContext(ctx, `INSERT INTO records VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`)
	if err != nil {
		return 0, err
	}

	for msg, err := range snapshot.Messages() {
		if err != nil {
			return 0, err
		}
		record, _ := kafka.MessageRecordFromCtx(msg.Context())
		if _, err := insert.ExecContext(ctx, record.Topic, record.Partition, record.Offset, msg.UUID, record.Key, []byte(msg.Payload)); err != nil {
			return 0, err
		}
		n++
	}
	return n, tx.Commit()
}
