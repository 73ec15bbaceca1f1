package source

import "github.com/IBM/sarama"

const (
	// What the structs around a record's bytes take, roughly.
	recordOverhead = 200
	headerOverhead = 56

	chunkSize = 16 << 10
)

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

// arena moves records out of the fetch response that sarama slices them from.
// Left there, one buffered record would pin the whole response, with every
// other partition's data, and an append to it would overwrite its neighbour.
type arena struct{ free []byte }

// adopt copies the record's bytes and returns the memory it now holds.
func (a *arena) adopt(record *sarama.ConsumerMessage) int {
	size := RecordBytes(record)
	var space []byte
	if size > chunkSize/4 {
		space = make([]byte, size)
	} else {
		if a.free == nil || size > len(a.free) {
			a.free = make([]byte, chunkSize)
		}
		space, a.free = a.free[:size], a.free[size:]
	}

	move := func(b *[]byte) {
		if *b != nil { // nil stays apart from empty
			n := copy(space, *b)
			*b, space = space[:n:n], space[n:]
		}
	}
	move(&record.Key)
	move(&record.Value)
	for _, header := range record.Headers {
		if header != nil {
			move(&header.Key)
			move(&header.Value)
		}
	}
	return size + recordOverhead + headerOverhead*len(record.Headers)
}
