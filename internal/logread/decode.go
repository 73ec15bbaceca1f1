package logread

import (
	"cmp"
	"encoding/binary"
	"errors"
	"reflect"
	"slices"

	"github.com/IBM/sarama"
)

var errOldFormat = errors.New("the log is in a message format from before Kafka 0.11")

// decode returns the block's visible records from Next up to End, and the offset after its last whole batch.
func (r *Reader) decode(block *sarama.FetchResponseBlock) (records []sarama.ConsumerMessage, next int64, err error) {
	count := 0
	for _, set := range block.RecordsSet {
		if set.RecordBatch == nil {
			return nil, 0, errOldFormat
		}
		count += len(set.RecordBatch.Records)
	}
	records = make([]sarama.ConsumerMessage, 0, count)

	var aborts aborts
	if r.Client.Config().Consumer.IsolationLevel == sarama.ReadCommitted {
		aborts = newAborts(block.AbortedTransactions)
	}
	for _, set := range block.RecordsSet {
		batch := set.RecordBatch
		if batch.PartialTrailingRecord {
			return records, next, nil
		}
		next = batch.LastOffset() + 1
		if !aborts.hides(batch) && !batch.Control {
			records = r.appendRecords(records, batch)
		}
	}
	return records, max(next, afterEmptyBatches(block)), nil
}

func (r *Reader) appendRecords(records []sarama.ConsumerMessage, batch *sarama.RecordBatch) []sarama.ConsumerMessage {
	for _, record := range batch.Records {
		offset := batch.FirstOffset + record.OffsetDelta
		if offset < r.Next || offset >= r.End {
			continue
		}
		timestamp := batch.MaxTimestamp
		if !batch.LogAppendTime {
			timestamp = batch.FirstTimestamp.Add(record.TimestampDelta)
		}
		// Clipped, or an append would overwrite the next record.
		for _, header := range record.Headers {
			header.Key, header.Value = slices.Clip(header.Key), slices.Clip(header.Value)
		}
		records = append(records, sarama.ConsumerMessage{
			Topic: r.Topic, Partition: r.Partition, Offset: offset, Timestamp: timestamp,
			Key: slices.Clip(record.Key), Value: slices.Clip(record.Value), Headers: record.Headers,
		})
	}
	return records
}

// aborts follows the aborted transactions through a response's batches. Its zero value hides nothing.
type aborts struct {
	ahead []*sarama.AbortedTransaction // by first offset
	open  map[int64]bool               // by producer
}

func newAborts(all []*sarama.AbortedTransaction) aborts {
	slices.SortFunc(all, func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return aborts{ahead: all, open: map[int64]bool{}}
}

// hides must see every batch, in order.
func (a *aborts) hides(batch *sarama.RecordBatch) bool {
	for len(a.ahead) > 0 && a.ahead[0].FirstOffset <= batch.LastOffset() {
		a.open[a.ahead[0].ProducerID] = true
		a.ahead = a.ahead[1:]
	}
	if batch.Control && isAbortMarker(batch.Records[0].Key) {
		delete(a.open, batch.ProducerID)
	}
	return batch.IsTransactional && a.open[batch.ProducerID]
}

// A marker's key is two 16-bit numbers: a version, and a type that is 0 for abort.
func isAbortMarker(key []byte) bool { return len(key) >= 4 && binary.BigEndian.Uint16(key[2:]) == 0 }

// Compaction leaves batches with no records. sarama drops them from the block,
// and notes where they end in a private field.
var lastBatchEnd, seesEmptyBatches = func() (reflect.StructField, bool) {
	field, ok := reflect.TypeFor[sarama.FetchResponseBlock]().FieldByName("recordsNextOffset")
	return field, ok && field.Type == reflect.TypeFor[*int64]()
}()

// afterEmptyBatches returns the offset after a block of empty batches alone, or 0.
func afterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	if !seesEmptyBatches || len(block.RecordsSet) > 0 || block.Partial {
		return 0
	}
	end := reflect.ValueOf(block).Elem().FieldByIndex(lastBatchEnd.Index)
	if end.IsNil() {
		return 0
	}
	return end.Elem().Int()
}
