package deliver

import (
	"sync"
	"time"

	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// returnGrace is how long an expired claim waits for handlers that heed their contexts.
	returnGrace = 100 * time.Millisecond
	// exitRest is the pause after a handler has ended the goroutine that ran its model.
	exitRest = 100 * time.Millisecond
)

// Callers runs the model of a subscription that has a Config.Handler. The model's goroutines are then in the handler, which
// may ignore its context. Callers lets such a claim end all the same. The zero value is ready for use.
type Callers struct {
	// AnyOrder lets a partition's new claim begin while handlers of the last one still run. Otherwise it waits for them.
	AnyOrder bool

	running sync.WaitGroup
	mu      sync.Mutex
	latest  map[offsets.TopicPartition]calling
}

// calling is a partition's latest claim, while its handlers run.
type calling struct {
	claim *Claim
	done  chan struct{} // is closed when they have returned
}

// Run passes the claim to the model's handle. It returns when that has returned, or soon after the claim has expired.
// AwaitEarlier must have returned true.
func (s *Callers) Run(c *Claim, handle func(*Claim)) {
	partition := offsets.TopicPartition{Topic: c.Topic(), Partition: c.Partition()}
	done := make(chan struct{})
	s.mu.Lock()
	if s.latest == nil {
		s.latest = map[offsets.TopicPartition]calling{}
	}
	s.latest[partition] = calling{c, done}
	s.mu.Unlock()

	s.running.Add(1)
	go s.keepRunning(c, handle, func() {
		defer s.running.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.latest[partition].done == done {
			delete(s.latest, partition)
		}
		close(done)
	})

	select {
	case <-done:
		return
	case <-c.Expired():
	}
	if retry.Sleep(returnGrace, done) {
		c.Logger().Info("A handler goes on though its context is cancelled; it keeps its place in flight until it returns", nil)
		c.AwaitCallbacks()
	}
}

// AwaitEarlier waits for the handlers of the partition's last claim, unless AnyOrder is set, or the
// only one that runs has a record which an operator has since passed over. It returns false if c drains first.
func (s *Callers) AwaitEarlier(c *Claim) bool {
	s.mu.Lock()
	earlier, running := s.latest[offsets.TopicPartition{Topic: c.Topic(), Partition: c.Partition()}]
	s.mu.Unlock()
	if !running || s.AnyOrder {
		return true
	}
	for {
		var lookAgain <-chan time.Time
		if c.subscription.config.Steered {
			if offset, alone := earlier.claim.onlyRunning(); alone && c.PassedSince(earlier.claim.Claim, offset) {
				return true
			}
			lookAgain = time.After(skipPoll)
		}
		select {
		case <-earlier.done:
			return true
		case <-c.Draining():
			return false
		case <-lookAgain:
		}
	}
}

// keepRunning calls handle, and then finish. If a handler ends the goroutine, as t.FailNow does, handle begins again in another.
func (s *Callers) keepRunning(c *Claim, handle func(*Claim), finish func()) {
	returned := false
	defer func() {
		if returned {
			finish()
			return
		}
		retry.Sleep(exitRest, c.Draining())
		go s.keepRunning(c, handle, finish)
	}()
	handle(c)
	returned = true
}

// Wait returns when no handler runs. Every Run must have returned.
func (s *Callers) Wait() { s.running.Wait() }
