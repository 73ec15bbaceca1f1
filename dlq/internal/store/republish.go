package store

import (
	"context"
	"reflect"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/tasks"
)

// Parcel is a letter whose record is to be written to a topic that exists.
type Parcel struct {
	Letter *format.Letter
	To     string
}

// Republish writes the parcels, in their order within each topic, and returns each one's error.
func (w *Writer) Republish(ctx context.Context, parcels []Parcel, keepTimestamps bool) []error {
	byTopic := map[string][]int{}
	for i, parcel := range parcels {
		byTopic[parcel.To] = append(byTopic[parcel.To], i)
	}
	errs := make([]error, len(parcels))
	for topic, indexes := range byTopic {
		partitioners, err := w.partitioners(ctx, topic)
		records := make([]*sarama.ProducerMessage, len(indexes))
		for at := 0; at < len(indexes) && err == nil; at++ {
			letter := parcels[indexes[at]].Letter
			if records[at], err = letter.Republished(topic, partitioners); keepTimestamps {
				records[at].Timestamp = letter.Record.Timestamp
			}
		}
		var sent []error
		if err == nil {
			sent = w.send(ctx, topic, records...)
		}
		for at, i := range indexes {
			if errs[i] = err; sent != nil {
				errs[i] = sent[at]
			}
		}
	}
	return errs
}

// Recount is Open for a topic that may have got more partitions since, which moves its keys.
func (w *Writer) Recount(ctx context.Context, topic string) error {
	if err := w.Reopen(ctx, topic); err != nil {
		return err
	}
	ctx, cancel := conn.Within(ctx, w.config.Patience())
	defer cancel()
	_, err := tasks.Await(ctx, w.tasks, func() (none struct{}, _ error) { return none, w.producer.Refresh(topic) })
	if err != nil {
		return statelog.About(topic, conn.NameBrokers(w.config.Brokers, err))
	}
	return nil
}

// partitioners lets a partitioner that the program has chosen, in place of sarama's default, decide for the letters of every system.
func (w *Writer) partitioners(ctx context.Context, topic string) (format.Partitioners, error) {
	count, err := w.Open(ctx, topic)
	chosen := w.config.Sarama.Producer.Partitioner
	own := chosen(topic)
	p := format.Partitioners{Count: count, Own: own, Java: own}
	if reflect.ValueOf(chosen).Pointer() == reflect.ValueOf(sarama.NewHashPartitioner).Pointer() {
		p.Java = sarama.NewMurmur2Partitioner(topic)
	}
	return p, err
}
