package steer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/offsets"
)

// Action is what a Request asks for.
type Action string

// The actions.
const (
	Skip   Action = "skip"   // finish one record without running it
	Park   Action = "park"   // the same, after moving it to the dead-letter queue
	Rewind Action = "rewind" // finish all before an offset, and nothing from there on
	Drop   Action = "drop"   // finish all before an offset, and take nothing back; it is a rewind to the newest record
)

// Request asks once for a change of some partitions' commits. The commit that makes the change names the
// Request's ID, which is how each later owner of the partition knows that it has been made.
type Request struct {
	ID     string `json:"-"`
	Action Action `json:"action"`
	// Targets are sorted, and have no partition twice. A Skip or a Park has just one.
	Targets []Target `json:"targets"`
	// To is the place of a Rewind or a Drop as the operator has given it.
	To string `json:"to,omitempty"`
	// Sum is the SumOf the record of a Skip or a Park. It tells that record from another which has come to have its offset.
	Sum uint32 `json:"sum,omitempty"`
	// Error is the record's last error, for the dead letter of a Park.
	Error string `json:"error,omitempty"`
	// Seen is how far the author had read the orders. A Request is void if a rival lies between there and itself.
	Seen int64 `json:"seen"`
	Note
	// Expires is from when nobody takes the Request up.
	Expires time.Time `json:"expires"`
}

// Target is an offset in one partition of one topic.
type Target struct {
	Topic     string `json:"topic"`
	TopicID   string `json:"topic_id,omitempty"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

// TopicPartition returns the Target's partition.
func (t Target) TopicPartition() offsets.TopicPartition {
	return offsets.TopicPartition{Topic: t.Topic, Partition: t.Partition}
}

// OfOneRecord reports whether the Request is a Skip or a Park.
func (r *Request) OfOneRecord() bool { return r.Action == Skip || r.Action == Park }

// Target returns the Request's Target in a partition, if it has one.
func (r *Request) Target(partition offsets.TopicPartition) (Target, bool) {
	i, found := slices.BinarySearchFunc(r.Targets, partition, func(t Target, p offsets.TopicPartition) int { return t.TopicPartition().Compare(p) })
	if !found {
		return Target{}, false
	}
	return r.Targets[i], true
}

// Rivals reports whether only one of two requests should take effect, if their authors did not know
// of each other: they are for the same record, or move the same partition.
func (r *Request) Rivals(other *Request) bool {
	if r.OfOneRecord() || other.OfOneRecord() {
		return r.OfOneRecord() && other.OfOneRecord() && r.Targets[0] == other.Targets[0]
	}
	return slices.ContainsFunc(r.Targets, func(t Target) bool {
		_, shared := other.Target(t.TopicPartition())
		return shared
	})
}

// Cause returns the error of a Park's dead letter.
func (r *Request) Cause() error {
	text := "skipped by " + cmp.Or(r.By, "an operator")
	if r.Reason != "" {
		text += " (" + r.Reason + ")"
	}
	if r.Error != "" {
		return fmt.Errorf("%s, after: %s", text, r.Error)
	}
	return errors.New(text)
}

// Answer is what has become of a Request in one partition.
type Answer struct {
	// Refusal says why nothing has changed. It is empty if the Request has taken effect.
	Refusal string `json:"refusal,omitempty"`
	// Effect is nil after a refusal, or if whoever made the change could not tell of it.
	Effect *Effect `json:"effect,omitempty"`
	// By names who has answered.
	By string    `json:"by,omitempty"`
	At time.Time `json:"at"`
}

// Effect is the change of one commit. It counts offsets, also those that hold no record.
type Effect struct {
	From     int64 `json:"from"` // is the committed offset before the change, or -1
	Passed   int64 `json:"passed,omitempty"`
	Repeated int64 `json:"repeated,omitempty"`
}
