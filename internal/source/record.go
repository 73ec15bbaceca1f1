package source

import (
	"slices"

	"github.com/IBM/sarama"
)

const (
	// What the structs around a record's bytes take, roughly.
	recordOverhead = 200
	headerOverhead = 56

	slabBytes   = 16 << 10
	largeRecord = slabBytes / 8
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

// arena copies records' bytes out of the fetch response that sarama slices them from.
// Left there, one buffered record would pin the whole response, with every
// other partition's data, and an append to it would overwrite its neighbour.
type arena struct {
	free []byte // the unused rest of one allocation
}

// adopt moves a record's bytes, and returns the memory that it then holds.
func (a *arena) adopt(record *sarama.ConsumerMessage) int {
	size := RecordBytes(record)
	switch {
	case size > largeRecord: // in a slab, its neighbours would keep it in memory after it is finished
		a = &arena{make([]byte, size)}
	case size >= len(a.free):
		a.free = make([]byte, slabBytes)
	}
	a.move(record)
	return size + recordOverhead + headerOverhead*len(record.Headers)
}

// alone returns a copy of a record that shares no allocation.
func alone(shared *sarama.ConsumerMessage) *sarama.ConsumerMessage {
	record := *shared
	record.Headers = slices.Clone(record.Headers)
	for i, header := range record.Headers {
		if header != nil {
			record.Headers[i] = new(*header)
		}
	}
	(&arena{make([]byte, RecordBytes(shared))}).move(&record)
	return &record
}

func (a *arena) move(record *sarama.ConsumerMessage) {
	record.Key, record.Value = a.clone(record.Key), a.clone(record.Value)
	for _, header := range record.Headers {
		if header != nil {
			header.Key, header.Value = a.clone(header.Key), a.clone(header.Value)
		}
	}
}

// clone keeps nil apart from empty, and leaves no spare capacity.
func (a *arena) clone(b []byte) []byte {
	if b == nil {
		return nil
	}
	clone := a.free[:len(b):len(b)]
	a.free = a.free[copy(clone, b):]
	return clone
}
