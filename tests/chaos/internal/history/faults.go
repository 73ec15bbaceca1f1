package history

// Kind is a kind of fault.
type Kind string

// Graceful faults, which excuse nothing.
const (
	Term Kind = "term" // SIGTERM
	Join Kind = "join" // one more member
	Grow Kind = "grow" // one more partition
)

// Hard faults.
const (
	Kill   Kind = "kill"   // SIGKILL
	Freeze Kind = "freeze" // SIGSTOP, beyond the session timeout
	Reset  Kind = "reset"  // connections are reset
	Hole   Kind = "hole"   // connections carry nothing, beyond the session timeout
	Broker Kind = "broker" // SIGKILL for a Kafka node, until it is in sync again
)

// Kinds lists them all.
var Kinds = []Kind{Term, Join, Grow, Kill, Freeze, Reset, Hole, Broker}

// Hard reports whether the fault can keep a member from committing.
func (k Kind) Hard() bool { return k != Term && k != Join && k != Grow }

// Fault is something that the driver did.
type Fault struct {
	Kind       Kind
	Process    Process `json:",omitempty"` // zero for Grow and Broker
	Begin, End Time
}
