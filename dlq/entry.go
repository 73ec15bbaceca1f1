package dlq

import (
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
)

// ID names an entry by its place in the queue's topic: "<partition>-<offset>".
type ID string

// State is where an unresolved entry stands.
type State int

const (
	// Pending waits for an operator, or for its DueAt.
	Pending State = iota
	// Queued waits for its consumer to replay it.
	Queued
	// Held waits, without having run, for an earlier entry of its key; see Config.HoldKeys.
	Held
)

var stateNames = [...]string{Pending: "pending", Queued: "queued", Held: "held"}

// String returns the state's name, such as "pending".
func (s State) String() string {
	if s < 0 || int(s) >= len(stateNames) {
		return fmt.Sprintf("State(%d)", int(s))
	}
	return stateNames[s]
}

// MarshalText returns the state's name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a state's name, in any case.
func (s *State) UnmarshalText(text []byte) error {
	for state, name := range stateNames {
		if strings.EqualFold(name, string(text)) {
			*s = State(state)
			return nil
		}
	}
	return fmt.Errorf("unknown state %q: choose one of %s", text, strings.Join(stateNames[:], ", "))
}

// Entry is a dead letter that is not yet resolved. Any record in the queue's topic is
// one. Of those that Watermill's PoisonQueue, Spring Kafka, Kafka Connect, Kafka
// Streams or hexkit wrote, it shows what their headers tell.
type Entry struct {
	ID    ID
	State State

	// Record is as it was in its source topic, without the queue's headers. Where
	// they are unknown, its Topic is empty, and its Partition and Offset are -1.
	Record *sarama.ConsumerMessage

	// Group is empty unless the subscriber was Millrace's and had one. Handler is
	// the Router's name for it, and empty for a record that could not be unmarshalled.
	Group, Handler string

	// Error is that of the last attempt, which Millrace cuts to 2 kB.
	Error string

	// Attempts counts all runs, and Replays those that came after the message was parked.
	Attempts, Replays int

	// FailedAt is when the message was parked. It is zero for Kafka Connect and Streams, which do not record that.
	FailedAt time.Time

	// Replayable is whether its subscriber serves replays: it had a group, and this
	// queue as its DeadLetters. If not, Process needs a Handler, ToTopic or ToSource.
	Replayable bool

	// Edited is whether it is Queued with an edit, which will be delivered instead of Record.
	Edited bool

	// HeldBy is, for a Held entry, the first unresolved one of its key.
	HeldBy ID

	// DueAt is when Config.RetrySchedule replays a Pending entry next. Zero means never.
	DueAt time.Time
}

// newEntry shares the letter's record.
func newEntry(id format.ID, letter *format.Letter, status ledger.Status) Entry {
	e := Entry{
		ID: ID(id.String()), Record: &letter.Record, Group: letter.Group, Handler: letter.Handler, Error: lastError(letter, status),
		Attempts: letter.Attempts + status.Replays, Replays: status.Replays, FailedAt: letter.FailedAt, Replayable: letter.Replayable,
	}
	switch {
	case status.Held:
		e.State, e.HeldBy = Held, ID(status.HeldBy.String())
	case status.Queued:
		e.State, e.Edited = Queued, status.EditAt != ledger.NoEdit
	default:
		e.DueAt = status.DueAt
	}
	return e
}

func lastError(letter *format.Letter, status ledger.Status) string {
	if status.Replays > 0 {
		return status.Error
	}
	return letter.Error
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return strings.TrimSuffix(line, "\r")
}

// Result counts the entries of an operation. Each matched entry that it came to
// is in one of the other counts; in a dry run, none is.
type Result struct {
	Matched  int
	Resolved int // ignored, replayed, handled or republished
	Queued   int // requested, with no outcome seen
	Failed   int // run again without success, and still pending
}
