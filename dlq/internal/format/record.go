package format

import (
	"bytes"
	"slices"

	"github.com/IBM/sarama"
)

// Outgoing returns a record to write with the same key, value and headers. Nil stays apart from empty.
func Outgoing(record *sarama.ConsumerMessage) *sarama.ProducerMessage {
	out := &sarama.ProducerMessage{}
	if record.Key != nil {
		out.Key = sarama.ByteEncoder(record.Key)
	}
	if record.Value != nil {
		out.Value = sarama.ByteEncoder(record.Value)
	}
	for _, header := range record.Headers {
		if header != nil {
			out.Headers = append(out.Headers, sarama.RecordHeader{Key: nonNil(header.Key), Value: header.Value})
		}
	}
	return out
}

// nonNil is for a header's key, which Kafka does not allow to be null.
func nonNil(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}

// Clone returns a copy that shares no memory with the record, and so pins no fetch.
func Clone(record *sarama.ConsumerMessage) *sarama.ConsumerMessage {
	clone := *record
	clone.Key, clone.Value, clone.Headers = bytes.Clone(record.Key), bytes.Clone(record.Value), nil
	for _, header := range record.Headers {
		if header != nil {
			clone.Headers = append(clone.Headers, &sarama.RecordHeader{Key: bytes.Clone(header.Key), Value: bytes.Clone(header.Value)})
		}
	}
	return &clone
}

// SameContent compares keys, values and headers. Neither record may have a nil header.
func SameContent(a, b *sarama.ConsumerMessage) bool {
	return same(a.Key, b.Key) && same(a.Value, b.Value) && slices.EqualFunc(a.Headers, b.Headers, func(a, b *sarama.RecordHeader) bool {
		return bytes.Equal(a.Key, b.Key) && same(a.Value, b.Value)
	})
}

func same(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
