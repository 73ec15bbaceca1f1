package format

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel/trace"
)

const (
	headerPrefix = "millrace-dlq-"

	versionHeader    = headerPrefix + "version" // the first of ours
	topicHeader      = headerPrefix + "topic"
	partitionHeader  = headerPrefix + "partition"
	offsetHeader     = headerPrefix + "offset"
	timestampHeader  = headerPrefix + "timestamp"
	groupHeader      = headerPrefix + "group"
	handlerHeader    = headerPrefix + "handler"
	replayableHeader = headerPrefix + "replayable"
	successorHeader  = headerPrefix + "successor-of"
	holdsHeader      = headerPrefix + "holds-key"
	heldHeader       = headerPrefix + "held"
	scheduleHeader   = headerPrefix + "retry-schedule"
	eraHeader        = headerPrefix + "era"
	stateHeader      = headerPrefix + "state-topic-id"
	trailHeader      = headerPrefix + "trail"
	parkingHeader    = headerPrefix + "traceparent"
	attemptsHeader   = headerPrefix + "attempts"
	failedAtHeader   = headerPrefix + "failed-at"
	errorHeader      = headerPrefix + "error"

	// MaxError is the most bytes of an error's text that are stored.
	MaxError = 2048
	// MaxSchedule is the most delays in a schedule.
	MaxSchedule = 100
	// Unknown is the partition and the offset of a record that does not tell them.
	Unknown = -1
)

// Letter is a failed record, and what is known of its failure.
type Letter struct {
	Record                sarama.ConsumerMessage // as it was in its source topic
	Group, Handler, Error string
	Attempts              int
	FailedAt              time.Time       // zero if its System does not tell
	System                System          // is set by Decode
	Replayable            bool            // its subscriber serves replays
	Successor             string          // the ID of the entry whose replay was acked and then failed; it is no copy of that
	Holds, Held           bool            // it holds its key's later records; it was parked behind one, and has never run
	Schedule              []time.Duration // in whole milliseconds
	Era                   int             // orders a key's letters before their offsets do; it rises when the source topic's offsets have gone back
	State                 TopicID         // the state topic that there was when it was parked, or ""; StateOf reads it
	Parking               trace.SpanContext
}

// Located reports whether the record's place in its source topic is known.
func (l *Letter) Located() bool { return l.Record.Partition != Unknown && l.Record.Offset != Unknown }

// Encode returns the record to store, without a topic and a partition. Empty fields are left out.
func (l *Letter) Encode() *sarama.ProducerMessage {
	record := Outgoing(&l.Record)
	add := func(name, value string, known bool) {
		if known {
			record.Headers = append(record.Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte(value)})
		}
	}
	add(versionHeader, strconv.Itoa(Version), true)
	add(topicHeader, l.Record.Topic, l.Record.Topic != "")
	add(partitionHeader, strconv.Itoa(int(l.Record.Partition)), l.Located())
	add(offsetHeader, strconv.FormatInt(l.Record.Offset, 10), l.Located())
	add(timestampHeader, strconv.FormatInt(l.Record.Timestamp.UnixMilli(), 10), !l.Record.Timestamp.IsZero())
	add(groupHeader, l.Group, l.Group != "")
	add(handlerHeader, l.Handler, l.Handler != "")
	add(replayableHeader, "true", l.Replayable)
	add(successorHeader, l.Successor, l.Successor != "")
	add(holdsHeader, "true", l.Holds)
	add(heldHeader, "true", l.Held)
	add(eraHeader, strconv.Itoa(l.Era), l.Era > 0)
	add(stateHeader, string(l.State), l.State != "")
	trail, again := TrailOf(&l.Record)
	add(trailHeader, strings.Join(trail.with(l.Record.Topic), ","), again)
	add(scheduleHeader, encodeSchedule(l.Schedule), len(l.Schedule) > 0)
	add(parkingHeader, encodeSpan(l.Parking), l.Parking.IsValid())
	add(attemptsHeader, strconv.Itoa(l.Attempts), l.Attempts > 0)
	add(failedAtHeader, l.FailedAt.UTC().Format(time.RFC3339Nano), !l.FailedAt.IsZero())
	add(errorHeader, l.Error, l.Error != "")
	return record
}

