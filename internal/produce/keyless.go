package produce

import (
	"reflect"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/retry"
)

const (
	// mostSharedBytes is how much goes to one partition in a row. It is the Java client's batch.size, which serves the same end.
	mostSharedBytes = 16 << 10
	// longestSharing is how long a partition is kept. Calls overlap most on a slow or silent partition, which would otherwise draw most records.
	longestSharing = 5 * time.Millisecond
)

// keylessPartitioner sends the keyless records of overlapping calls to one partition, where sarama would choose at random for each.
//
// sarama closes a request as soon as it has one record for an idle partition, so a few callers each pay for a request of their
// own. The records for a busy partition gather instead, and leave together at its answer. A call that overlaps no other stays spread.
//
// sarama calls a partitioner from one goroutine.
type keylessPartitioner struct {
	sarama.Partitioner // one for which hashesKeys holds

	choice int32     // an index among the partitions that have a leader
	bytes  int       // how much has gone to choice in a row
	since  time.Time // when the call that made the choice came
	// chooser and latest are the answered channels of that call, and of the last one to use choice. A channel pins no record.
	chooser, latest <-chan struct{}
}

// Partition implements sarama.Partitioner.
func (p *keylessPartitioner) Partition(record *sarama.ProducerMessage, partitions int32) (int32, error) {
	s, ok := record.Value.(*standIn)
	if !ok || record.Key != nil {
		return p.Partitioner.Partition(record, partitions) // It reads only the key, so the stand-in can stay.
	}
	call := s.submission.answered
	if !p.mayShare(s) || p.choice >= partitions {
		choice, err := p.Partitioner.Partition(record, partitions)
		if err != nil {
			return choice, err
		}
		p.choice, p.bytes = choice, 0
		if call != p.chooser {
			p.chooser, p.since = call, time.Now()
		}
	}
	p.bytes, p.latest = p.bytes+s.bytes, call
	return p.choice, nil
}

// mayShare reports whether a record should follow another call's, which is still unanswered.
func (p *keylessPartitioner) mayShare(s *standIn) bool {
	overlaps := p.latest != nil && s.submission.answered != p.chooser && !retry.Stopped(p.latest)
	return overlaps && p.bytes+s.bytes <= mostSharedBytes && time.Since(p.since) < longestSharing
}

// MessageRequiresConsistency implements sarama.DynamicConsistencyPartitioner.
func (p *keylessPartitioner) MessageRequiresConsistency(record *sarama.ProducerMessage) bool {
	return record.Key != nil
}

// hashesKeys reports whether a partitioner is one of sarama's that hash a record's key, and choose at random if it has none.
func hashesKeys(constructor sarama.PartitionerConstructor) bool {
	is := func(known sarama.PartitionerConstructor) bool {
		return reflect.ValueOf(constructor).Pointer() == reflect.ValueOf(known).Pointer()
	}
	return is(sarama.NewHashPartitioner) || is(sarama.NewReferenceHashPartitioner) ||
		is(sarama.NewConsistentCRCHashPartitioner) || is(sarama.NewMurmur2Partitioner)
}
