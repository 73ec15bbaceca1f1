// Package history is what a scenario records, and all that the checker knows of it.
// Every partition in it is a [workload.Number], which also tells the topic.
package history

import (
	"fmt"

	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// History is the events of one scenario. Each line of a file is a History too, and they add up.
type History struct {
	Scenario workload.Scenario `json:",omitzero"`

	// From the members; those of one process are in the order of their ends.
	Deliveries []Delivery `json:",omitempty"`
	Claims     []Turn     `json:",omitempty"`
	Releases   []Turn     `json:",omitempty"`
	Restarts   []Restart  `json:",omitempty"`

	// From the members that have flow control.
	Conditions []Condition `json:",omitempty"`
	Calls      []Call      `json:",omitempty"`

	// From the driver. TopicIDs are those of the topics as they were first created.
	TopicIDs  []string    `json:",omitempty"`
	Instances []Instance  `json:",omitempty"` // in the order of their starts
	Changes   []LogChange `json:",omitempty"`
	Publishes []Publish   `json:",omitempty"`
	Faults    []Fault     `json:",omitempty"`
	Exits     []Exit      `json:",omitempty"`
	Requests  []Order     `json:",omitempty"`
	Ignores   []Order     `json:",omitempty"`

	// From the driver, if the scenario is steered.
	Starts     []Start     `json:",omitempty"`
	Directives []Directive `json:",omitempty"`
	Asks       []Ask       `json:",omitempty"`
	Answers    []Answer    `json:",omitempty"`
	Looks      []Look      `json:",omitempty"`

	// From Kafka, after all processes have ended. Each list is in the order of its log, and has nothing of an aborted transaction.
	Records     []Record     `json:",omitempty"`
	Letters     []Letter     `json:",omitempty"`
	Outputs     []Output     `json:",omitempty"`
	Ends        []End        `json:",omitempty"`
	Commits     []Commit     `json:",omitempty"`
	Generations []Generation `json:",omitempty"`
}

// Process numbers a scenario's members from 1. A restarted member is a new one.
type Process int

const processFormat = "member-%d"

func (p Process) String() string { return fmt.Sprintf(processFormat, int(p)) }

// ParseProcess reads a process's name, which is also its Kafka client id.
func ParseProcess(name string) (p Process, err error) {
	if _, err := fmt.Sscanf(name, processFormat, &p); err != nil {
		return 0, fmt.Errorf("%q is not a member of this test: %w", name, err)
	}
	return p, nil
}

// Place is where a record is in a source topic.
type Place struct {
	Partition int32
	Offset    int64
}

func (p Place) String() string { return fmt.Sprintf("%d/%d", p.Partition, p.Offset) }

// Record is or was in a source topic. Only its ID identifies it, since a log that changes uses offsets again.
type Record struct {
	Place
	ID  workload.ID
	Key string `json:",omitempty"`
}

// LogChange says that a partition lost its records from an offset on, and gave their offsets to new ones.
type LogChange struct {
	Partition int32
	Parting   int64    // the first offset at which the logs differ
	Lost      []Record `json:",omitempty"`
	TopicID   string   // of the new log
	Epoch     int32    // the first leader epoch of the new log
	At        Time     // just before the change
}

// Outcome is how a delivery was answered.
type Outcome string

// The outcomes. Failed is an ack from the middleware: the message is parked, or its replay's failure noted.
// GivenBack is the middleware's error for a message that flow control holds back.
// Skipped is what a handler does with a message of a batch by key once an earlier one of its key has failed. Its error does not name it.
const (
	Done      Outcome = "done"
	Failed    Outcome = "failed"
	Nacked    Outcome = "nacked"
	GivenBack Outcome = "given back"
	Skipped   Outcome = "skipped"
)

// Delivery is one message's way through the middleware and the handler, with any retries. It is
// recorded before the answer. The messages of one call of a batch handler share Begin and End.
type Delivery struct {
	Place
	ID         workload.ID
	Process    Process
	Made       Time // when the Unmarshaler ran, which is before the message is handed out
	Begin, End Time
	Cancelled  Time `json:",omitempty"` // when its context ended; zero if that was not before End
	Outcome    Outcome
	ReplayOf   Stamp `json:",omitzero"`  // zero for a live record
	Attempt    int   `json:",omitempty"` // the last, as the [Origin] of its outputs has it

	// These are for a batch by key, whose messages the middleware may pass to the handler in several calls.
	LastCall Time `json:",omitempty"` // when the last call that had the message began
	Reruns   int  `json:",omitempty"` // how many calls had it after its success
}

// Stamp says who fetched a record, and when. It is in a header, so a dead letter has it, and its replays.
type Stamp struct {
	Process Process
	Fetched Time
}

// StampHeader holds a Stamp as JSON.
const StampHeader = "chaos-stamp"

// Resolution is the "how" of a dead letter's resolved fact. It is empty if there is none.
type Resolution string

// The resolutions that this test can lead to.
const (
	Replayed Resolution = "replayed"
	Ignored  Resolution = "ignored"
	Copy     Resolution = "copy"
)

// Letter is in the dead-letter topic.
type Letter struct {
	Of         Record
	Entry      string
	Stamp      Stamp
	Parked     Time // just before it was written
	Held       bool `json:",omitempty"`
	Resolution Resolution
	Resolved   Time `json:",omitempty"` // when the broker stored the first resolved fact

	Actions []Action `json:",omitempty"` // what the queue's own history tells of the entry

	In         Transaction `json:",omitzero"`
	ResolvedIn Transaction `json:",omitzero"` // of the first resolved fact
}

// Action is what an operator did to an entry, and what came of that, in the words of package dlq.
type Action struct{ Kind, Outcome string }

// End compares a partition with the group's last commit, which is -1 if there is none.
type End struct {
	Partition         int32
	Offset, Committed int64
}

// Publish is Count messages from First on, in one call for each topic. Returned is when the last call did.
type Publish struct {
	First       workload.ID
	Count       int
	Unconfirmed []workload.ID `json:",omitempty"`
	Returned    Time
}

// Order is recorded before the operator asks for a replay, or ignores an entry.
type Order struct {
	ID workload.ID
	At Time
}

// Restart says that a handler stopped and started again, while its member ran on.
type Restart struct {
	Process                 Process
	Handler                 int
	Asked, Stopped, Started Time
}

// Exit is the end of a member that the driver did not kill.
type Exit struct {
	Process Process
	Asked   Time // when it got SIGTERM; zero if it never did
	At      Time
	Error   string `json:",omitempty"`
}
