package history

import (
	"fmt"
	"time"
)

// Command is something that an operator does through package control.
type Command string

// The commands that set desired state. Each is recorded as a [Directive].
const (
	PauseUntilResume Command = "pause"
	PauseForAWhile   Command = "pause-for"
	LimitRate        Command = "limit-rate"
	LimitInFlight    Command = "limit-in-flight"
	Resume           Command = "resume" // It ends a PauseUntilResume, and is part of that Directive.
)

// The commands that change a commit. Each is recorded as an [Ask].
const (
	Skip          Command = "skip"
	Park          Command = "park"
	RewindBack    Command = "rewind-back"
	RewindForward Command = "rewind-forward"
	RewindNewest  Command = "rewind-newest" // Unlike the other rewinds, it keeps what is finished beyond its place.
)

// The commands that change nothing. Each is recorded as a [Look].
const (
	Status Command = "status"
	List   Command = "list"
)

// Commands lists them all.
var Commands = []Command{
	PauseUntilResume, PauseForAWhile, Resume, LimitRate, LimitInFlight, Skip, Park, RewindBack, RewindForward, RewindNewest, Status, List,
}

// OfOneRecord reports whether the command is a Skip or a Park.
func (c Command) OfOneRecord() bool { return c == Skip || c == Park }

// Condition returns the kind of condition that the command puts the members under. It is empty if there is none.
func (c Command) Condition() Kind {
	return map[Command]Kind{PauseUntilResume: Pause, PauseForAWhile: Pause, LimitRate: Rate, LimitInFlight: InFlight}[c]
}

// Moment is what else happens while a command takes effect.
type Moment string

// The moments. docs/chaos.md describes each.
const (
	Calm         Moment = "calm"
	Stuck        Moment = "stuck"
	Twice        Moment = "twice"
	AfterSkip    Moment = "after-skip"
	Joining      Moment = "join"
	Leaving      Moment = "term"
	Stopped      Moment = "stopped"
	KilledBefore Moment = "kill-before"
	KilledAfter  Moment = "kill-after"
	KilledLater  Moment = "kill-later"
	Frozen       Moment = "freeze"
	CutOff       Moment = "hole"
	Expiring     Moment = "expiry"
	NodeDown     Moment = "broker"
)

// Moments lists them all.
var Moments = []Moment{Calm, Stuck, Twice, AfterSkip, Joining, Leaving, Stopped, KilledBefore, KilledAfter, KilledLater, Frozen, CutOff, Expiring, NodeDown}

// Start is recorded before a member's process is started.
type Start struct {
	Process Process
	At      Time
}

// Directive is an operator's pause or limit, from its beginning to its end.
type Directive struct {
	Command Command
	Scope   Scope `json:",omitzero"`
	Limit   int   `json:",omitempty"` // is as in a [Condition]

	// The operator's call began at Asked. Stored is when it returned, or zero if it failed.
	Asked, Stored Time
	// Confirmed has the members whose receipts say that they have applied it.
	Confirmed []Process `json:",omitempty"`
	// Nothing lifted it before Until, and it was lifted by Lifted.
	Until, Lifted Time
}

// Ask is what an operator, or two at once, wanted of a skip or a rewind.
type Ask struct {
	Serial  int // is the Reason of its requests
	Command Command
	Moment  Moment // is Calm if the fault that was aimed at it has missed
	Scope   Scope  `json:",omitzero"`
	At      Time
	Expiry  time.Duration

	// Offset is the record or the place, or ByTime. A place by time lies behind the
	// records that were published before Earliest, and before those published after Latest.
	Offset           int64
	Earliest, Latest Time `json:",omitempty"`
}

// ByTime is the Offset of an [Ask] that names none.
const ByTime = -1

func (a Ask) String() string { return fmt.Sprintf("the %s that was asked for at %v", a.Command, a.At) }

// State is what has become of a request in one partition, in the words of package control.
type State string

// The states.
const (
	Open    State = "open"
	Applied State = "done"
	Refused State = "refused"
	Expired State = "expired"
)

// Answer is what an operator was told of a request in one partition, by the command itself or by a later Status.
type Answer struct {
	Serial  int // is that of the [Ask]
	Request string
	Place
	State State
	At    Time
}

// Look is what a Status or a List has shown of the group, with no warning.
type Look struct {
	Command         Command
	Asked, Returned Time
	Paused, Limited bool    `json:",omitempty"`
	Committed       []Place `json:",omitempty"` // is empty for a List
}

// ByOperator is the Stamp of a dead letter that a Park has made. No member has fetched its record for a handler.
var ByOperator = Stamp{Process: -1}
