package history

import (
	"fmt"

	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// Origin says which run of a handler made an output. It is the output's payload, in JSON.
type Origin struct {
	ID      workload.ID // of the input
	Process Process
	Attempt int // numbers all of the process's attempts, from 1
	Index   int // among the attempt's outputs
}

// Output is a record of the output topic, as a reader with read_committed sees it.
type Output struct {
	Origin
	Partition int32 // as Kafka knows it
	Offset    int64
	Key       string      `json:",omitempty"`
	In        Transaction `json:",omitzero"`
}

func (o Output) String() string {
	return fmt.Sprintf("output %d of attempt %d in %v (at offset %d of partition %d)", o.Index, o.Attempt, o.Process, o.Offset, o.Partition)
}

// Transaction is a committed transaction, as one partition's log shows it. It is zero for a record that was written outside any.
// Each partition gets a marker of its own, so the records of one transaction may differ in Ended.
type Transaction struct {
	Producer int64
	Ended    Time // the start of the millisecond in which the marker was written
}
