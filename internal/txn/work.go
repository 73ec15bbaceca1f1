package txn

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/produce"
)

const (
	// placeBytes is the most that a record grows by its place in a batch, and by a timestamp far from the first record's.
	placeBytes = 16
	// recordOverhead is roughly what the structs around a record's bytes take.
	recordOverhead = 256
)

// Record is a record that is ready for a transaction. It shares no memory with the message that it was made from.
type Record struct {
	Topic     string
	Partition int32
	Offset    int64 // Offset is set when the record is written.

	content    sarama.Record
	timestamp  time.Time
	input      Input
	sharers    []Input // are the inputs of an output of a whole batch
	checked    bool    // says that the record has passed its topic's Facts
	size       int     // is the most that it takes in a batch
	batchBytes int     // is the size to which its topic's batches are filled
}

// Input names the message that a record is an output of. It is zero for an output of a whole batch.
type Input struct {
	Topic     string
	Partition int32
	Offset    int64
	Replay    bool
}

// NewRecord copies a record whose partition is chosen, and checks nothing.
func NewRecord(from *sarama.ProducerMessage) (*Record, error) {
	const usualBatch = 16 << 10
	r := &Record{
		Topic: from.Topic, Partition: from.Partition, timestamp: from.Timestamp,
		size: produce.RecordSize(from, 0) + placeBytes, batchBytes: usualBatch,
	}
	if r.timestamp.IsZero() {
		r.timestamp = time.Now()
	}
	r.timestamp = r.timestamp.Truncate(time.Millisecond)

	key, keyErr := encode(from.Key)
	value, valueErr := encode(from.Value)
	if err := cmp.Or(keyErr, valueErr); err != nil {
		return nil, fmt.Errorf("cannot encode the record: %w", err)
	}
	r.content.Key, r.content.Value = bytes.Clone(key), bytes.Clone(value)
	headers := make([]sarama.RecordHeader, len(from.Headers))
	r.content.Headers = make([]*sarama.RecordHeader, len(headers))
	for i, header := range from.Headers {
		headers[i] = sarama.RecordHeader{Key: append([]byte{}, header.Key...), Value: bytes.Clone(header.Value)} // Kafka allows no null key.
		r.content.Headers[i] = &headers[i]
	}
	return r, nil
}

func encode(e sarama.Encoder) ([]byte, error) {
	if e == nil {
		return nil, nil
	}
	return e.Encode()
}

// Bytes returns about how much memory the records take.
func Bytes(records []*Record) (n int) {
	for _, r := range records {
		n += r.size + recordOverhead
	}
	return n
}

// Work is what one finished message adds to a transaction. The zero value adds nothing.
type Work struct {
	Records []*Record
	Ties    []*Tie
	// Urgent has the transaction committed without waiting for the interval.
	Urgent bool
	// OnKept, which may be nil, is called as the message is finished, before the next one of its key can start.
	OnKept func()
	// OnEnd, which may be nil, is called once, when the Work is committed or given up. It must not block.
	// Work that is given up may be committed all the same, if its transaction's outcome is not known.
	OnEnd func(committed bool)
}

// IsZero reports whether the Work adds nothing.
func (w *Work) IsZero() bool { return len(w.Records) == 0 && len(w.Ties) == 0 && w.OnEnd == nil }

// End calls OnEnd, if there is one.
func (w *Work) End(committed bool) {
	if w.OnEnd != nil {
		w.OnEnd(committed)
	}
}

// Tie binds messages that have outputs in common, so that one transaction must finish them all. It is in the Work of each.
type Tie struct {
	Messages int
}
