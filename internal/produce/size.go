package produce

import (
	"math/bits"

	"github.com/IBM/sarama"
)

// BatchHeader is the size of a record batch without its records. A topic's
// limit applies to the whole batch.
const BatchHeader = 61

// RecordSize returns the bytes that a record takes, uncompressed, at an index
// in a batch. The size is exact for a batch's first record; for the others it allows for a
// timestamp some minutes after the first record's. sarama's ByteSize only estimates.
func RecordSize(record *sarama.ProducerMessage, index int) int {
	const attributes = 1
	timestamp := 1
	if index > 0 {
		timestamp = 3
	}
	size := attributes + timestamp + varintSize(index) +
		encodedSize(record.Key) + encodedSize(record.Value) + varintSize(len(record.Headers))
	for _, header := range record.Headers {
		size += bytesSize(len(header.Key)) + bytesSize(len(header.Value))
	}
	return bytesSize(size)
}

func encodedSize(e sarama.Encoder) int {
	if e == nil {
		return 1 // a length of -1
	}
	return bytesSize(e.Length())
}

func bytesSize(n int) int { return varintSize(n) + n }

// varintSize returns the bytes of n in zigzag encoding. n must not be negative.
func varintSize(n int) int { return bits.Len(uint(n))/7 + 1 }
