package format

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

// foreignFormats each fill in a letter and return true, if its headers are theirs.
var foreignFormats = []func(*foreign) bool{poisonQueue, spring, connect, streams, hexkit}

func poisonQueue(f *foreign) bool {
	if !f.has("reason_poisoned", "topic_poisoned", "handler_poisoned") {
		return false
	}
	f.Record.Topic, f.Error = f.text("topic_poisoned"), f.text("reason_poisoned")
	if f.Handler = f.text("handler_poisoned"); f.Handler == "" {
		f.Handler = f.text("subscriber_poisoned") // only the name of a type
	}
	return true
}

// spring reads the plain recoverer's headers, and those of retry topics, which name the earlier origin.
func spring(f *foreign) bool {
	const plain, retry = "kafka_dlt-", "kafka_"
	origin, failure := plain+"original-", plain+"exception-"
	if f.hasPrefix(retry + "original-") {
		origin = retry + "original-"
	}
	if !f.hasPrefix(failure) {
		failure = retry + "exception-"
	}
	if !f.hasPrefix(origin) && !f.hasPrefix(failure) {
		return false
	}
	f.Record.Topic, f.Group = f.text(origin+"topic"), f.text(plain+"original-consumer-group")
	f.Record.Partition, f.Record.Offset = int32(f.bigEndian(origin+"partition", 4)), f.bigEndian(origin+"offset", 8)
	if millis := f.bigEndian(origin+"timestamp", 8); millis != Unknown {
		f.Record.Timestamp = time.UnixMilli(millis)
	}
	f.exception(failure+"fqcn", failure+"message", failure+"cause-fqcn", failure+"stacktrace")
	return true
}

func connect(f *foreign) bool {
	const prefix = "__connect.errors."
	if !f.hasPrefix(prefix) {
		return false
	}
	f.decimalPlace(prefix)
	f.Handler = f.text(prefix + "connector.name")
	f.exception(prefix+"exception.class.name", prefix+"exception.message", prefix+"exception.stacktrace")
	return true
}

func streams(f *foreign) bool {
	const prefix = "__streams.errors."
	if !f.hasPrefix(prefix) {
		return false
	}
	f.decimalPlace(prefix)
	f.exception(prefix+"exception", prefix+"message", prefix+"stacktrace")
	return true
}

func hexkit(f *foreign) bool {
	if !f.has("exc_class") || !f.has("original_topic", "exc_msg") {
		return false
	}
	f.Record.Topic, f.Group = f.text("original_topic"), f.text("service")
	f.exception("exc_class", "exc_msg")
	return true
}

// foreign is a letter of another system. A header that becomes a field leaves
// the record; one that is missing, null or malformed costs only its field.
type foreign struct{ *Letter }

// readForeign reports whether it knows the letter's format.
func readForeign(l *Letter) bool {
	l.Record.Headers = slices.Clone(l.Record.Headers)
	return slices.ContainsFunc(foreignFormats, func(read func(*foreign) bool) bool { return read(&foreign{l}) })
}

func (f *foreign) has(anyOf ...string) bool {
	return slices.ContainsFunc(f.Record.Headers, func(h *sarama.RecordHeader) bool { return slices.Contains(anyOf, string(h.Key)) })
}

func (f *foreign) hasPrefix(prefix string) bool {
	return slices.ContainsFunc(f.Record.Headers, func(h *sarama.RecordHeader) bool { return strings.HasPrefix(string(h.Key), prefix) })
}

// take removes the first header of that name if read accepts it. Spring adds a set for each failure, and the first is the origin.
func (f *foreign) take(name string, read func(value []byte) bool) {
	i := slices.IndexFunc(f.Record.Headers, func(h *sarama.RecordHeader) bool { return string(h.Key) == name })
	if i >= 0 && read(f.Record.Headers[i].Value) {
		f.Record.Headers = slices.Delete(f.Record.Headers, i, i+1)
	}
}

func (f *foreign) text(name string) (text string) {
	f.take(name, func(value []byte) bool {
		text = string(value)
		return true
	})
	return text
}

func (f *foreign) integer(name string, read func([]byte) int64) int64 {
	n := int64(Unknown)
	f.take(name, func(value []byte) bool {
		n = max(read(value), Unknown)
		return n != Unknown
	})
	return n
}

func (f *foreign) bigEndian(name string, size int) int64 {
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

func (f *foreign) decimalPlace(prefix string) {
	f.Record.Topic = f.text(prefix + "topic")
	f.Record.Partition = int32(f.integer(prefix+"partition", func(value []byte) int64 { return number(value, 31) }))
	f.Record.Offset = f.integer(prefix+"offset", func(value []byte) int64 { return number(value, 63) })
}

// exception makes the error "class: message", with each detail on lines of its own.
func (f *foreign) exception(class, message string, details ...string) {
	class, message = f.text(class), f.text(message)
	if f.Error = cmp.Or(class, message); class != "" && message != "" {
		f.Error += ": " + message
	}
	for _, name := range details {
		if detail := f.text(name); detail != "" {
			f.Error = strings.TrimPrefix(f.Error+"\n"+detail, "\n")
		}
	}
}
