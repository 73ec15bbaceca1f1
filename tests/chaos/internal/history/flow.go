package history

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// Condition is a fault of flow control, as one member went through it. It is recorded as it begins.
type Condition struct {
	Kind    Kind
	Process Process
	Scope   Scope `json:",omitzero"`
	Limit   int   `json:",omitempty"` // runs a second for Rate, and runs at once for InFlight

	// The call that set it had returned by Since. Nothing lifted it before Until.
	Since, Until Time
}

func (c Condition) String() string {
	return fmt.Sprintf("the %s of %v (%v to %v)", c.Kind, c.Process, c.Since, c.Until)
}

// Scope is the partitions that a condition is for. The zero value is all of them.
type Scope struct {
	Narrow     bool    `json:",omitempty"` // the other fields count
	Topic      int     `json:",omitempty"`
	Partitions []int32 `json:",omitempty"` // as Kafka knows them within the topic; none means all
	Except     bool    `json:",omitempty"` // the scope is all but these
}

// Covers takes a partition's [workload.Number].
func (s Scope) Covers(number int32) bool {
	named := workload.TopicOf(number) == s.Topic && (len(s.Partitions) == 0 || slices.Contains(s.Partitions, workload.PartitionOf(number)))
	return !s.Narrow || named != s.Except
}

// Call is one run of a message in the handler itself, inside the middleware. A delivery has one for each attempt.
// It is recorded before the handler returns. The messages of one call of a batch handler share Begin.
type Call struct {
	Place
	ID         workload.ID
	Process    Process
	Begin, End Time
	Refused    bool `json:",omitempty"` // it failed because of an outage
	Cancelled  bool `json:",omitempty"` // its context had ended by End
}
