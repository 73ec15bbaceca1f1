package steer

import "time"

// Report is the state of one member. It holds nothing of a record's key, value or headers.
type Report struct {
	MemberID string `json:"member"` // is the group coordinator's name for the member, and empty while it is in no generation
	Model    string `json:"model"`

	// These tell an operator how to stand in for a member that has stopped.
	Topics        []string `json:"topics,omitempty"` // are those that it reads, whether or not it owns a partition of them
	Queue         string   `json:"queue,omitempty"`  // is the topic of SubscriberConfig.DeadLetters
	HoldsKeys     bool     `json:"holds_keys,omitempty"`
	ReadCommitted bool     `json:"read_committed,omitempty"`

	LimitsInFlight bool        `json:"limits_in_flight,omitempty"` // says that the model has a limit on messages in flight
	Partitions     []Partition `json:"partitions,omitempty"`

	// The Session fills these in.
	Name  string    `json:"name"`
	At    time.Time `json:"at"`
	Read  Place     `json:"read"`            // says that the orders before this place are in force
	Fault string    `json:"fault,omitempty"` // is the member's trouble with the control topic
}

// Place is an offset in the control topic's partition of orders.
type Place struct {
	TopicID string `json:"topic_id"`
	Offset  int64  `json:"offset"`
}

// Partition is the state of a partition that a member owns.
type Partition struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	InFlight  int     `json:"in_flight,omitempty"`
	Rate      float64 `json:"rate,omitempty"` // is in acks a second, over the last few seconds
	Oldest    *Oldest `json:"oldest,omitempty"`
	Fault     string  `json:"fault,omitempty"` // is why the member cannot fetch or commit

	PausedByOperator *Order `json:"paused_by_operator,omitempty"`
	PausedByProgram  bool   `json:"paused_by_program,omitempty"`
	PausedByHandler  bool   `json:"paused_by_handler,omitempty"`
	Breaker          string `json:"breaker,omitempty"` // is BreakerOpen or BreakerClosed, or empty without one

	RateLimit     float64 `json:"rate_limit,omitempty"`
	InFlightLimit int     `json:"in_flight_limit,omitempty"`
}

// The values of Partition.Breaker.
const (
	BreakerOpen   = "open"
	BreakerClosed = "closed"
)

// Oldest is a partition's oldest unfinished record.
type Oldest struct {
	Offset   int64  `json:"offset"`
	Millis   int64  `json:"millis"` // is for how long it has been the oldest
	Attempts int    `json:"attempts,omitempty"`
	Error    string `json:"error,omitempty"` // is that of its last failure, if the member knows it
}
