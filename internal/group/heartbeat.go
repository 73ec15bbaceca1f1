package group

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/lease"
	"github.com/millrace/millrace/internal/retry"
)

// silenceReminder is how often a coordinator that stays out of reach is logged.
const silenceReminder = 30 * time.Second

// heartbeats keeps a member in its group, renews its lease, and hears of rebalances.
// It has a client of its own, so that no other request holds up a heartbeat.
type heartbeats struct {
	member      *member
	coordinator *conn.Coordinator
	reconnect   func()
	period      time.Duration
	due         chan struct{} // is signalled when a generation begins
	stopped     chan struct{} // is closed when run has returned

	// The rest is guarded by the Roster's mutex.
	heardAt   time.Time // is when the last request that the coordinator answered was sent, and zero before the first generation
	notBefore time.Time // is the earliest heartbeat that may begin the lease
	failure   error     // is that of the latest heartbeat
}

func newHeartbeats(m *member, reconnect func()) (*heartbeats, error) {
	config, length := *m.roster.config.Sarama, m.lease.Length()

	// Within one lease there is time to give up on a connection, and to try another.
	for _, timeout := range []*time.Duration{&config.Net.DialTimeout, &config.Net.ReadTimeout, &config.Net.WriteTimeout} {
		*timeout = min(*timeout, length/2)
	}
	config.Metadata.Retry.Max, config.Metadata.RefreshFrequency = 0, 0
	client, err := conn.New(m.roster.config.Brokers, &config)
	if err != nil {
		return nil, err
	}
	return &heartbeats{
		member: m, coordinator: conn.NewCoordinator(client, m.roster.config.Group), reconnect: reconnect,
		period: min(config.Consumer.Group.Heartbeat.Interval, length/3), due: make(chan struct{}, 1), stopped: make(chan struct{}),
	}, nil
}

// begin has a heartbeat sent at once for a new generation. It needs the Roster's mutex.
func (h *heartbeats) begin(notBefore time.Time) {
	h.heardAt, h.notBefore = time.Now(), notBefore
	retry.Signal(h.due)
}

// release ends a heartbeat that is under way, and frees the client. The Roster's stop has ended.
func (h *heartbeats) release() {
	h.coordinator.Client.Sever()
	<-h.stopped
	h.member.lease.End(errAssignmentGivenUp)
	h.coordinator.Client.Release()
}

// err returns why the member cannot be sure of its place in the group, or nil. It needs the Roster's mutex.
func (h *heartbeats) err() error {
	if length := h.member.lease.Length(); !h.heardAt.IsZero() && time.Since(h.heardAt) > length {
		return errors.Join(fmt.Errorf("the coordinator has not answered for %v", length), h.failure)
	}
	if err := h.member.lease.Err(); !errors.Is(err, errAssignmentGivenUp) {
		return err
	}
	return nil
}

// run sends heartbeats from the first generation on, until the Roster leaves.
func (h *heartbeats) run() {
	defer close(h.stopped)
	var (
		r        = h.member.roster
		next     <-chan time.Time
		timedOut bool // This says that a heartbeat has, since the last answer.
		reminder = rate.Sometimes{Interval: silenceReminder}
	)
	for backoff := retry.NewBackoff(0, min(h.period, time.Second)); ; {
		select {
		case <-next:
		case <-h.due:
			h.coordinator.Client.Seed(r.control.Addresses())
		case <-r.stop.Done():
			return
		}
		sent := time.Now()
		silence, pause, err := h.beat(sent)
		lapsed := silence > h.member.lease.Length()
		if err != nil {
			if lapsed && r.stop.Err() == nil {
				reminder.Do(func() {
					r.config.Logger.Error("Cannot reach the group's coordinator, so nothing is delivered; will try again", err, nil)
				})
			}
			timedOut, next = timedOut || errors.Is(err, os.ErrDeadlineExceeded), time.After(backoff.Next())
			continue
		}
		if timedOut && lapsed {
			h.reconnect()
		}
		backoff.Reset()
		timedOut, next = false, time.After(pause-time.Since(sent))
	}
}

// beat sends one heartbeat, and acts on its answer. It returns how long the coordinator had not been heard, and when the next is due.
//
// Between two generations a heartbeat names no member, and only shows that the coordinator answers.
func (h *heartbeats) beat(sent time.Time) (silence, pause time.Duration, err error) {
	m, r := h.member, h.member.roster
	r.mu.Lock()
	who, asked := m.identity, m.identity
	switch {
	case who.MemberID == "":
		asked = conn.Outsider
	case m.ahead != 0: // The member keeps its partitions while a slow leader assigns, so its lease must last.
		asked.Generation = m.ahead
	}
	r.mu.Unlock()

	answer, err := h.send(asked)

	r.mu.Lock()
	defer r.mu.Unlock()
	silence, pause, h.failure = time.Since(h.heardAt), h.period, err
	if err != nil {
		return silence, pause, err
	}
	if sent.After(h.heardAt) {
		h.heardAt = sent
	}
	rebalancing := answer == sarama.ErrRebalanceInProgress
	switch {
	case who.MemberID == "" || who != m.identity:
	case r.stop.Err() != nil: // The member's own LeaveGroup may have overtaken the heartbeat.
	case answer != sarama.ErrNoError && !rebalancing:
		m.checkOut(who, answer)
	case sent.Before(h.notBefore):
		pause = min(pause, h.notBefore.Sub(sent))
	default:
		h.renew(lease.Heartbeat{Sent: sent, Member: who.MemberID, Generation: asked.Generation, Rebalancing: rebalancing, Ahead: asked != who})
	}
	if rebalancing && who == m.identity && !m.joining && !m.rebalancing {
		m.rebalancing = true
		r.dealAgain()
	}
	return silence, pause, nil
}

// send returns the coordinator's answer about the member, or an error if no coordinator has given one.
func (h *heartbeats) send(who conn.Identity) (answer sarama.KError, err error) {
	request := &sarama.HeartbeatRequest{GroupId: h.coordinator.Group, MemberId: who.MemberID, GenerationId: who.Generation}
	if id := h.coordinator.InstanceID(who); id != nil {
		request.Version, request.GroupInstanceId = 3, id
	}
	err = h.coordinator.Request(func(broker *sarama.Broker) error {
		response, err := broker.Heartbeat(request)
		if err != nil {
			return err
		}
		answer = response.Err
		if conn.Rebalancing(answer) || conn.Expelled(answer) {
			return nil
		}
		return conn.Refusal(answer)
	})
	return answer, err
}

// renew extends the lease. If that begins a term, it has the term's lapse logged.
func (h *heartbeats) renew(beat lease.Heartbeat) {
	term := h.member.lease.Renew(beat)
	if term == nil {
		return
	}
	context.AfterFunc(term.Context(), func() {
		if cause := context.Cause(term.Context()); errors.Is(cause, lease.ErrExpired) {
			h.logLoss(cause)
		}
	})
}

func (h *heartbeats) logLoss(cause error) {
	r := h.member.roster
	r.mu.Lock()
	failure := h.failure
	r.mu.Unlock()
	r.config.Logger.Error("This member is no longer in the group, or cannot tell; messages in flight are cancelled, and it will join again",
		errors.Join(cause, failure), nil)
}
