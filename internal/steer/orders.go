package steer

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/flow"
)

// Note says who has given an order or made a request, why and when.
type Note struct {
	By     string    `json:"by,omitempty"`
	Reason string    `json:"reason,omitempty"`
	At     time.Time `json:"at"`
}

// Kind is what an Order says.
type Kind string

// The kinds of Order. A pause and a resume have a record each, so that a pause which runs out does not bring back an older one.
const (
	Pause    Kind = "pause"
	Resume   Kind = "resume"
	Rate     Kind = "rate"
	InFlight Kind = "in-flight"
)

// EveryPartition is the Partition of an Order for a whole topic or group.
const EveryPartition = flow.EveryPartition

// Order is desired state of a group. Its Kind, Topic and Partition are stored in its record's key.
type Order struct {
	Kind      Kind   `json:"-"`
	Topic     string `json:"-"` // is empty for every topic
	Partition int32  `json:"-"`
	Note
	Until time.Time `json:"until,omitzero"`  // is when a pause ends by itself, or zero
	Limit float64   `json:"limit,omitempty"` // is that of a Rate or an InFlight; zero lifts it
}

// Covers reports whether the order is for a partition. With EveryPartition, or an empty topic, it must be for all those.
func (o Order) Covers(topic string, partition int32) bool {
	return (o.Topic == "" || o.Topic == topic) && (o.Partition == EveryPartition || o.Partition == partition)
}

// Orders are those of one group, oldest first. None has run out. Of the orders that cover a partition, the last holds.
type Orders []Order

// PauseOf returns the pause that holds a partition back, or nil. Of several it returns the one that lasts longest, and of those the latest.
func (orders Orders) PauseOf(topic string, partition int32) (longest *Order) {
	for _, o := range slices.Backward(orders) {
		switch {
		case !o.Covers(topic, partition):
		case o.Kind == Resume:
			return longest
		case o.Kind == Pause && (longest == nil || !longest.Until.IsZero() && (o.Until.IsZero() || o.Until.After(longest.Until))):
			longest = &o
		}
	}
	return longest
}

// Settings returns the orders in the form that a gate takes.
func (orders Orders) Settings() (settings flow.Settings) {
	for _, o := range orders {
		topics := flow.Topics{Name: o.Topic, Selects: func(topic string) bool { return topic == o.Topic }}
		switch o.Kind {
		case Pause, Resume:
			settings.SetPaused(topics, o.Partition, o.Kind == Pause)
		case Rate:
			settings.SetRate(topics, o.Limit)
		case InFlight:
			settings.SetInFlight(topics, int(o.Limit))
		}
	}
	return settings
}
