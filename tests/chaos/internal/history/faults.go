package history

import "slices"

// Kind is a kind of fault.
type Kind string

// Graceful faults, which excuse nothing.
const (
	Term    Kind = "term"    // SIGTERM
	Join    Kind = "join"    // one more member
	Grow    Kind = "grow"    // one more partition
	Handler Kind = "handler" // one handler stops and starts again, while its member runs on
)

// Faults of flow control. Each puts every member under a [Condition]. They are graceful too.
const (
	Outage   Kind = "outage"    // the handlers' dependency is down
	Pause    Kind = "pause"     // Pause, and then Resume
	PauseFor Kind = "pause-for" // a handler calls PauseFor
	Rate     Kind = "rate"      // SetMaxRate, and back
	InFlight Kind = "in-flight" // SetMaxInFlight, and back
)

// Hard faults, which can keep a member from committing.
const (
	Kill        Kind = "kill"        // SIGKILL
	Freeze      Kind = "freeze"      // SIGSTOP, beyond the session timeout
	Reset       Kind = "reset"       // connections are reset
	Hole        Kind = "hole"        // connections carry nothing, beyond the session timeout
	Coordinator Kind = "coordinator" // only the requests to the group's coordinator are held up, for as long
	Blackout    Kind = "blackout"    // a hole of many session timeouts
	Broker      Kind = "broker"      // SIGKILL for a Kafka node, until it is in sync again
)

// Hard faults that are aimed at a moment of a transaction.
const (
	KillSent       Kind = "kill-sent"       // SIGKILL, with the outputs sent and the EndTxn held back
	Zombie         Kind = "zombie"          // a member goes silent in a commit, and goes on with it after its partitions have moved
	LateEnd        Kind = "late-end"        // an EndTxn arrives during the member's next transaction
	RacingEnd      Kind = "racing-end"      // an EndTxn commits after its connection was cut, just ahead of the member's abort
	LostAnswer     Kind = "lost-answer"     // an EndTxn commits, and the member never learns of it
	TxnCoordinator Kind = "txn-coordinator" // SIGKILL for the node that coordinates an open transaction
)

// Changes of the log. They interrupt the work, but excuse no repeat.
const (
	Unclean  Kind = "unclean"  // a partition loses its last records, and gets a new leader epoch
	Recreate Kind = "recreate" // a topic is deleted and created again
)

var (
	// AimedKinds lists the faults that are aimed at a transaction.
	AimedKinds = []Kind{KillSent, Zombie, LateEnd, RacingEnd, LostAnswer, TxnCoordinator}
	// OrdinaryKinds lists the faults of the scenarios without transactions.
	OrdinaryKinds = slices.Concat([]Kind{Term, Join, Grow, Handler}, FlowKinds, []Kind{Kill, Freeze, Reset, Hole, Coordinator, Blackout, Broker, Unclean, Recreate})
	// SteeredKinds lists the faults that are aimed at an operator's commands.
	SteeredKinds = []Kind{Term, Join, Kill, Freeze, Hole, Broker}
	// Kinds lists them all.
	Kinds = slices.Concat(OrdinaryKinds, AimedKinds)
)

// FlowKinds lists the faults of flow control.
var FlowKinds = []Kind{Outage, Pause, PauseFor, Rate, InFlight}

// Flow reports whether the fault is one of flow control.
func (k Kind) Flow() bool { return slices.Contains(FlowKinds, k) }

// Graceful reports whether the fault is one that excuses neither a repeat nor a wait.
func (k Kind) Graceful() bool {
	return k.Flow() || slices.Contains([]Kind{Term, Join, Grow, Handler}, k)
}

// Hard reports whether the fault can keep a member from committing.
func (k Kind) Hard() bool { return !k.Graceful() && k != Unclean && k != Recreate }

// Aimed reports whether the fault is aimed at a transaction.
func (k Kind) Aimed() bool { return slices.Contains(AimedKinds, k) }

// KillsMember reports whether the fault ends its member's process.
func (k Kind) KillsMember() bool { return k == Kill || k == KillSent }

// KillsNode reports whether the fault is a killed Kafka node.
func (k Kind) KillsNode() bool { return k == Broker || k == TxnCoordinator }

// Fault is something that the driver did. A frozen member is thawed only after End.
type Fault struct {
	Kind       Kind
	Process    Process `json:",omitempty"` // zero for a fault of a topic, of a node or of flow control
	Begin, End Time
	Missed     bool `json:",omitempty"` // it did harm, but not at the moment that it was aimed at, so it is not counted
}
