package format

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

// How an entry is resolved.
const (
	Ignored     = "ignored"
	Replayed    = "replayed"
	Handled     = "handled"
	Republished = "republished"
)

// Outcomes is the How of a record that is no action, but holds the outcomes of one whose entries are pruned.
const Outcomes = "outcomes"

// MaxHistoryError is the most bytes of an error that a Target holds.
const MaxHistoryError = 300

// actionPrefix begins the key of an Action. ParseKey refuses such a key, so the first release passes over the record.
const actionPrefix = "history/"

// ActionKey is the key of an Action in the state topic. No two records have the same, so compaction keeps them all.
type ActionKey struct {
	Topic TopicID
	Call  string // is random, and the same for all records of one call of Ignore or Process
	Part  string // tells those records apart
}

// ParseActionKey reads what String writes.
func ParseActionKey(key []byte) (ActionKey, bool) {
	rest, ok := strings.CutPrefix(string(key), actionPrefix)
	topic, rest, _ := strings.Cut(rest, "/")
	call, part, _ := strings.Cut(rest, "/")
	return ActionKey{TopicID(topic), call, part}, ok && part != ""
}

func (k ActionKey) String() string {
	return actionPrefix + string(k.Topic) + "/" + k.Call + "/" + k.Part
}

// Action says that somebody is about to act on some entries. It is stored before anything is done, and the facts after it are its outcome.
type Action struct {
	ActionKey `json:"-"`

	Version int       `json:"version"`
	At      time.Time `json:"at"`
	By      string    `json:"by,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	How     string    `json:"how"` // is how an entry is resolved if the action succeeds
	Targets []Target  `json:"entries"`
}

// Target is an entry as it was when an Action began.
type Target struct {
	ID      ID     `json:"id"`
	Letter  Stamp  `json:"letter,omitempty"`
	Edited  bool   `json:"edited,omitempty"`
	To      string `json:"to,omitempty"`      // is the topic that it is republished to
	Replays int    `json:"replays,omitempty"` // counts its failed runs since parking
	Request int    `json:"request,omitempty"` // is the last request that was answered
	Error   string `json:"error,omitempty"`   // is the beginning of the last of those runs' errors, which a later Failed replaces
	Outcome string `json:"outcome,omitempty"` // is set only in a record of Outcomes, where Error is the outcome's
}

// Encode returns the record to store, without a topic.
func (a Action) Encode() (*sarama.ProducerMessage, error) {
	a.Version, a.At = Version, a.At.UTC()
	value, err := json.Marshal(a)
	return &sarama.ProducerMessage{Key: sarama.StringEncoder(a.String()), Value: sarama.ByteEncoder(value)}, err
}

// DecodeAction reads the value of a record with that key. An error that is not ErrNewer means that it is damaged.
func DecodeAction(key ActionKey, value []byte) (Action, error) {
	a := Action{ActionKey: key}
	err := json.Unmarshal(value, &a)
	return a, checkVersion(a.Version, err)
}

// MarshalText returns what String does.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText is ParseID.
func (id *ID) UnmarshalText(text []byte) error {
	var ok bool
	if *id, ok = ParseID(string(text)); !ok {
		return fmt.Errorf("%q is not an ID", text)
	}
	return nil
}
