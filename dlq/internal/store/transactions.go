package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/tasks"
	"github.com/millrace/millrace/internal/txn"
)

var errOtherCluster = errors.New("under Transactions, the queue must be on the Subscriber's own cluster")

// Join returns the facts of one of the queue's topics, if a Subscriber's transactions can write to it.
func (w *Writer) Join(ctx context.Context, transactions *txn.Client, topic string) (*txn.Facts, error) {
	facts, err := transactions.Facts(ctx, topic)
	if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		_ = w.Reopen(ctx, topic) // If the topic was deleted, the next try finds a new one.
		return nil, errors.Join(statelog.About(topic, err), errOtherCluster)
	}
	if err != nil {
		return nil, statelog.About(topic, err)
	}
	cluster, err := w.clusterID(ctx)
	if err == nil && cluster != facts.ID.Cluster {
		err = errOtherCluster
	}
	return facts, err
}

// clusterID returns the checksum of the id of the queue's cluster, or zero if the brokers tell no topic ids.
func (w *Writer) clusterID(ctx context.Context) (uint32, error) {
	if known := w.cluster.Load(); known != nil {
		return *known, nil
	}
	return tasks.Await(ctx, w.tasks, func() (cluster uint32, err error) {
		err = w.client.Persist(func(k *conn.Client) error {
			found, err := k.Lookup(conn.Question{Topics: []string{w.config.Topic}})
			cluster = found[w.config.Topic].ID.Cluster
			return cmp.Or(err, found[w.config.Topic].Err)
		})
		if err == nil {
			w.cluster.Store(&cluster)
		}
		return cluster, err
	})
}

// StateRecords returns facts as records for a transaction.
func StateRecords(config Config, facts []format.Fact, now time.Time) ([]*txn.Record, error) {
	records := make([]*txn.Record, len(facts))
	for i, f := range facts {
		encoded, err := f.Encode(now)
		if err != nil {
			return nil, err
		}
		encoded.Topic = config.stateTopic()
		if records[i], err = txn.NewRecord(encoded); err != nil {
			return nil, err
		}
	}
	return records, nil
}
