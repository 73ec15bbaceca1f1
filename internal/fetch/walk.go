package fetch

import (
	"cmp"
	"encoding/binary"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// Visitor is given a record with its offset and timestamp. The record's bytes are slices of the whole response.
type Visitor func(offset, millis int64, record *sarama.Record)

// Walk visits the block's visible records from one offset up to another. It returns the
// offset to go on from, if that is above from; and whether the block ends in part of one.
func Walk(block *sarama.FetchResponseBlock, isolation sarama.IsolationLevel, from, to int64, visit Visitor) (next int64, partial bool) {
	var aborts aborts
	if isolation == sarama.ReadCommitted {
		aborts = newAborts(block.AbortedTransactions)
	}
	for _, set := range block.RecordsSet {
		batch := set.RecordBatch
		if batch == nil {
			next = max(next, walkOldFormat(set.MsgSet, from, to, visit))
			partial = set.MsgSet.PartialTrailingMessage
			continue
		}
		if batch.PartialTrailingRecord {
			return batch.FirstOffset, true // past any empty batches, so that it is the next response's first, and comes whole
		}
		next = batch.LastOffset() + 1
		if aborts.hides(batch) || batch.Control {
			continue
		}
		first, appended := batch.FirstTimestamp.UnixMilli(), batch.MaxTimestamp.UnixMilli()
		for _, record := range batch.Records {
			if offset := batch.FirstOffset + record.OffsetDelta; offset >= from && offset < to {
				millis := appended
				if !batch.LogAppendTime {
					millis = first + record.TimestampDelta.Milliseconds()
				}
				visit(offset, millis, record)
			}
		}
	}
	return max(next, afterEmptyBatches(block)), partial || block.Partial
}

// walkOldFormat is for messages from before Kafka 0.11. A compressed one wraps others, and has the last one's offset.
func walkOldFormat(set *sarama.MessageSet, from, to int64, visit Visitor) (next int64) {
	for _, outer := range set.Messages {
		all := outer.Messages()
		for _, inner := range all {
			offset, stamped := inner.Offset, inner.Msg
			if inner.Msg.Version > 0 { // its offset is relative
				offset += outer.Offset - all[len(all)-1].Offset
			}
			if outer.Msg.LogAppendTime {
				stamped = outer.Msg
			}
			if offset >= from && offset < to {
				visit(offset, stamped.Timestamp.UnixMilli(), &sarama.Record{Key: inner.Msg.Key, Value: inner.Msg.Value})
			}
		}
		next = outer.Offset + 1
	}
	return next
}

// VisibleEnd returns the offset up to which the block's partition can be read.
func VisibleEnd(block *sarama.FetchResponseBlock, isolation sarama.IsolationLevel) int64 {
	if isolation == sarama.ReadCommitted {
		return block.LastStableOffset
	}
	return block.HighWaterMarkOffset
}

// Timestamp gives a Visitor's millis as sarama's consumer would: for a record with none, the zero time.
func Timestamp(millis int64) time.Time {
	if millis < 0 {
		return time.UnixMilli(millis).UTC()
	}
	return time.UnixMilli(millis)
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

// SeesEmptyBatches reports whether Walk can tell a block of empty batches from one with no batch, in this version of sarama.
func SeesEmptyBatches() bool { return seesEmptyBatches }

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
