// Package format encodes the records of the control topic. See docs/control-format.md.
package format

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/steer"
)

// version is that of the values. A reader ignores fields that it does not know, so only a change of meaning raises it.
const version = 1

// The kinds of record, beside each steer.Kind.
const (
	RequestKind = "request"
	AnswerKind  = "answer"
	ReportKind  = "report"
	// timedPauseKind has keys of its own, so that a pause which runs out does not replace one that is to last.
	timedPauseKind = "timed-pause"
)

// every stands for all topics, or all partitions, in a key.
const every = "*"

// Key says what a record is about. Compaction keeps the last record of each.
type Key struct {
	Kind, Group string
	Request     string // is empty unless the Kind is RequestKind or AnswerKind
	Topic       string // is empty for every topic
	Partition   int32  // may be steer.EveryPartition
}

// OrderKey returns the Key of an order.
func OrderKey(group string, o steer.Order) Key {
	key := Key{Kind: string(o.Kind), Group: group, Topic: o.Topic, Partition: o.Partition}
	if o.Kind == steer.Pause && !o.Until.IsZero() {
		key.Kind = timedPauseKind
	}
	return key
}

// RequestKey returns the Key of a request.
func RequestKey(group, id string) Key {
	return Key{Kind: RequestKind, Group: group, Request: id, Partition: steer.EveryPartition}
}

// AnswerKey returns the Key of a request's answer for one partition.
func AnswerKey(group, id string, p offsets.TopicPartition) Key {
	return Key{Kind: AnswerKind, Group: group, Request: id, Topic: p.Topic, Partition: p.Partition}
}

// ReportKey returns the Key of a report, which is that of its member's first partition. So a member's
// report replaces that of the member before it, and no number of members can leave more keys than there are partitions.
func ReportKey(group string, report *steer.Report) Key {
	key := Key{Kind: ReportKind, Group: group, Partition: steer.EveryPartition}
	if len(report.Partitions) > 0 {
		key.Topic, key.Partition = report.Partitions[0].Topic, report.Partitions[0].Partition
	}
	return key
}

// String returns the key as it is stored.
func (k Key) String() string {
	parts := []string{k.Kind, url.PathEscape(k.Group), every, every}
	if k.Topic != "" {
		parts[2] = url.PathEscape(k.Topic) // Compatible brokers allow slashes.
	}
	if k.Partition != steer.EveryPartition {
		parts[3] = strconv.Itoa(int(k.Partition))
	}
	if k.Request != "" {
		parts = append(parts, k.Request)
	}
	return strings.Join(parts, "/")
}

// ParseKey reads a stored key, of any Kind.
func ParseKey(stored []byte) (key Key, ok bool) {
	parts := strings.Split(string(stored), "/")
	if len(parts) != 4 && len(parts) != 5 {
		return key, false
	}
	key = Key{Kind: parts[0], Partition: steer.EveryPartition}
	key.Group, _ = url.PathUnescape(parts[1])
	if parts[2] != every {
		key.Topic, _ = url.PathUnescape(parts[2])
	}
	if partition, err := strconv.ParseUint(parts[3], 10, 31); err == nil {
		key.Partition = int32(partition)
	}
	if len(parts) == 5 {
		key.Request = parts[4]
	}
	return key, key.String() == string(stored) // That refuses whatever could not be read.
}

// Value is what a record can hold.
type Value interface {
	steer.Order | steer.Request | steer.Answer | steer.Report
}

type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Encode returns a record.
func Encode[T Value](key Key, value *T) (*sarama.ProducerMessage, error) {
	encoded, err := json.Marshal(envelope[*T]{version, value})
	return &sarama.ProducerMessage{Key: sarama.StringEncoder(key.String()), Value: sarama.ByteEncoder(encoded)}, err
}

// Tombstone returns the record that deletes a key.
func Tombstone(key Key) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{Key: sarama.StringEncoder(key.String())}
}

