package group

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/lease"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// quickRejoins is how many joins in a row are made again at once when the group has moved on during them.
	quickRejoins = 3
	// longestFencedPause caps the back-off of a static member that another process keeps fencing.
	longestFencedPause = 15 * time.Second
)

var errAssignmentGivenUp = errors.New("the member has given up its assignment")

// counts holds a number of partitions for each of some topics. Zero means that the number is not known.
type counts map[string]int32

// member is a Roster's membership of its group.
type member struct {
	roster      *Roster
	static      bool
	cooperative bool // says that the member may keep its partitions through any rebalance
	lease       *lease.Lease
	joiner      *joiner
	heartbeats  *heartbeats
	stopped     chan struct{} // is closed when keepJoining has returned

	// The rest is guarded by the Roster's mutex.
	identity   conn.Identity      // is that of the last generation, and is zero once its assignment is given up
	assignment map[string][]int32 // is nil while the member has none
	joined     counts             // holds the topics that the member has told the group of
	acceptedAt time.Time          // is when the assignment came
	leads      bool
	planned    map[string]plannedTopic // holds what a leader has assigned, for all the members' topics
	withheld   bool                    // says that another member may be waiting for a partition that this one still drains

	rebalancing bool  // says that the coordinator has asked for a join
	joining     bool  // is set from the first try of a join until one succeeds
	ahead       int32 // is the generation that the member has joined and has no assignment for yet, or zero
	heldBack    bool  // says that the join has waited for a predecessor to stop, as the partitions have
	fenced      bool  // says that another process has taken the static member's place since the last join
	failure     error // is why the last join has failed, or the member was fenced
}

func newMember(r *Roster, reconnect func()) (*member, error) {
	settings := r.config.Sarama.Consumer.Group
	m := &member{
		roster: r, static: settings.InstanceId != "", stopped: make(chan struct{}),
		lease: lease.New(settings.Session.Timeout, settings.Rebalance.Timeout),
	}
	var err error
	m.joiner, err = newJoiner(r.config, r.control)
	if err != nil {
		return nil, err
	}
	m.cooperative = !slices.ContainsFunc(m.joiner.assignors, isEagerOnly)
	m.heartbeats, err = newHeartbeats(m, func() {
		m.joiner.coordinator.Client.Interrupt()
		reconnect()
	})
	if err != nil {
		m.joiner.coordinator.Client.Release()
		return nil, err
	}
	return m, nil
}

func (m *member) start() {
	m.roster.running.Go(m.keepJoining)
	m.roster.running.Go(m.heartbeats.run)
}

// keepJoining is the life of the membership. It joins whenever that is due, until the Roster leaves.
func (m *member) keepJoining() {
	defer close(m.stopped)
	r, config := m.roster, m.roster.config
	backoff, fencedBackoff := retry.NewBackoff(config.RetrySleep, LongestPause), retry.NewBackoff(config.RetrySleep, longestFencedPause)
	for joinedAt, setbacks := time.Now(), 0; m.awaitJoinDue(); {
		if m.wasFenced() {
			if time.Since(joinedAt) > 2*longestFencedPause {
				fencedBackoff.Reset()
			}
			m.joiner.memberID = ""
			fencedBackoff.Wait(r.stop.Done()) // The next join fences the other process in turn, if that still runs.
		}
		request, ok := m.prepareJoin()
		if !ok {
			continue
		}
		result, err := m.joiner.join(r.stop, request)
		switch {
		case err == nil:
			backoff.Reset()
			joinedAt, setbacks = time.Now(), 0
			m.accept(result)
		case m.joinFailed(err):
			config.Logger.Error("Cannot consume as a member of the group; will try again", err, nil)
			backoff.Wait(r.stop.Done())
		case setbacks >= quickRejoins:
			retry.Sleep(config.Sarama.Consumer.Group.Rebalance.Retry.Backoff, r.stop.Done())
		default:
			setbacks++
		}
	}
}

func (m *member) wasFenced() bool {
	m.roster.mu.Lock()
	defer m.roster.mu.Unlock()
	was := m.fenced
	m.fenced = false
	return was
}

// prepareJoin gives up the partitions that the member may not keep through the join, and returns what to tell the
// group. It reports false if there is nothing to join for.
//
// A cooperative member keeps its partitions, since every leader that it can have respects that. An eager
// one keeps them only if it leads and the rebalance is its own. It then makes the plan, and gives away nothing that it holds.
// That costs a second round if a partition must move, which is not worth it for partitions that have at most just begun.
func (m *member) prepareJoin() (request joinRequest, ok bool) {
	r := m.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.rebalancing && m.assignment != nil {
		r.awaitLookup()
	}
	keeps := m.assignment != nil && (m.cooperative || m.leads && !m.rebalancing && !m.heldBack) && m.lease.Holds()
	if !keeps {
		m.assignment = nil
		r.dealAgain()
		for len(r.owners) > 0 {
			if !r.await(nil) {
				return request, false
			}
		}
		m.giveUp()
	}

	request = joinRequest{topics: m.wanted(), owned: map[string][]int32{}, generation: max(m.identity.Generation, m.ahead), onJoined: m.noteAhead}
	if m.fenced || m.stopping() {
		return request, false
	}

	// What is assigned counts as owned also if its Grant has not begun, since that may happen during the join.
	for topic, partitions := range m.assignment {
		if request.topics[topic] > 0 {
			request.owned[topic] = slices.Clone(partitions)
		} else {
			delete(m.assignment, topic)
		}
	}
	for partition := range r.owners {
		if _, found := slices.BinarySearch(m.assignment[partition.Topic], partition.Partition); !found {
			request.owned[partition.Topic] = append(request.owned[partition.Topic], partition.Partition)
		}
	}
	m.joining = true
	return request, r.stop.Err() == nil
}