// Decode reads any record of the queue's topic, and shares its bytes. One that
// is neither ours nor of a known system has no origin, and a damaged header costs only
// its field. The only error is ErrNewer.
func Decode(stored *sarama.ConsumerMessage) (Letter, error) {
	l := Letter{
		Record:   sarama.ConsumerMessage{Key: stored.Key, Value: stored.Value, Headers: stored.Headers, Partition: Unknown, Offset: Unknown},
		FailedAt: stored.Timestamp,
	}
	first, version := findVersion(stored)
	switch {
	case version < 1:
		l.Record.Timestamp = stored.Timestamp
		readForeign(&l)
		return l, nil
	case version > Version:
		return Letter{}, newer(version)
	}

	l.System, l.Record.Headers = Millrace, slices.Clip(stored.Headers[:first])
	for _, header := range stored.Headers[first+1:] {
		if bytes.HasPrefix(header.Key, []byte(headerPrefix)) {
			l.set(header)
		} else {
			l.Record.Headers = append(l.Record.Headers, header)
		}
	}
	l.Replayable = l.Replayable && l.Located() && l.Group != "" && l.Record.Topic != ""
	if !l.Replayable {
		l.Holds, l.Held, l.Schedule = false, false, nil
	}
	return l, nil
}

// findVersion takes the last such header, since the failed record may itself be a dead letter.
// It finds none if another system has parked the record since.
func findVersion(stored *sarama.ConsumerMessage) (index, version int) {
	for i, header := range slices.Backward(stored.Headers) {
		if string(header.Key) == versionHeader {
			return i, int(number(header.Value, 31))
		}
		if marksAnother(header) {
			break
		}
	}
	return 0, Unknown
}

// StateOf returns the Letter.State of a record, which is needed also of those that are not decoded.
func StateOf(stored *sarama.ConsumerMessage) TopicID {
	for _, header := range slices.Backward(stored.Headers) {
		switch string(header.Key) {
		case stateHeader:
			return TopicID(header.Value)
		case versionHeader:
			return ""
		}
		if marksAnother(header) {
			break
		}
	}
	return ""
}

// Recognised reports whether a record says that it is a dead letter.
func Recognised(stored *sarama.ConsumerMessage) bool {
	_, version := findVersion(stored)
	return version > 0 || lastWriter(stored.Headers) != NoSystem
}

func (l *Letter) set(header *sarama.RecordHeader) {
	switch value := header.Value; string(header.Key) {
	case topicHeader:
		l.Record.Topic = string(value)
	case partitionHeader:
		l.Record.Partition = int32(number(value, 31))
	case offsetHeader:
		l.Record.Offset = number(value, 63)
	case timestampHeader:
		if millis := number(value, 63); millis != Unknown {
			l.Record.Timestamp = time.UnixMilli(millis)
		}
	case groupHeader:
		l.Group = string(value)
	case handlerHeader:
		l.Handler = string(value)
	case replayableHeader:
		l.Replayable = string(value) == "true"
	case successorHeader:
		l.Successor = string(value)
	case holdsHeader:
		l.Holds = string(value) == "true"
	case heldHeader:
		l.Held = string(value) == "true"
	case eraHeader:
		l.Era = int(max(0, number(value, 30)))
	case scheduleHeader:
		l.Schedule = decodeSchedule(value)
	case parkingHeader:
		l.Parking = decodeSpan(value)
	case attemptsHeader:
		l.Attempts = int(max(0, number(value, 31)))
	case failedAtHeader:
		if at, err := time.Parse(time.RFC3339Nano, string(value)); err == nil {
			l.FailedAt = at
		}
	case errorHeader:
		l.Error = string(value)
	}
}
