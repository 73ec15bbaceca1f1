package dlq

import (
	"context"
	"errors"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/txn"
)

// transacts reports whether the message's dead letter belongs in its subscriber's transaction.
func (d delivery) transacts() bool { return d.own.Transactions() != nil && d.own.Record != nil }

// stage adds a dead letter to the transaction that will commit its message. It takes over the room that is reserved for the letter, unless it fails.
// It returns deliver.ErrAnswered if the message is committed, or given up, without the letter.
func (q *Queue) stage(ctx context.Context, d delivery, letter format.Letter) error {
	transactions, feed := d.own.Transactions(), d.feed()
	facts, err := q.writer.Join(ctx, transactions, q.config.Topic)
	if err != nil {
		return err
	}
	var record *txn.Record
	err = q.writer.Fit(&letter, facts.Partitions, func() int { return facts.Limit }, func(encoded *sarama.ProducerMessage) (err error) {
		record, err = transactions.PrepareOwn(ctx, d.own.Input(), encoded)
		return err
	})
	if err != nil {
		return err
	}
	work := txn.Work{Records: []*txn.Record{record}, OnEnd: func(committed bool) {
		if committed {
			q.noteParked(feed, format.ID{Partition: record.Partition, Offset: record.Offset}, &letter)
		}
		q.capacity.finish()
	}}
	if letter.Holds {
		work.OnKept = func() { feed.Staged(&letter) }
	}
	return d.own.StageLetter(work)
}

// missedTransaction reports whether outer middleware has acked the message before the failure, so that the letter must be written by itself.
func (d delivery) missedTransaction(err error) bool {
	return errors.Is(err, deliver.ErrAnswered) && d.own.AckIsFinal()
}
