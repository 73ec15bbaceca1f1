package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/lease"
	"github.com/millrace/millrace/internal/retry"
)

// silenceReminder is how often a coordinator that stays out of reach is logged.
const silenceReminder = 30 * time.Second

// heartbeats keeps a member's lease.
//
// sarama sends heartbeats too, but tells of none that is answered, sends none during a cooperative join, and
// waits minutes for a silent coordinator. These have a client of their own, so that no other request holds them up.
type heartbeats struct {
	source      *Source
	client      *conn.Client
	coordinator *coordinator
	lease       *lease.Lease
	period      time.Duration
	joined      chan struct{} // signalled when a session begins

	// run's own.
	generation int32    // of the last heartbeat that was accepted
	seeds      []string // that the client was last given

	mu      sync.Mutex
	brokers []string                    // the addresses that the member knew when its latest session began
	session sarama.ConsumerGroupSession // nil between two
	heardAt time.Time                   // when the last request that the coordinator answered was sent; zero before the first session
	failure error                       // of the latest request since
}

func newHeartbeats(s *Source) (*heartbeats, error) {
	config := *s.config.Sarama
	group := config.Consumer.Group
	h := &heartbeats{source: s, lease: lease.New(group.Session.Timeout, group.Rebalance.Timeout), joined: make(chan struct{}, 1)}

	// Within one lease there is time to give up on a connection, and to try another.
	h.period = min(group.Heartbeat.Interval, h.lease.Length()/3)
	for _, timeout := range []*time.Duration{&config.Net.DialTimeout, &config.Net.ReadTimeout, &config.Net.WriteTimeout} {
		*timeout = min(*timeout, h.lease.Length()/2)
	}
	config.Metadata.Retry.Max, config.Metadata.RefreshFrequency = 0, 0

	var err error
	if h.client, err = conn.New(s.config.Brokers, &config); err != nil {
		return nil, err
	}
	h.coordinator = &coordinator{client: h.client, group: s.config.Group}
	return h, nil
}

// begin must be followed by end, once the session's claims are released.
func (h *heartbeats) begin(session sarama.ConsumerGroupSession, known []*sarama.Broker) {
	brokers := slices.Clone(h.source.config.Brokers)
	for _, broker := range known {
		brokers = append(brokers, broker.Addr())
	}
	slices.Sort(brokers)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.session, h.heardAt, h.brokers = session, time.Now(), slices.Compact(brokers)
	retry.Signal(h.joined)
}

func (h *heartbeats) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.session = nil
	h.lease.End(errSessionEnded)
}

// err returns why the member cannot be sure of its place in the group, or nil.
func (h *heartbeats) err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if length := h.lease.Length(); !h.heardAt.IsZero() && time.Since(h.heardAt) > length {
		return errors.Join(fmt.Errorf("the coordinator has not answered for %v", length), h.failure)
	}
	if err := h.lease.Err(); !errors.Is(err, errSessionEnded) {
		return err
	}
	return nil
}

// run sends heartbeats from the first session on, until stop is closed.
func (h *heartbeats) run(stop <-chan struct{}) {
	var (
		next     <-chan time.Time
		timedOut bool // since the last answer
		loggedAt time.Time
		refusals int // in a row
	)
	for backoff := retry.NewBackoff(0, min(h.period, time.Second)); ; {
		select {
		case <-next:
		case <-h.joined:
		case <-stop:
			return
		}
		h.mu.Lock()
		session, heardAt, brokers := h.session, h.heardAt, h.brokers
		h.mu.Unlock()
		// The client reads no metadata, so it would know only the configured brokers, which may be gone.
		if !slices.Equal(brokers, h.seeds) {
			h.seeds = brokers
			_ = h.client.RefreshBrokers(brokers) // fails only once it is closed
		}

		sent := time.Now()
		out, err := h.beat(session, sent)
		if err != nil {
			if time.Since(heardAt) > h.lease.Length() && time.Since(loggedAt) > silenceReminder && !retry.Stopped(stop) {
				loggedAt = time.Now()
				h.source.config.Logger.Error("Cannot reach the group's coordinator, so nothing is delivered; will try again", err, nil)
			}
			timedOut, next = timedOut || errors.Is(err, os.ErrDeadlineExceeded), time.After(backoff.Next())
			continue
		}
		if refusals++; !out {
			refusals = 0
		}
		// By the third refusal sarama should have had one too, unless its connection is silent.
		if refusals == 3 || timedOut && time.Since(heardAt) > h.lease.Length() {
			h.source.reconnect()
		}
		backoff.Reset()
		timedOut, next = false, time.After(h.period-time.Since(sent))
	}
}

// beat sends one heartbeat, and acts on its answer. It reports whether that says the member is out, though sarama has not heard so.
//
// Between sessions it names no member, and only shows that the coordinator answers: a member that cannot join must not be kept alive.
func (h *heartbeats) beat(session sarama.ConsumerGroupSession, sent time.Time) (out bool, err error) {
	who := outsider
	if session != nil {
		who = identityIn(session)
	}
	answer, err := h.coordinator.heartbeat(who)
	// A cooperative member keeps its claims through a join, but sarama tells the new generation only when
	// the leader has assigned. So it is guessed meanwhile, or a slow leader would end every member's lease.
	asked := who
	for _, next := range []int32{h.generation, max(h.generation, who.generation) + 1} {
		if err == nil && answer == sarama.ErrIllegalGeneration && session != nil && session.Context().Err() == nil && next > who.generation {
			asked.generation = next
			answer, err = h.coordinator.heartbeat(asked)
		}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure = err; err != nil {
		return false, err
	}
	if sent.After(h.heardAt) {
		h.heardAt = sent
	}
	switch {
	case session == nil || session != h.session:
	case answer == sarama.ErrNoError || answer == sarama.ErrRebalanceInProgress:
		h.generation = asked.generation
		h.renew(lease.Heartbeat{Sent: sent, Member: who.memberID, Generation: asked.generation, Rebalancing: answer != sarama.ErrNoError, Ahead: asked != who})
	case who == identityIn(session) && isOut(session, answer):
		h.lease.End(answer)
		out = session.Context().Err() == nil
	}
	return out, nil
}

func (h *heartbeats) renew(beat lease.Heartbeat) {
	term := h.lease.Renew(beat)
	if term == nil {
		return
	}
	context.AfterFunc(term.Context(), func() {
		cause := context.Cause(term.Context())
		if errors.Is(cause, errSessionEnded) {
			return
		}
		h.mu.Lock()
		failure := h.failure
		h.mu.Unlock()
		h.source.config.Logger.Error("This member is no longer in the group, or cannot tell; messages in flight are cancelled, and it will join again",
			errors.Join(cause, failure), nil)
	})
}
