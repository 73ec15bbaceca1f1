package format

import (
	"bytes"
	"slices"

	"github.com/IBM/sarama"
)

// System is the program that wrote a letter.
type System uint8

// The systems. NoSystem is that of a record whose headers name none.
const (
	NoSystem System = iota
	Millrace
	PoisonQueue
	Spring
	Connect
	Streams
	Hexkit
	systems // their number
)

// Timed reports whether the system's letters tell when they were written. Connect and Streams give a letter its source record's timestamp.
func (s System) Timed() bool { return s != Connect && s != Streams }

// usesMurmur2 reports whether the system's producers choose a key's partition as Java's client does.
func (s System) usesMurmur2() bool { return s >= Spring }

// role is what a header tells about who wrote its record.
type role uint8

const (
	// A detail may be left over from an earlier failure, because the first release of Millrace republished such headers.
	detail role = iota
	// An origin names the source topic.
	origin
	// A failure tells of the error, or of where the record was.
	failure
)

// classify returns the system whose bookkeeping a header is. Of hexkit's it knows only those that no program would use for itself.
func classify(name []byte) (System, role) {
	switch string(name) {
	case topicHeader:
		return Millrace, origin
	case "topic_poisoned":
		return PoisonQueue, origin
	case "reason_poisoned", "handler_poisoned":
		return PoisonQueue, failure
	case "subscriber_poisoned":
		return PoisonQueue, detail
	case "kafka_dlt-original-topic", "kafka_original-topic":
		return Spring, origin
	case "kafka_dlt-original-partition", "kafka_original-partition", "kafka_dlt-original-offset", "kafka_original-offset",
		"kafka_dlt-exception-fqcn", "kafka_exception-fqcn", "kafka_dlt-exception-message", "kafka_exception-message",
		"kafka_dlt-exception-cause-fqcn", "kafka_exception-cause-fqcn", "kafka_dlt-exception-stacktrace", "kafka_exception-stacktrace":
		return Spring, failure
	case connectPrefix + "topic":
		return Connect, origin
	case connectPrefix + "partition", connectPrefix + "offset", connectPrefix + "connector.name",
		connectPrefix + "exception.class.name", connectPrefix + "exception.message", connectPrefix + "exception.stacktrace":
		return Connect, failure
	case streamsPrefix + "topic":
		return Streams, origin
	case streamsPrefix + "partition", streamsPrefix + "offset", streamsPrefix + "exception", streamsPrefix + "message", streamsPrefix + "stacktrace":
		return Streams, failure
	case "exc_class":
		return Hexkit, failure
	}
	for _, p := range prefixes {
		if bytes.HasPrefix(name, p.prefix) {
			return p.system, detail
		}
	}
	return NoSystem, detail
}

var prefixes = []struct {
	prefix []byte
	system System
}{
	{[]byte(headerPrefix), Millrace},
	{[]byte(connectPrefix), Connect},
	{[]byte(streamsPrefix), Streams},
	{[]byte("kafka_dlt-"), Spring},
	{[]byte("kafka_original-"), Spring},
	{[]byte("kafka_exception-"), Spring},
	{[]byte("kafka_key-exception-"), Spring},
	{[]byte("kafka_deliveryAttempt"), Spring},
	{[]byte("retry_topic-"), Spring},
	{[]byte("springDeserializerException"), Spring},
}

// marksAnother reports whether a header shows that another system than Millrace has parked its record.
func marksAnother(header *sarama.RecordHeader) bool {
	if bytes.HasPrefix(header.Key, []byte(headerPrefix)) {
		return false
	}
	_, role := classify(header.Key)
	return role != detail
}

// lastWriter returns the last system other than Millrace that has parked a record.
func lastWriter(headers []*sarama.RecordHeader) System {
	var first, last [systems]int // by system, the places of its headers, counted from 1
	for i, header := range headers {
		if system, role := classify(header.Key); role != detail && system != Millrace {
			if last[system] = i + 1; first[system] == 0 {
				first[system] = i + 1
			}
		}
	}
	if last[Hexkit] > 0 && indexOf(headers, "original_topic") < 0 && indexOf(headers, "exc_msg") < 0 {
		last[Hexkit] = 0
	}
	// The systems append their headers. Only Watermill shuffles them all, so it is the last unless a whole set follows its own.
	latest := System(slices.Index(last[:], slices.Max(last[:])))
	if last[PoisonQueue] > first[latest] {
		return PoisonQueue
	}
	return latest
}

// indexOf returns the place of the first header with a name, or -1.
func indexOf(headers []*sarama.RecordHeader, name string) int {
	return slices.IndexFunc(headers, func(h *sarama.RecordHeader) bool { return string(h.Key) == name })
}

// lastIndexOf returns the place of the last header with a name, or -1.
func lastIndexOf(headers []*sarama.RecordHeader, name string) int {
	for i, header := range slices.Backward(headers) {
		if string(header.Key) == name {
			return i
		}
	}
	return -1
}
