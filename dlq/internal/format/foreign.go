package format

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

const connectPrefix, streamsPrefix = "__connect.errors.", "__streams.errors."

// foreign is a letter of another system. A header that becomes a field leaves
// the record; one that is missing, null or malformed costs only its field.
type foreign struct {
	*Letter
	// find says which of several headers of one name counts.
	find func([]*sarama.RecordHeader, string) int
}

// readForeign fills in a letter from the headers of the last system that parked it, if it knows that system.
func readForeign(l *Letter) {
	if l.System = lastWriter(l.Record.Headers); l.System == NoSystem {
		return
	}
	l.Record.Headers = slices.Clone(l.Record.Headers)
	switch f := (foreign{l, lastIndexOf}); l.System {
	case PoisonQueue:
		f.readPoisonQueue()
	case Spring:
		f.readSpring()
	case Connect:
		f.decimalPlace(connectPrefix)
		f.Handler = f.text(connectPrefix + "connector.name")
		f.Error = exception{
			class: f.text(connectPrefix + "exception.class.name"), message: f.text(connectPrefix + "exception.message"),
			trace: f.text(connectPrefix + "exception.stacktrace"),
		}.String()
	case Streams:
		f.decimalPlace(streamsPrefix)
		f.Error = exception{class: f.text(streamsPrefix + "exception"), message: f.text(streamsPrefix + "message"), trace: f.text(streamsPrefix + "stacktrace")}.String()
	default:
		f.readHexkit()
	}
	if !l.System.Timed() {
		l.FailedAt = time.Time{}
	}
}

func (f foreign) readPoisonQueue() {
	f.Record.Topic, f.Error = f.text("topic_poisoned"), f.text("reason_poisoned")
	if f.Handler = f.text("handler_poisoned"); f.Handler == "" {
		f.Handler = f.text("subscriber_poisoned") // This is only the name of a type.
	}
}

// readSpring reads the plain recoverer's headers, and those of retry topics, which name the earlier origin.
func (f foreign) readSpring() {
	const plain, retry = "kafka_dlt-", "kafka_"
	f.readSpringFailure(plain, retry)

	f.find = indexOf // Spring adds a set for each failure, and the first is the origin.
	origin := plain + "original-"
	if indexOf(f.Record.Headers, retry+"original-topic") >= 0 || indexOf(f.Record.Headers, retry+"original-offset") >= 0 {
		origin = retry + "original-"
	}
	f.Record.Topic, f.Group = f.text(origin+"topic"), f.text(plain+"original-consumer-group")
	f.Record.Partition, f.Record.Offset = int32(f.bigEndian(origin+"partition", 4)), f.bigEndian(origin+"offset", 8)
	if millis := f.bigEndian(origin+"timestamp", 8); millis != Unknown {
		f.Record.Timestamp = time.UnixMilli(millis)
	}
}

// readSpringFailure reads the last exception. Its headers begin with one of the families, and have names of their own if the key is at fault.
func (f foreign) readSpringFailure(families ...string) {
	for _, header := range slices.Backward(f.Record.Headers) {
		for _, family := range families {
			rest, ok := strings.CutPrefix(string(header.Key), family)
			rest, inKey := strings.CutPrefix(rest, "key-")
			if !ok || !strings.HasPrefix(rest, "exception-") {
				continue
			}
			prefix := family + "exception-"
			e := exception{cause: f.text(prefix + "cause-fqcn"), inKey: inKey}
			if inKey {
				prefix = family + "key-exception-"
			}
			e.class, e.message, e.trace = f.text(prefix+"fqcn"), f.text(prefix+"message"), f.text(prefix+"stacktrace")
			f.Error = e.String()
			return
		}
	}
}

// readHexkit also gives the event its own id back, since hexkit's dead letter has a new one.
func (f foreign) readHexkit() {
	f.Record.Topic, f.Group = f.text("original_topic"), f.text("service")
	f.Error = exception{class: f.text("exc_class"), message: f.text("exc_msg")}.String()
	if id := f.text("original_event_id"); id != "" {
		f.text("event_id")
		f.Record.Headers = append(f.Record.Headers, &sarama.RecordHeader{Key: []byte("event_id"), Value: []byte(id)})
	}
}

// take removes a header of that name if read accepts it.
func (f foreign) take(name string, read func(value []byte) bool) {
	if i := f.find(f.Record.Headers, name); i >= 0 && read(f.Record.Headers[i].Value) {
		f.Record.Headers = slices.Delete(f.Record.Headers, i, i+1)
	}
}

func (f foreign) text(name string) (text string) {
	f.take(name, func(value []byte) bool {
		text = string(value)
		return true
	})
	return text
}

func (f foreign) integer(name string, read func([]byte) int64) int64 {
	n := int64(Unknown)
	f.take(name, func(value []byte) bool {
		n = max(read(value), Unknown)
		return n != Unknown
	})
	return n
}

func (f foreign) bigEndian(name string, size int) int64 {
	return f.integer(name, func(value []byte) int64 {
		switch {
		case len(value) != size:
			return Unknown
		case size == 4:
			return int64(int32(binary.BigEndian.Uint32(value)))
		}
		return int64(binary.BigEndian.Uint64(value))
	})
}

func (f foreign) decimalPlace(prefix string) {
	f.Record.Topic = f.text(prefix + "topic")
	f.Record.Partition = int32(f.integer(prefix+"partition", func(value []byte) int64 { return number(value, 31) }))
	f.Record.Offset = f.integer(prefix+"offset", func(value []byte) int64 { return number(value, 63) })
}