// Decode reads a record's value.
func Decode[T Value](stored []byte) (*T, error) {
	var outer envelope[json.RawMessage]
	switch err := json.Unmarshal(stored, &outer); {
	case err != nil:
		return nil, err
	case outer.Format > version:
		return nil, fmt.Errorf("it has format version %d, and this release reads %d; upgrade", outer.Format, version)
	case outer.Format < 1:
		return nil, errors.New("it has no format version")
	case len(outer.Data) == 0 || outer.Data[0] != '{':
		return nil, errors.New("its data is no object")
	}
	value := new(T)
	return value, json.Unmarshal(outer.Data, value)
}

var errKeyUnfit = errors.New("its key does not fit its kind")

// DecodeOrder reads and checks an order.
func DecodeOrder(key Key, stored []byte) (*steer.Order, error) {
	o, err := Decode[steer.Order](stored)
	if err != nil {
		return nil, err
	}
	o.Kind, o.Topic, o.Partition = steer.Kind(key.Kind), key.Topic, key.Partition
	if key.Kind == timedPauseKind && !o.Until.IsZero() {
		o.Kind = steer.Pause
	}
	isLimit := o.Kind == steer.Rate || o.Kind == steer.InFlight
	switch {
	case !isLimit && o.Kind != steer.Pause && o.Kind != steer.Resume:
		return nil, fmt.Errorf("this release does not know the kind %q; upgrade", key.Kind)
	case o.Limit < 0 || o.Kind == steer.InFlight && (o.Limit > math.MaxInt32 || o.Limit != math.Trunc(o.Limit)):
		return nil, fmt.Errorf("%v is no limit", o.Limit)
	case key.Request != "" || o.Partition != steer.EveryPartition && (isLimit || o.Topic == ""):
		return nil, errKeyUnfit
	}
	// A field of another kind is ignored, as an unknown one is. A resume that ran out would bring a pause back.
	if key.Kind != timedPauseKind {
		o.Until = time.Time{}
	}
	if !isLimit {
		o.Limit = 0
	}
	return o, nil
}

// DecodeRequest reads and checks a request.
func DecodeRequest(key Key, stored []byte) (*steer.Request, error) {
	r, err := Decode[steer.Request](stored)
	if err != nil {
		return nil, err
	}
	r.ID = key.Request
	slices.SortFunc(r.Targets, func(a, b steer.Target) int { return a.TopicPartition().Compare(b.TopicPartition()) })
	switch {
	case !r.OfOneRecord() && r.Action != steer.Rewind && r.Action != steer.Drop:
		return nil, fmt.Errorf("this release does not know the action %q; upgrade", r.Action)
	case !isID(r.ID) || key != RequestKey(key.Group, r.ID):
		return nil, errKeyUnfit
	case len(r.Targets) == 0 || r.OfOneRecord() && len(r.Targets) > 1:
		return nil, errors.New("its targets do not fit its action")
	}
	for i, t := range r.Targets {
		if check.Topic(t.Topic) != nil || t.Partition < 0 || t.Offset < 0 || i > 0 && t.TopicPartition() == r.Targets[i-1].TopicPartition() {
			return nil, errors.New("its targets are not offsets in different partitions")
		}
	}
	return r, nil
}

// DecodeAnswer reads and checks an answer.
func DecodeAnswer(key Key, stored []byte) (*steer.Answer, error) {
	answer, err := Decode[steer.Answer](stored)
	switch {
	case err != nil:
		return nil, err
	case !isID(key.Request) || key.Topic == "" || key.Partition == steer.EveryPartition:
		return nil, errKeyUnfit
	}
	return answer, nil
}

// idLength is short, since an id takes room in each commit's metadata.
const idLength = 11

// NewID returns the id of a new request.
func NewID() string { return rand.Text()[:idLength] }

// isID keeps out whatever could be taken for more fields of a commit's metadata.
func isID(id string) bool {
	return len(id) == idLength && strings.Trim(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}
