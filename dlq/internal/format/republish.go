package format

import (
	"slices"
	"strings"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
)

// Partitioners choose among the partitions of one topic.
type Partitioners struct {
	Count int32
	Own   sarama.Partitioner // is for the letters of Go programs
	Java  sarama.Partitioner // is for those of the systems that hash as Java's client does
}

// Republished returns the letter's record as its own system expects it in a topic: in its key's partition, and without the bookkeeping of failures.
func (l *Letter) Republished(topic string, partitioners Partitioners) (_ *sarama.ProducerMessage, err error) {
	drop, movedHere := l.bookkeeping()
	out := Outgoing(&l.Record)
	out.Topic = topic
	out.Headers = slices.DeleteFunc(out.Headers, func(h sarama.RecordHeader) bool {
		system, _ := classify(h.Key)
		return drop[system]
	})
	if l.System == Hexkit && topic != l.Record.Topic && strings.HasPrefix(topic, "retry-") { // hexkit drops an event in its retry topic that lacks this.
		out.Headers = append(out.Headers, sarama.RecordHeader{Key: []byte("original_topic"), Value: []byte(l.Record.Topic)})
	}

	// The partition that the record was in is its key's, whichever hash its producer uses.
	out.Partition = l.Record.Partition
	placed := topic == l.Record.Topic && out.Partition >= 0 && out.Partition < partitioners.Count
	if placed && movedHere && out.Key != nil {
		// The first release of Millrace chose by FNV-1a when it moved a record to another topic, so that partition says nothing about the key.
		fnv, _ := sarama.NewHashPartitioner(topic).Partition(out, partitioners.Count) // It fails only for a key that cannot be encoded.
		placed = fnv != out.Partition
	}
	switch {
	case placed:
	case l.System.usesMurmur2():
		out.Partition, err = partitioners.Java.Partition(out, partitioners.Count)
	default:
		out.Partition, err = partitioners.Own.Partition(out, partitioners.Count)
	}
	return out, err
}

// OwnID returns the id that hexkit or Watermill has given the letter's record, if one of those has parked it. They tell no offset.
func (l *Letter) OwnID() []byte {
	name, known := map[System]string{Hexkit: "event_id", PoisonQueue: kafka.UUIDHeaderKey}[l.System]
	if i := lastIndexOf(l.Record.Headers, name); known && i >= 0 {
		return l.Record.Headers[i].Value
	}
	return nil
}

// bookkeeping returns, by system, whether its headers are to be dropped. They stay only on a record that was that system's dead letter
// already in its source topic. movedHere is whether the record shows that it was republished from one Java system's queue to another's source.
func (l *Letter) bookkeeping() (drop [systems]bool, movedHere bool) {
	var named, elsewhere [systems]bool
	for _, header := range l.Record.Headers {
		system, role := classify(header.Key)
		drop[system] = system != NoSystem && system != Hexkit
		if role == origin {
			named[system] = true
			elsewhere[system] = elsewhere[system] || string(header.Value) != l.Record.Topic
		}
	}
	for system := range systems {
		if system == l.System {
			drop[system] = drop[system] && system != Millrace // Millrace's own headers have left the record, so any that remain were on it in its source topic.
			continue
		}
		movedHere = movedHere || drop[system] && !named[system] && system.usesMurmur2() && l.System.usesMurmur2()
		drop[system] = drop[system] && !elsewhere[system]
	}
	return drop, movedHere
}