// noteAhead is told of the generation that a join has entered, before the leader has assigned.
func (m *member) noteAhead(who conn.Identity, leads bool) {
	r := m.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	m.ahead, m.rebalancing = who.Generation, false
	if m.assignment != nil && (who.MemberID != m.identity.MemberID || !m.cooperative && !leads) {
		m.lose(errors.New("the group has gone on without waiting for this member's partitions"))
	}
}

// accept takes up the assignment of a new generation.
func (m *member) accept(result joinResult) {
	r := m.roster
	r.config.Logger.Info("Joined the consumer group", watermill.LogFields{
		"member_id": result.who.MemberID, "partitions": result.assignment, "cooperative_rebalance": r.config.Cooperative,
	})
	r.update(func() {
		// The group keeps a static member that misses a rebalance, but gives its partitions away. Its
		// join then claimed what others own, and the leader may have believed it.
		if m.static && len(result.owned) > 0 && !m.lease.Holds() {
			m.lose(lease.ErrExpired)
			return
		}
		m.withheld = false
		for topic, partitions := range result.owned {
			m.withheld = m.withheld || slices.ContainsFunc(partitions, func(p int32) bool { return !slices.Contains(result.assignment[topic], p) })
		}
		m.identity, m.assignment, m.joined = result.who, maps.Clone(result.assignment), result.topics
		m.leads, m.planned, m.acceptedAt = result.leads, result.planned, time.Now()
		retry.Signal(r.lookupUrgent) // The leader may have seen partitions that this member has not.
		m.joining, m.ahead, m.rebalancing, m.failure = false, 0, false, nil
		m.heartbeats.begin(result.notBefore)

		for _, sub := range r.subscriptions {
			for _, topic := range sub.topics {
				if _, joined := m.joined[topic]; joined {
					sub.OnRebalance(topic)
				}
			}
		}
	})
}

// joinFailed acts on a join's error, and reports whether that is a fault and not a mere step of the protocol.
func (m *member) joinFailed(err error) (fault bool) {
	r := m.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.stop.Err() != nil || errors.Is(err, sarama.ErrRebalanceInProgress):
		return false
	case conn.Expelled(err) || errors.Is(err, sarama.ErrIllegalGeneration):
		m.lose(err)
		return false
	}
	m.failure = fmt.Errorf("cannot consume in group %q, on %w", r.config.Group, conn.NameBrokers(r.config.Brokers, err))
	return true
}

// checkOut acts on the coordinator's answer to a request of who, if that says that the member is out.
func (m *member) checkOut(who conn.Identity, answer error) {
	outdated := errors.Is(answer, sarama.ErrIllegalGeneration) && !m.joining // During a join, the next generation may be this member's.
	if who.MemberID == "" || who != m.identity || !conn.Expelled(answer) && !outdated {
		return
	}
	if m.joining {
		m.joiner.coordinator.Client.Interrupt() // The join may have been lost on its way.
	}
	m.lose(answer)
}

// lose ends every Grant at once, because the partitions may be other members' by now.
func (m *member) lose(cause error) {
	r := m.roster
	if errors.Is(cause, sarama.ErrFencedInstancedId) {
		m.fenced = true
		m.failure = fmt.Errorf("another process has joined group %q with the Consumer.Group.InstanceId %q; give each process an id of its own: %w",
			r.config.Group, r.config.Sarama.Consumer.Group.InstanceId, cause)
		cause = m.failure
	}
	for _, grant := range r.owners {
		grant.lose()
	}
	if m.identity.MemberID != "" || m.fenced {
		r.running.Go(func() { m.heartbeats.logLoss(cause) }) // The user's logger must not run under the mutex.
	}
	m.assignment = nil
	m.giveUp()
	r.dealAgain()
}

// giveUp forgets the last generation. No heartbeat names the member until the next, so one that cannot join is not kept alive.
func (m *member) giveUp() {
	m.identity, m.ahead, m.leads, m.planned, m.withheld = conn.Identity{}, 0, false, nil, false
	m.lease.End(errAssignmentGivenUp)
}

// err returns why the member cannot consume, or nil.
func (m *member) err() error {
	config := m.roster.config
	if err := m.heartbeats.err(); err != nil {
		return fmt.Errorf("cannot be sure of its place in group %q, on %w", config.Group, conn.NameBrokers(config.Brokers, err))
	}
	return m.failure
}
