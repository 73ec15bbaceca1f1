package control

import (
	"time"

	"github.com/millrace/millrace"
)

// OldAfter is the age from which a report counts as old. Members report every 3 s.
const OldAfter = 10 * time.Second

// Status is the state of a group. Kafka tells its members and commits; the rest is from the members' reports.
type Status struct {
	Group string
	// State is Kafka's word for it, such as Stable or PreparingRebalance. A stopped group is Empty.
	State      string
	Members    []Member    // Members are sorted by ID.
	Partitions []Partition // Partitions are sorted by topic and number.

	// Pauses and Limits are the operators' that are in force, oldest first. A later resume may have exempted a part of a pause.
	Pauses []Pause
	Limits []Limit
	// Requests are the skips and rewinds of the last day, oldest first.
	Requests []Request

	// Warnings say what could not be found out, such as all that is in a control topic which is denied.
	Warnings []string
}

// Member is one of a group's.
type Member struct {
	// ID, ClientID and Host are from the group's coordinator.
	ID, ClientID, Host string
	// ReportedAt is when the member last reported. If it is zero, the member has no Control or cannot write, and the rest is empty.
	ReportedAt time.Time
	// Old says that the report is older than OldAfter.
	Old bool
	// Name is its Config.Name, and Model its ConsumerModel.
	Name, Model string
	// Fault is its trouble with the control topic, or empty.
	Fault string
}

// Partition is the state of one partition in a group.
type Partition struct {
	Topic     string
	Partition int32
	// Owner is a Member's ID, or empty.
	Owner string

	// Committed is the group's offset, End the log's, and Lag their difference. Each is -1 if there is none, or it is not known.
	Committed, End, Lag int64
	// FinishedBeyond counts the offsets beyond Committed that the commit shows as finished. They are part of the Lag.
	FinishedBeyond int64
	// Oldest is the oldest unfinished record, or nil if there is none.
	Oldest *Record
	// Pause is an operator's, or nil.
	Pause *Pause

	// ReportedAt is the time of the report that the rest is from, or zero if there is none. Old says that it is older than OldAfter.
	ReportedAt time.Time
	Old        bool
	InFlight   int
	// Rate is in acks a second, over the last few seconds.
	Rate     float64
	PausedBy millrace.Pauses
	Breaker  millrace.BreakerState
	// RateLimit and InFlightLimit are as in millrace.PartitionStats.
	RateLimit     float64
	InFlightLimit int
	// Fault is why the owner cannot fetch or commit, or empty.
	Fault string
}

// Record is a partition's oldest unfinished record. Without a report, only its Offset is known.
type Record struct {
	Offset int64
	// Age is for how long it had been the oldest at the report, and Attempts how often it had failed. Both count from when its owner claimed the partition.
	Age      time.Duration
	Attempts int
	// Error is that of its last failure, cut to 400 bytes. It is empty if the member does not know it; see Middleware.
	Error string
}

// Pause is an operator's.
type Pause struct {
	Topic      string // Topic is empty for the whole group.
	Partition  int32  // Partition is -1 for all.
	By, Reason string
	At         time.Time
	Until      time.Time // Until is zero if the pause lasts until Resume.
}

// Limit is an operator's. Just one of Rate and InFlight is set, and a zero there exempts the Topic from the group's limit.
type Limit struct {
	Topic      string // Topic is empty for the whole group.
	Rate       *float64
	InFlight   *int
	By, Reason string
	At         time.Time
}

// Group is a consumer group in short.
type Group struct {
	Name, State string
	// Members counts them all, and Reporting those whose reports are not old.
	Members, Reporting int
	Topics             []string
	// Lag is the sum over the partitions whose lag is known.
	Lag int64
	// Paused and Limited say that an operator has paused or limited some of it.
	Paused, Limited bool
	// Warning says what could not be found out, or is empty.
	Warning string
}
