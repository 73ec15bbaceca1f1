package group

import (
	"slices"
	"time"
)

const (
	// A join waits until no subscription has come or gone for quietFor, but for no longer than gatherFor.
	quietFor, gatherFor = 20 * time.Millisecond, time.Second
	// staticGrace is how long a static member keeps a topic that no subscription reads. A Router that
	// starts or stops does so a handler at a time, and that must cause no rebalance.
	staticGrace = 3 * time.Second
)

// awaitJoinDue returns true when the member should join, and false once the Roster is leaving.
func (m *member) awaitJoinDue() bool {
	r := m.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	var neededSince time.Time
	for r.stop.Err() == nil {
		why := m.whyJoin()
		if why == noReason {
			neededSince = time.Time{}
			r.await(nil)
			continue
		}
		if neededSince.IsZero() {
			neededSince = time.Now()
		}
		at := m.joinTime(why, neededSince)
		if !at.After(time.Now()) {
			m.heldBack = neededSince.Before(m.heartbeats.notBefore)
			return true
		}
		r.await(time.After(time.Until(at)))
	}
	return false
}

// reason is why a member must join.
type reason int

const (
	noReason     reason = iota
	groupWaits          // Other members are waiting for this one.
	topicsGained        // There is a topic or a partition that the group has not assigned.
	topicsLost          // The member is assigned a topic that it does not read.
)

func (m *member) whyJoin() reason {
	r, wanted := m.roster, m.wanted()
	switch {
	case m.stopping():
		return noReason
	case m.joining || m.assignment != nil && (m.rebalancing || m.withheld && !m.holdsUnassigned()):
		return groupWaits
	case m.assignment == nil && len(wanted) > 0:
		return topicsGained
	case m.assignment == nil:
		return noReason
	}
	for topic, partitions := range wanted {
		if m.joined[topic] != partitions {
			return topicsGained
		}
	}
	// A lookup from before the plan may know less than it. One from just after it could ask a broker that lags, and the joins would have no pause.
	if r.directory.foundAt.Sub(m.acceptedAt) > doubtFor {
		for topic, plan := range m.planned {
			if plan.outdatedBy(r.directory.partitions(topic)) {
				return topicsGained
			}
		}
	}
	for topic := range m.joined {
		deleted := r.directory.missing(topic) && r.selects(topic) // No other member can be waiting for such a topic.
		if wanted[topic] == 0 && !deleted {
			return topicsLost
		}
	}
	return noReason
}

// stopping reports whether every subscription is, so that the member is about to leave and joins no more. A join
// that has begun is still finished while partitions drain, since their last commits need the new generation.
func (m *member) stopping() bool {
	r := m.roster
	return !slices.ContainsFunc(r.subscriptions, (*Subscription).live) && (!m.joining || m.assignment == nil || len(r.owners) == 0)
}

// joinTime returns when to join, so that the subscriptions which come or go together cost one rebalance.
func (m *member) joinTime(why reason, neededSince time.Time) time.Time {
	r := m.roster
	shiftedAt := r.shiftedAt
	if slices.ContainsFunc(r.subscriptions, func(sub *Subscription) bool { return !sub.begun }) {
		shiftedAt = time.Now()
	}
	switch {
	case time.Now().Before(m.heartbeats.notBefore):
		return m.heartbeats.notBefore // A rebalance would hand on partitions that a predecessor may still be working on.
	case why == groupWaits:
		return time.Time{}
	case why == topicsLost && m.static:
		return shiftedAt.Add(staticGrace)
	case time.Since(neededSince) > gatherFor:
		return time.Time{}
	}
	return shiftedAt.Add(quietFor)
}

// wanted returns the topics that the subscriptions read and that can be used, with their numbers of partitions.
func (m *member) wanted() counts {
	r, wanted := m.roster, counts{}
	for _, sub := range r.subscriptions {
		for _, topic := range sub.topics {
			if partitions := r.directory.partitions(topic); partitions > 0 {
				wanted[topic] = partitions
			}
		}
	}
	return wanted
}

// holdsUnassigned reports whether a Grant that the assignment has taken away is still draining.
func (m *member) holdsUnassigned() bool {
	for partition := range m.roster.owners {
		if _, found := slices.BinarySearch(m.assignment[partition.Topic], partition.Partition); !found {
			return true
		}
	}
	return false
}
