package claim

import (
	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/fetch"
)

// backlog holds the fetched records that no view has asked for yet, oldest first. They stay packed until one does.
type backlog struct {
	front   []sarama.ConsumerMessage // is what is left of the run that was unpacked last
	traced  []*sarama.ConsumerMessage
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
	b.traced, b.records, b.bytes = append(b.traced, record), b.records+1, b.bytes+heldSize(record)
}

// oldest returns the first record of a backlog that has one, and whether it has unpacked a run for that.
func (b *backlog) oldest(topic string, partition int32) (_ *sarama.ConsumerMessage, unpacked bool) {
	if len(b.traced) > 0 {
		return b.traced[0], false
	}
	unpacked = len(b.front) == 0
	if unpacked {
		b.front = b.runs[0].Unpack(topic, partition)
		b.runs[0], b.runs = fetch.Run{}, b.runs[1:]
	}
	return &b.front[0], unpacked
}

// drop removes the record that oldest has returned. size is its heldSize.
func (b *backlog) drop(size int) {
	b.records, b.bytes = b.records-1, b.bytes-size
	switch {
	case len(b.traced) > 0:
		b.traced[0], b.traced = nil, b.traced[1:]
	case len(b.front) > 1:
		b.front = b.front[1:]
	default:
		b.front = nil // An empty slice would keep the run in memory.
	}
}
