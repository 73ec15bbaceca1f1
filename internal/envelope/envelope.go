// Package envelope carries a batch through a Router as one message. Middleware
// sees only the envelope, and only the batch handler's results settle the members.
package envelope

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/retry"
)

const (
	uuidPrefix = "millrace-batch-"
	// startGrace is how long an envelope that was acked early, as by InstantAck, waits for its handler to begin.
	startGrace = 250 * time.Millisecond
)

var (
	errNotHandled = errors.New("the batch handler did not finish the message")
	errClosed     = errors.New("the batch is over, and its messages will come again")
	errNacked     = errors.New("the batch handler nacked the message")
)

type key struct{}

// Envelope is a batch, and what its handler has made of each member so far.
type Envelope struct {
	members []*message.Message
	started chan struct{}
	turn    chan struct{} // full while the handler runs

	mu      sync.Mutex
	results []error
	closed  bool
	// Of the last call that returned.
	ran, failedWhole bool
	lastErr          error
}

// New returns an Envelope, and the message that carries it. That has ctx's values and cancellation.
func New(ctx context.Context, members []*message.Message) (*Envelope, *message.Message) {
	e := &Envelope{
		members: members, results: slices.Repeat([]error{errNotHandled}, len(members)),
		started: make(chan struct{}), turn: make(chan struct{}, 1),
	}
	uuid := uuidPrefix + watermill.NewUUID()
	// The payload differs too, or Deduplicator would drop every batch but the first.
	return e, message.NewMessageWithContext(context.WithValue(ctx, key{}, e), uuid, []byte(uuid))
}

// From returns the Envelope in ctx, or nil.
func From(ctx context.Context) *Envelope {
	e, _ := ctx.Value(key{}).(*Envelope)
	return e
}

// Of returns the Envelope that msg carries, or nil. It costs an ordinary message next to nothing.
func Of(msg *message.Message) *Envelope {
	if !strings.HasPrefix(msg.UUID, uuidPrefix) {
		return nil
	}
	return From(msg.Context())
}

// Run calls handle with the members that have not yet succeeded, notes their
// results, and returns its error. B is the error that names single failures.
func Run[B Named](ctx context.Context, e *Envelope, handle func(context.Context, []*message.Message) error) error {
	e.turn <- struct{}{}
	defer func() { <-e.turn }()
	indexes, msgs, err := e.begin()
	if err != nil || len(msgs) == 0 && len(e.members) > 0 {
		return err
	}
	results, err := Call[B](ctx, msgs, handle)

	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		e.ran, e.failedWhole, e.lastErr = true, results.All != nil, err
		for i, index := range indexes {
			e.results[index] = results.Of(i)
		}
	}
	return err
}

func (e *Envelope) begin() (indexes []int, msgs []*message.Message, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, nil, errClosed
	}
	if !retry.Stopped(e.started) {
		close(e.started)
	}
	indexes, msgs = make([]int, 0, len(e.members)), make([]*message.Message, 0, len(e.members))
	for i, result := range e.results {
		if result != nil && !retry.Stopped(e.members[i].Nacked()) { // a nack cannot be taken back
			indexes, msgs = append(indexes, i), append(msgs, e.members[i])
		}
	}
	return indexes, msgs, nil
}

// Await returns each member's result, once msg is answered and the handler is not running, or expired is closed.
func (e *Envelope) Await(msg *message.Message, expired <-chan struct{}) []error {
	select {
	case <-msg.Acked():
		if !retry.Stopped(e.started) {
			select {
			case <-e.started:
			case <-time.After(startGrace):
			case <-expired:
			}
		}
	case <-msg.Nacked():
	case <-expired:
	}
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-expired:
	}
	return e.Close()
}

// Close returns each member's result. The handler does not run again, and a late result is ignored.
func (e *Envelope) Close() []error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	return e.results
}

// Running reports whether the handler is.
func (e *Envelope) Running() bool { return len(e.turn) > 0 }

// Over returns true once the handler of a closed Envelope is not running, or false if stop is closed first.
func (e *Envelope) Over(stop <-chan struct{}) bool {
	select {
	case e.turn <- struct{}{}:
		<-e.turn
		return true
	case <-stop:
		return false
	}
}

// Outcome closes the Envelope, and returns what one call would have had to return for the same
// results, and what the last call did return. Middleware cannot hide a failure from that. ran is false if there was no call.
func Outcome[B Named](e *Envelope) (ran bool, outcome, last error) {
	failed := B{}
	for i, result := range e.Close() {
		if result != nil {
			failed[i] = result
		}
	}
	switch {
	case e.failedWhole && len(failed) == len(e.members):
		outcome = e.lastErr
	case len(failed) > 0:
		outcome = failed
	}
	return e.ran, outcome, e.lastErr
}
