package format

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

// TopicID tells a topic from an earlier one of its name. It is written as Kafka's tools show it.
type TopicID string

// Kind is what a Fact says. Each has a key of its own, so compaction never lets one replace another.
type Kind string

// The kinds of Fact.
const (
	Requested Kind = "requested"
	Failed    Kind = "failed"
	Resolved  Kind = "resolved"
	// Doubted is about its letter and all before it in the partition: their state topic was deleted.
	Doubted Kind = "doubted"
)

// Key is the key of a record in the state topic.
type Key struct {
	Topic TopicID
	ID    ID
	Kind  Kind
}

// ParseKey reads what String writes, for any Kind.
func ParseKey(key []byte) (Key, bool) {
	topic, rest, _ := strings.Cut(string(key), "/")
	text, kind, _ := strings.Cut(rest, "/")
	id, ok := ParseID(text)
	return Key{TopicID(topic), id, Kind(kind)}, ok && topic != "" && kind != "" && id.String() == text
}

func (k Key) String() string { return string(k.Topic) + "/" + k.ID.String() + "/" + string(k.Kind) }

// Fact is a record of the state topic.
type Fact struct {
	Key    `json:"-"`
	Offset int64 `json:"-"` // in the state topic, once it is there

	Version int       `json:"version"`
	At      time.Time `json:"at"`
	Letter  Stamp     `json:"letter,omitempty"` // earlier releases leave it out
	// Request counts an entry's requests from 1, so that two operators who ask
	// at once make the same one. In an outcome it is the last that was answered.
	Request int    `json:"request,omitempty"`
	Edit    *Edit  `json:"edit,omitempty"`    // Requested
	Replays int    `json:"replays,omitempty"` // Failed: how often so far
	Error   string `json:"error,omitempty"`   // Failed
	Final   bool   `json:"final,omitempty"`   // Failed: no schedule replays it
	How     string `json:"how,omitempty"`     // Resolved
}

// Edit is what a replay delivers instead of the parked record.
type Edit struct {
	Key     []byte   `json:"key"`
	Value   []byte   `json:"value"`
	Headers []header `json:"headers"`
}

type header struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// NewEdit takes a record's key, value and headers.
func NewEdit(record *sarama.ConsumerMessage) *Edit {
	edit := &Edit{Key: record.Key, Value: record.Value, Headers: []header{}}
	for _, h := range record.Headers {
		if h != nil {
			edit.Headers = append(edit.Headers, header{h.Key, h.Value})
		}
	}
	return edit
}

// ApplyTo replaces a record's key, value and headers.
func (e *Edit) ApplyTo(record *sarama.ConsumerMessage) {
	record.Key, record.Value, record.Headers = e.Key, e.Value, nil
	for _, h := range e.Headers {
		record.Headers = append(record.Headers, &sarama.RecordHeader{Key: h.Key, Value: h.Value})
	}
}

// Encode returns the record to store, without a topic.
func (f Fact) Encode(now time.Time) (*sarama.ProducerMessage, error) {
	f.Version, f.At = Version, now.UTC()
	value, err := json.Marshal(f)
	return &sarama.ProducerMessage{Key: sarama.StringEncoder(f.String()), Value: sarama.ByteEncoder(value)}, err
}

// DecodeFact reads the value of a record with that key. An error that is not ErrNewer means that it is damaged.
func DecodeFact(key Key, stored *sarama.ConsumerMessage) (Fact, error) {
	f := Fact{Key: key, Offset: stored.Offset}
	err := json.Unmarshal(stored.Value, &f) // goes on past a field whose type a later version has changed
	return f, checkVersion(f.Version, err)
}

// checkVersion returns what is wrong with a value of the state topic, given its version and the error of decoding it.
func checkVersion(version int, decoding error) error {
	switch {
	case version > Version:
		return newer(version)
	case decoding == nil && version < 1:
		return fmt.Errorf("version %d", version)
	}
	return decoding
}
