package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"time"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/produce"
	"github.com/millrace/millrace/internal/text"
)

// Park stores a letter.
func (w *Writer) Park(ctx context.Context, letter format.Letter) (id format.ID, err error) {
	partitions, err := w.Open(ctx, w.config.Topic)
	if err != nil {
		return id, err
	}
	limit := func() int {
		n, _ := w.producer.Limit(ctx, w.config.Topic) // Without a limit, the letter loses all its diagnostics at once.
		return n
	}
	err = w.Fit(&letter, partitions, limit, func(record *sarama.ProducerMessage) error {
		err := cmp.Or(w.send(ctx, w.config.Topic, record)...)
		if err == nil {
			id = format.ID{Partition: record.Partition, Offset: record.Offset}
		}
		return err
	})
	return id, err
}

// Fit passes a letter's record to store. While that finds it too large, the letter's diagnostics shrink; its own record never does.
// partitions and limit are those of the queue's topic.
func (w *Writer) Fit(letter *format.Letter, partitions int32, limit func() int, store func(*sarama.ProducerMessage) error) error {
	if state := w.state.Load(); state != nil {
		letter.State = *state
	}
	partition, size := partitionFor(letter, partitions), 0
	shrunk := *letter
	try := func() error {
		record := shrunk.Encode()
		record.Topic, record.Partition, size = w.config.Topic, partition, produce.BatchHeader+produce.RecordSize(record, 0)
		return store(record)
	}

	err := try()
	if errors.Is(err, produce.ErrTooLarge) {
		if excess := size - limit(); excess > 0 && excess < len(shrunk.Error) {
			shrunk.Error = text.Cut(shrunk.Error, len(shrunk.Error)-excess)
			err = try()
		}
	}
	if errors.Is(err, produce.ErrTooLarge) {
		shrunk.Error, shrunk.Attempts, shrunk.FailedAt, shrunk.Parking, shrunk.State = "", 0, time.Time{}, trace.SpanContext{}, ""
		err = try()
	}
	if errors.Is(err, produce.ErrTooLarge) {
		err = fmt.Errorf("%w; raise the topic's max.message.bytes", err)
	}
	return err
}

// partitionFor keeps a source partition's letters, and so the copies of each, together and in order.
func partitionFor(letter *format.Letter, n int32) int32 {
	hash := fnv.New32a()
	switch record := &letter.Record; {
	case letter.Located():
		_, _ = hash.Write([]byte(record.Topic))
		return int32((hash.Sum32() + uint32(record.Partition)) % uint32(n))
	case record.Key != nil:
		_, _ = hash.Write(record.Key)
		return int32(hash.Sum32() % uint32(n))
	}
	return rand.Int32N(n)
}
