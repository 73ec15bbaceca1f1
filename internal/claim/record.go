package claim

import (
	"slices"

	"github.com/IBM/sarama"
)

// recordOverhead and headerOverhead are roughly what the structs around a record's bytes take.
const recordOverhead, headerOverhead = 200, 56

// RecordBytes returns the size of a record's key, value and headers.
func RecordBytes(record *sarama.ConsumerMessage) int {
	size := len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		if header != nil {
			size += len(header.Key) + len(header.Value)
		}
	}
	return size
}

// heldSize is what a record takes of its claim's share.
func heldSize(record *sarama.ConsumerMessage) int {
	return RecordBytes(record) + recordOverhead + headerOverhead*len(record.Headers)
}

// alone returns a copy of a record that shares no allocation.
func alone(shared *sarama.ConsumerMessage) *sarama.ConsumerMessage {
	free := make([]byte, RecordBytes(shared))
	clone := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		own := free[:len(b):len(b)]
		free = free[copy(own, b):]
		return own
	}
	record := *shared
	record.Key, record.Value, record.Headers = clone(record.Key), clone(record.Value), slices.Clone(record.Headers)
	for i, header := range record.Headers {
		if header != nil {
			record.Headers[i] = &sarama.RecordHeader{Key: clone(header.Key), Value: clone(header.Value)}
		}
	}
	return &record
}
