// Package steer is what a Subscriber and a control client know of each other: the operators' orders and requests, and the
// members' reports. Its JSON tags are the control topic's format, which docs/control-format.md describes and every release must read.
//
// An [Order] is desired state: a pause, a resume or a limit. A [Request] is a skip or a rewind, and takes effect once.
package steer

import (
	"context"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/offsets"
)

// Link is a control client as a Subscriber uses it.
type Link interface {
	// Topic names the control topic.
	Topic() string
	// Join begins to serve a member. It does not wait. Session.Leave must follow.
	Join(Member) Session
}

// Member is a Subscriber that has subscriptions.
type Member struct {
	Group string
	// Obey puts orders in force. Its calls take turns, and the first comes before Session.Started is closed.
	Obey func(Orders)
	// Report returns the member's state, but for the fields that the Session fills in.
	Report func() Report
	Logger watermill.LoggerAdapter
}

// Session is one member's use of the control topic. It is safe for concurrent use, and only Refresh and Leave wait.
type Session interface {
	// Started is closed once the member may deliver.
	Started() <-chan struct{}
	// Err returns why Started is not closed, or nil.
	Err() error
	// ReportSoon says that the member's partitions or its id have changed.
	ReportSoon()
	// Due returns the oldest request for a partition that is open, or nil. applied is the ID of the request that the
	// partition's commit names; if that one lacks its answer, the Session writes one. changed is closed when Due may have another result.
	Due(partition offsets.TopicPartition, applied string) (due *Request, changed <-chan struct{})
	// Refresh reads the control topic to its end. Only what Due returns after that may be applied.
	Refresh(context.Context) error
	// Answer closes a request for one partition, and stores the answer in the background.
	Answer(request *Request, partition offsets.TopicPartition, answer Answer)
	// Leave returns once no function of the Member is running, or will be called again.
	Leave()
}
