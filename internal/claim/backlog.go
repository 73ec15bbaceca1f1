package claim

import (
	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/fetch"
)

// backlog holds the fetched records that no view has asked for yet, oldest first. They stay packed until one does.
type backlog struct {
	front   []*sarama.ConsumerMessage
	runs    []fetch.Run // behind front
	records int
	bytes   int // as heldSize counts them
}

func (b *backlog) add(runs []fetch.Run) {
	for _, run := range runs {
		b.records += run.Records
		b.bytes += run.Bytes + recordOverhead*run.Records + headerOverhead*run.Headers
	}
	b.runs = append(b.runs, runs...)
}

// addUnpacked adds a record that a tracer has seen. A backlog gets either runs or such records, never both.
func (b *backlog) addUnpacked(record *sarama.ConsumerMessage) {
	b.front, b.records, b.bytes = append(b.front, record), b.records+1, b.bytes+heldSize(record)
}

// unpack makes the oldest run the front, which must be empty.
func (b *backlog) unpack(topic string, partition int32) {
	records := b.runs[0].Unpack(topic, partition)
	b.runs[0], b.runs = fetch.Run{}, b.runs[1:]
	b.front = make([]*sarama.ConsumerMessage, len(records))
	for i := range records {
		b.front[i] = &records[i]
	}
}

// drop removes the first record of the front. size is its heldSize.
func (b *backlog) drop(size int) {
	b.front[0], b.front, b.records, b.bytes = nil, b.front[1:], b.records-1, b.bytes-size
}
