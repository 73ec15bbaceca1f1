package group

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
)

var errNotAssigned = errors.New("no partitions are assigned yet")

// Err returns what keeps the subscription from being granted its partitions, or nil.
// A subscription that is due no partition has no fault, and nor has one in an ordinary rebalance.
func (sub *Subscription) Err() error {
	r := sub.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.member != nil {
		if err := r.member.err(); err != nil {
			return err
		}
	}
	if !sub.begun {
		return errNotAssigned
	}

	var faults []error
	for _, topic := range sub.topics {
		if err := r.directory.topics[topic].Err; err != nil {
			faults = append(faults, fmt.Errorf("cannot consume topic %q, on %w", topic, conn.NameBrokers(r.config.Brokers, err)))
		}
	}
	if len(faults) == 0 && len(sub.topics) == 0 && r.directory.failure != nil {
		return conn.NameBrokers(r.config.Brokers, r.directory.failure)
	}
	return errors.Join(faults...)
}

// Started returns nil once the subscription has served all the partitions of its first assignment, and otherwise what it waits for.
func (sub *Subscription) Started() error {
	r := sub.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if sub.started {
		return nil
	}
	return sub.noteStart()
}

// noteStart sets started if the Subscription serves all that it is due, and otherwise says what it waits for.
func (sub *Subscription) noteStart() error {
	for _, topic := range sub.topics {
		if !sub.assigned(topic) {
			return errNotAssigned
		}
	}
	if unclaimed := sub.unclaimed(); len(unclaimed) > 0 || !sub.begun {
		return fmt.Errorf("partitions %v are not claimed yet", unclaimed)
	}
	sub.started = true
	return nil
}

// Settled reports whether the subscription knows which partitions of a topic it is due, and serves them all.
func (sub *Subscription) Settled(topic string) bool {
	r := sub.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, partition := range sub.unclaimed() {
		if partition.Topic == topic {
			return false
		}
	}
	return sub.assigned(topic)
}

// assigned reports whether due holds all that the Subscription gets of a topic in the present generation.
func (sub *Subscription) assigned(topic string) bool {
	r := sub.roster
	if r.undealt || r.directory.partitions(topic) == 0 {
		return false
	}
	return r.member == nil || r.member.assignment != nil && r.member.joined[topic] > 0
}

func (sub *Subscription) unclaimed() (partitions []offsets.TopicPartition) {
	for _, partition := range sub.due {
		if grant := sub.grants[partition]; grant == nil || !grant.serving || grant.revoked.Err() != nil || grant.Lapsed() {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}

// Identity returns who the member commits as. It has no MemberID while the member is in no generation.
// A Grant that is not lost after Identity has returned is the member's in that generation.
func (r *Roster) Identity() conn.Identity {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.member.identity
}

// Expelled tells the member that the coordinator has refused a commit of who, because the group has gone on without it.
func (r *Roster) Expelled(who conn.Identity, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.member.checkOut(who, err)
}
