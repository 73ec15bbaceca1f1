package source

import (
	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/fetch"
)

// backlog is a claim's records that nobody has asked for yet, oldest first. They stay packed until then.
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

// addUnpacked is for a backlog that is given no runs.
func (b *backlog) addUnpacked(record *sarama.ConsumerMessage) {
	b.front, b.records, b.bytes = append(b.front, record), b.records+1, b.bytes+heldSize(record)
}

// oldest returns nil if there is no record.
func (b *backlog) oldest(topic string, partition int32) *sarama.ConsumerMessage {
	if b.records == 0 {
		return nil
	}
	if len(b.front) == 0 {
		records := b.runs[0].Unpack(topic, partition)
		b.runs[0], b.runs = fetch.Run{}, b.runs[1:]
		b.front = make([]*sarama.ConsumerMessage, len(records))
		for i := range records {
			b.front[i] = &records[i]
		}
	}
	return b.front[0]
}

// drop removes the record from oldest, whose heldSize is size.
func (b *backlog) drop(size int) {
	b.front[0], b.front, b.records, b.bytes = nil, b.front[1:], b.records-1, b.bytes-size
}
