// Package replay is what a Subscriber and a dead-letter queue know of each other.
package replay

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/internal/txn"
)

// Link is a queue as a Subscriber uses it.
type Link interface {
	// Topic names the queue.
	Topic() string
	// Topics returns the queue's topic and its state topic.
	Topics() []string
	// Park returns nil once a record that cannot be unmarshalled is stored. ctx is a deliver.Context.
	Park(ctx context.Context, cause error) error
	// ParkUnscheduled is Park for a record that an operator skips. No retry schedule brings it back.
	ParkUnscheduled(ctx context.Context, cause error) error
	// HoldsKeys reports whether a dead letter holds its key's later records.
	HoldsKeys() bool
	// Hold is Park for a record that Admit has said to hold.
	Hold(ctx context.Context) error
	// Open begins to serve the requests for one claim.
	Open(Claim) Feed
}

// Source is the consumer of one partition.
type Source struct {
	Group, Topic string
	Partition    int32
}

// Claim is the owner of a Source for a while.
type Claim struct {
	Source
	// Wake is called when Next or Idle may have another answer. It must not block.
	Wake func()
	// Transactions is nil unless the claim's outcomes go through Feed.Stage.
	Transactions *txn.Client
}

// Feed gives one claim its replays, oldest first. No method but Close blocks.
type Feed interface {
	// Next returns a replay, which must be settled. If there is none, wait says whether live records should wait for one.
	Next() (r *Replay, wait bool)
	// Admit says what becomes of a live record.
	Admit(*sarama.ConsumerMessage) Admission
	// Blocked returns the fault that makes Admit keep every record with a key waiting, or nil.
	Blocked() error
	// Wanted reports whether a replay from Next is still asked for.
	Wanted(r *Replay) bool
	// Idle reports whether it is known that nothing is due.
	Idle() bool
	// Settle stores the outcome in the background: nil resolves the entry, and ErrAbandoned leaves it queued.
	Settle(r *Replay, outcome error)
	// Stage is Settle for a claim that commits in transactions. It returns the work that stores the outcome, whose OnEnd
	// must be called. It returns false if the replay is settled already, or may not count as a success.
	Stage(r *Replay, outcome error) (txn.Work, bool)
	// Close returns once the outcomes are confirmed, or stop is closed. It abandons what is not settled.
	Close(stop <-chan struct{})
}

// Admission is what becomes of a live record where keys are held.
type Admission int

// The admissions.
const (
	Run  Admission = iota
	Wait           // its key is being released, or the holds are not yet known: ask again
	Hold           // park it without running it
	Pass           // it is parked already: a crash has kept its offset from being committed
)

// ErrAbandoned is the outcome of a replay that was cut short.
var ErrAbandoned = errors.New("the replay was abandoned")

// Replay is one more delivery of a dead letter.
type Replay struct {
	Record   *sarama.ConsumerMessage
	Entry    string            // its entry's ID, if an ack is what resolves that
	First    bool              // the record was held, and has never been delivered
	Parked   trace.SpanContext // of its parking, if that was traced
	Attempts int               // how often the message has run, as far as its entry knows
	Error    string            // what its entry says of its last failure
	failure  atomic.Pointer[error]
}

// Fail notes why the replay failed. An ack then does not resolve its entry. Nil takes the note back.
func (r *Replay) Fail(err error) { r.failure.Store(&err) }

// Failure returns what Fail noted, or nil.
func (r *Replay) Failure() error {
	if err := r.failure.Load(); err != nil {
		return *err
	}
	return nil
}
