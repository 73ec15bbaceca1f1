package deliver

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/steer"
	"github.com/millrace/millrace/internal/text"
)

// This file keeps what a member reports of a claim to its operators. It does nothing unless Config.Steered is set.

const (
	// reportedError is the most bytes of an error in a report.
	reportedError = 400
	// shortestSample is the least time over which a rate is taken.
	shortestSample = time.Second
)

// observations are a claim's. Their mutex is taken last.
type observations struct {
	mu        sync.Mutex
	unmade    unmadeRecord
	sampledAt time.Time
	acked     uint64 // is the claim's count at sampledAt
	rate      float64
}

// unmadeRecord is the oldest record of which no message could be made.
type unmadeRecord struct {
	offset   int64
	attempts int
	err      error // is nil if there has been no such record
}

// NoteError keeps the error with which a delivery is about to be nacked. c and err may be nil.
func (c *Context) NoteError(err error) {
	if !c.Gated() || !c.Origin.subscription.config.Steered || c.Replay != nil || err == nil || errors.Is(err, ErrGivenBack) {
		return
	}
	g := c.gate()
	g.mu.Lock()
	defer g.mu.Unlock()
	r := c.ensureRun()
	r.err = err
	if r.history != nil {
		r.history.Err = err
	}
}

// noteUnmade is NoteError for a record that has not become a message.
func (c *Claim) noteUnmade(offset int64, err error) {
	if !c.subscription.config.Steered || err == nil {
		return
	}
	position, _ := c.Oldest()
	o := &c.observations
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.unmade.err != nil && o.unmade.offset == offset:
		o.unmade.attempts, o.unmade.err = o.unmade.attempts+1, err
	case o.unmade.err == nil || o.unmade.offset > offset || o.unmade.offset < position:
		o.unmade = unmadeRecord{offset, 1, err}
	}
}

// Report returns the claim's state. It asks no broker.
func (c *Claim) Report() steer.Partition {
	state := c.FlowState()
	p := steer.Partition{
		Topic: c.Topic(), Partition: c.Partition(), InFlight: c.InFlight(), Fault: describe(c.Err()),
		PausedByOperator: state.Order, PausedByProgram: state.Pauses.Program, PausedByHandler: state.Pauses.Handler,
		RateLimit: state.Limits.Rate, InFlightLimit: state.Limits.InFlight,
	}
	if state.Pauses.Breaker {
		p.Breaker = steer.BreakerOpen
	} else if state.HasBreaker {
		p.Breaker = steer.BreakerClosed
	}

	offset, age := c.Oldest()
	attempts, err := c.failuresOf(offset)
	o := &c.observations
	o.mu.Lock()
	if err == nil && o.unmade.err != nil && o.unmade.offset == offset {
		attempts, err = o.unmade.attempts, o.unmade.err
	}
	acked, since := c.acked.Load(), time.Since(o.sampledAt)
	if since >= shortestSample {
		o.rate, o.acked, o.sampledAt = float64(acked-o.acked)/since.Seconds(), acked, time.Now()
	}
	p.Rate = math.Round(o.rate*10) / 10
	o.mu.Unlock()

	if age > 0 {
		p.Oldest = &steer.Oldest{Offset: offset, Millis: age.Milliseconds(), Attempts: attempts, Error: describe(err)}
	}
	return p
}

// failuresOf returns how many attempts the live record at offset has spent in this claim, and its last error if that is known.
func (c *Claim) failuresOf(offset int64) (attempts int, err error) {
	g := &c.subscription.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, h := range c.entrance.histories {
		if key.entry == "" && key.place.Offset == offset {
			attempts, _ = g.flow.Attempts(h)
			err = h.Err
		}
	}
	return attempts, err
}

// describe survives a handler's error that panics, as a nil pointer of an error type does.
func describe(err error) string {
	if err == nil {
		return ""
	}
	return text.Cut(fmt.Sprint(err), reportedError)
}

// Reports returns the state of each of the subscription's claims.
func (s *Subscription) Reports() (reports []steer.Partition) {
	for _, c := range s.claims.List() {
		reports = append(reports, c.Report())
	}
	return reports
}
