package fetch

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
)

// Visitor is given a record with its offset and timestamp. The record's bytes are slices of the whole response.
type Visitor func(offset, millis int64, record *sarama.Record)

// recordFrame is what a record takes in a Run beside its key, value and headers.
const recordFrame = 28

// Span is the part of an answer that its reader wants.
type Span struct {
	Isolation sarama.IsolationLevel
	From, To  int64
	Room      int         // in bytes; no further batch is visited once decompressed ones have filled it
	Log       offsets.Log // as far as it has been read
}

// Walked is what Walk has found in a block.
type Walked struct {
	Next             int64       // the offset to go on from, if that is above the Span's From
	Partial          bool        // the block ends in part of a batch
	Log              offsets.Log // the Span's, with the epochs up to Next
	Bytes            int         // of all the block's records, visited or not
	Compressed       bool        // some of those came so
	Batches, Records int         // that Bytes counts, but for those of the old format
}

// Walk visits the visible records of a block that lie in the span.
func Walk(block *sarama.FetchResponseBlock, span Span, visit Visitor) Walked {
	w := walker{Span: span, visit: visit, epoch: offsets.Epoch{Number: offsets.NoEpoch}}
	if span.Isolation == sarama.ReadCommitted {
		w.aborts = newAborts(block.AbortedTransactions)
	}
	for _, set := range block.RecordsSet {
		if set.RecordBatch != nil {
			w.batch(set.RecordBatch)
		} else {
			w.oldFormat(set.MsgSet)
		}
	}
	w.found.Next, w.found.Partial = max(w.found.Next, conn.AfterEmptyBatches(block)), w.found.Partial || block.Partial
	w.found.Log = w.Log.With(w.epoch)
	return w.found
}

type walker struct {
	Span
	visit  Visitor
	aborts aborts
	epoch  offsets.Epoch // of the latest batches, and not yet in Log
	found  Walked
}

// full reports whether the batches from here on are only weighed. They are fetched again when there is room.
func (w *walker) full() bool {
	return w.found.Compressed && w.found.Bytes >= w.Room && w.found.Next > w.From
}

func (w *walker) batch(batch *sarama.RecordBatch) {
	if batch.PartialTrailingRecord {
		// Past any empty batches, so that this one is the next response's first, and comes whole.
		w.found.Next, w.found.Partial = batch.FirstOffset, true
		return
	}
	wanted := !w.full()
	if wanted {
		w.found.Next = batch.LastOffset() + 1
		if batch.PartitionLeaderEpoch != w.epoch.Number {
			w.Log, w.epoch = w.Log.With(w.epoch), offsets.Epoch{Number: batch.PartitionLeaderEpoch, From: batch.FirstOffset}
		}
		w.epoch.To = w.found.Next
		wanted = !w.aborts.hides(batch)
	}
	if batch.Control {
		return
	}

	w.found.Compressed = w.found.Compressed || batch.Codec != sarama.CompressionNone
	w.found.Batches, w.found.Records = w.found.Batches+1, w.found.Records+len(batch.Records)
	first, appended := batch.FirstTimestamp.UnixMilli(), batch.MaxTimestamp.UnixMilli()
	for _, record := range batch.Records {
		w.found.Bytes += recordFrame + sizeOf(record)
		if offset := batch.FirstOffset + record.OffsetDelta; wanted && offset >= w.From && offset < w.To {
			millis := appended
			if !batch.LogAppendTime {
				millis = first + record.TimestampDelta.Milliseconds()
			}
			w.visit(offset, millis, record)
		}
	}
}

// oldFormat is for messages from before Kafka 0.11. A compressed one wraps others, and has the last one's offset.
func (w *walker) oldFormat(set *sarama.MessageSet) {
	for _, outer := range set.Messages {
		all, wanted := outer.Messages(), !w.full()
		w.found.Compressed = w.found.Compressed || outer.Msg.Codec != sarama.CompressionNone
		for _, inner := range all {
			offset, stamped := inner.Offset, inner.Msg
			if inner.Msg.Version > 0 { // its offset is relative
				offset += outer.Offset - all[len(all)-1].Offset
			}
			if outer.Msg.LogAppendTime {
				stamped = outer.Msg
			}
			w.found.Bytes += recordFrame + len(inner.Msg.Key) + len(inner.Msg.Value)
			if wanted && offset >= w.From && offset < w.To {
				w.visit(offset, stamped.Timestamp.UnixMilli(), &sarama.Record{Key: inner.Msg.Key, Value: inner.Msg.Value})
			}
		}
		if wanted {
			w.found.Next = max(w.found.Next, outer.Offset+1)
		}
	}
	w.found.Partial = set.PartialTrailingMessage
}

func sizeOf(record *sarama.Record) int {
	size := len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		size += len(header.Key) + len(header.Value)
	}
	return size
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
