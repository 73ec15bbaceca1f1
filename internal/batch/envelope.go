package batch

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/internal/deliver"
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

type envelopeKey struct{}

// Envelope takes a batch's messages through a Router inside one message, its carrier. Middleware sees
// only the carrier, and cannot settle the messages: only the batch handler's results do.
type Envelope struct {
	msgs    []*message.Message
	started chan struct{}       // closed when the handler's first call begins
	turn    *semaphore.Weighted // held while the handler runs

	mu      sync.Mutex
	results []error // for each message, nil once it has succeeded
	begun   bool    // started is closed
	closed  bool    // the results are final

	// These describe the last call of the handler that returned.
	ran, failedWhole bool
	lastErr          error
}

// NewEnvelope returns an Envelope and its carrier, which has the values and the cancellation of ctx.
func NewEnvelope(ctx context.Context, msgs []*message.Message) (e *Envelope, carrier *message.Message) {
	e = &Envelope{
		msgs: msgs, results: slices.Repeat([]error{errNotHandled}, len(msgs)),
		started: make(chan struct{}), turn: semaphore.NewWeighted(1),
	}
	uuid := uuidPrefix + watermill.NewUUID()
	// Each carrier has a payload of its own too, or Deduplicator would drop every batch but the first.
	return e, message.NewMessageWithContext(context.WithValue(ctx, envelopeKey{}, e), uuid, []byte(uuid))
}

// EnvelopeIn returns the Envelope whose carrier's context ctx derives from, or nil.
func EnvelopeIn(ctx context.Context) *Envelope {
	e, _ := ctx.Value(envelopeKey{}).(*Envelope)
	return e
}

// EnvelopeOf returns the Envelope that msg carries, or nil. It costs an ordinary message next to nothing.
func EnvelopeOf(msg *message.Message) *Envelope {
	if !strings.HasPrefix(msg.UUID, uuidPrefix) {
		return nil
	}
	return EnvelopeIn(msg.Context())
}

// Run calls handle with the messages that have not yet succeeded, notes their results, and returns
// the handler's error. Calls for one Envelope take turns. E is the error that names single failures.
func Run[E IndexedError](ctx context.Context, e *Envelope, handle func(context.Context, []*message.Message) error) error {
	_ = e.turn.Acquire(context.Background(), 1) // it fails only when its context ends
	defer e.turn.Release(1)
	indexes, msgs, err := e.begin(ctx)
	if err != nil || len(msgs) == 0 && len(e.msgs) > 0 {
		return err
	}
	results, err := Call[E](ctx, msgs, handle)

	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		e.ran, e.failedWhole, e.lastErr = true, results.All != nil, err
		for i := range msgs {
			index := i
			if indexes != nil {
				index = indexes[i]
			}
			e.results[index] = results.Of(i)
		}
	}
	return withoutFollowers[E](err)
}

// begin returns the messages for a call of the handler, with their indexes in the Envelope. Those are nil if it returns all.
func (e *Envelope) begin(ctx context.Context) (indexes []int, msgs []*message.Message, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, nil, errClosed
	}
	if !e.begun {
		e.begun = true
		close(e.started)
	}
	if !e.ran && !slices.ContainsFunc(e.msgs, deliver.IsNacked) {
		return nil, e.msgs, nil
	}
	indexes, msgs = make([]int, 0, len(e.msgs)), make([]*message.Message, 0, len(e.msgs))
	// The subscriber must first have the earlier message again, or learn that its key is held. That holds for a first
	// call too: the dead-letter middleware makes a new Envelope for each retry.
	keyed := inKeyOrder(ctx, e.msgs)
	overtaking := keyed.behind(func(i int) bool { return deliver.IsNacked(e.msgs[i]) || keyed[i].Parked.Load() })
	for i, result := range e.results {
		if result != nil && !deliver.IsNacked(e.msgs[i]) && !overtaking[i] { // a nack cannot be taken back
			indexes, msgs = append(indexes, i), append(msgs, e.msgs[i])
		}
	}
	if e.ran {
		bringBack(msgs)
	}
	return indexes, msgs, nil
}

// bringBack lets a checkpoint cover messages again that the dead-letter middleware has set aside in an earlier call.
func bringBack(msgs []*message.Message) {
	for _, msg := range msgs {
		if delivery := deliver.ContextOf(msg.Context()); delivery != nil {
			delivery.Aside.Store(false)
		}
	}
}

// await closes the Envelope and returns each message's result, once the carrier
// is answered and the handler is not running, or else when lifetime ends.
func (e *Envelope) await(lifetime context.Context, carrier *message.Message) []error {
	select {
	case <-carrier.Acked():
		e.awaitStart(lifetime)
	case <-carrier.Nacked():
	case <-lifetime.Done():
	}
	err := e.turn.Acquire(lifetime, 1)
	if err == nil {
		defer e.turn.Release(1)
	}
	return e.close()
}

// awaitStart waits for the handler's first call to begin, for at most startGrace.
func (e *Envelope) awaitStart(lifetime context.Context) {
	select {
	case <-e.started: // the usual case, which needs no timer
		return
	default:
	}
	select {
	case <-e.started:
	case <-time.After(startGrace):
	case <-lifetime.Done():
	}
}

// close returns each message's result. The handler does not run again, and a late result is ignored.
func (e *Envelope) close() []error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	return e.results
}

// failedAsOne reports whether every message of a closed Envelope has failed, and none was singled out.
func (e *Envelope) failedAsOne() bool {
	return (!e.ran || e.failedWhole) && !slices.Contains(e.results, nil)
}

// handlerRuns reports whether a call of the handler is in progress.
func (e *Envelope) handlerRuns() bool {
	free := e.turn.TryAcquire(1)
	if free {
		e.turn.Release(1)
	}
	return !free
}

// awaitReturn waits until the handler of a closed Envelope is not running. It returns false if ctx ends first.
func (e *Envelope) awaitReturn(ctx context.Context) bool {
	err := e.turn.Acquire(ctx, 1)
	if err == nil {
		e.turn.Release(1)
	}
	return err == nil
}

// Outcome closes the Envelope, and sums up its handler's calls, whatever middleware has made of their errors.
// outcome is what one call would have had to return for the same results, and last is what the last
// call did return. ran is false if there was no call.
func Outcome[E IndexedError](e *Envelope) (ran bool, outcome, last error) {
	failed := E{}
	for i, result := range e.close() {
		if result != nil {
			failed[i] = result
		}
	}
	switch {
	case e.failedWhole && len(failed) == len(e.msgs):
		outcome = e.lastErr
	case len(failed) > 0:
		outcome = failed
	}
	return e.ran, outcome, e.lastErr
}
