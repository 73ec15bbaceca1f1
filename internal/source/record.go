package source

import "github.com/IBM/sarama"

const (
	// What the structs around a record's bytes take, roughly.
	recordOverhead = 200
	headerOverhead = 56

	slabRecords = 32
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

// arena copies records out of the fetch response that sarama slices them from.
// Left there, one buffered record would pin the whole response, with every
// other partition's data, and an append to it would overwrite its neighbour.
// The copies lie side by side, which also makes a long buffer cheap to read and to collect.
type arena struct {
	records  slab[sarama.ConsumerMessage]
	headers  slab[sarama.RecordHeader]
	pointers slab[*sarama.RecordHeader]
	bytes    slab[byte]
}

// arenaFor returns one with room for just this record.
func arenaFor(record *sarama.ConsumerMessage) *arena {
	return &arena{
		records:  make(slab[sarama.ConsumerMessage], 1),
		headers:  make(slab[sarama.RecordHeader], len(record.Headers)),
		pointers: make(slab[*sarama.RecordHeader], len(record.Headers)),
		bytes:    make(slab[byte], RecordBytes(record)),
	}
}

// adopt returns a copy of the record, and the memory that it holds.
func (a *arena) adopt(fetched *sarama.ConsumerMessage) (*sarama.ConsumerMessage, int) {
	size := RecordBytes(fetched)
	if size > largeRecord {
		a = arenaFor(fetched) // in a slab, its neighbours would keep it in memory after it is finished
	}

	record := &a.records.take(1, slabRecords)[0]
	*record = *fetched
	record.Key, record.Value = a.clone(fetched.Key), a.clone(fetched.Value)
	if fetched.Headers != nil {
		record.Headers = a.pointers.take(len(fetched.Headers), slabRecords)
		headers := a.headers.take(len(fetched.Headers), slabRecords)
		for i, header := range fetched.Headers {
			if header != nil {
				headers[i] = sarama.RecordHeader{Key: a.clone(header.Key), Value: a.clone(header.Value)}
				record.Headers[i] = &headers[i]
			}
		}
	}
	return record, size + recordOverhead + headerOverhead*len(fetched.Headers)
}

func (a *arena) clone(b []byte) []byte {
	if b == nil { // nil stays apart from empty
		return nil
	}
	clone := a.bytes.take(len(b), slabBytes)
	copy(clone, b)
	return clone
}

// slab is the unused rest of one allocation.
type slab[T any] []T

// take returns n elements, never nil and with no spare capacity. It allocates at least grow at a time.
func (s *slab[T]) take(n, grow int) []T {
	if *s == nil || n > len(*s) {
		*s = make([]T, max(n, grow))
	}
	taken := (*s)[:n:n]
	*s = (*s)[n:]
	return taken
}
