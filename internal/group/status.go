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
func (rd *Reader) Err() error {
	r := rd.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.member != nil {
		if err := r.member.err(); err != nil {
			return err
		}
	}
	if !rd.begun {
		return errNotAssigned
	}

	var faults []error
	for _, topic := range rd.topics {
		if err := r.directory.topics[topic].Err; err != nil {
			faults = append(faults, fmt.Errorf("cannot consume topic %q, on %w", topic, conn.NameBrokers(r.config.Brokers, err)))
		}
	}
	if len(faults) == 0 && len(rd.topics) == 0 && r.directory.failure != nil {
		return conn.NameBrokers(r.config.Brokers, r.directory.failure)
	}
	return errors.Join(faults...)
}

// Started returns nil once the subscription has served all the partitions of its first assignment, and otherwise what it waits for.
func (rd *Reader) Started() error {
	r := rd.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if rd.started {
		return nil
	}
	return rd.noteStart()
}

// noteStart sets started if the Reader serves all that it is due, and otherwise says what it waits for.
func (rd *Reader) noteStart() error {
	for _, topic := range rd.topics {
		if !rd.assigned(topic) {
			return errNotAssigned
		}
	}
	if unclaimed := rd.unclaimed(); len(unclaimed) > 0 || !rd.begun {
		return fmt.Errorf("partitions %v are not claimed yet", unclaimed)
	}
	rd.started = true
	return nil
}

// Settled reports whether the subscription knows which partitions of a topic it is due, and serves them all.
func (rd *Reader) Settled(topic string) bool {
	r := rd.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, partition := range rd.unclaimed() {
		if partition.Topic == topic {
			return false
		}
	}
	return rd.assigned(topic)
}

// assigned reports whether due holds all that the Reader gets of a topic in the present generation.
func (rd *Reader) assigned(topic string) bool {
	r := rd.roster
	if r.undealt || r.directory.partitions(topic) == 0 {
		return false
	}
	return r.member == nil || r.member.assignment != nil && r.member.joined[topic] > 0
}

func (rd *Reader) unclaimed() (partitions []offsets.TopicPartition) {
	for _, partition := range rd.due {
		if grant := rd.grants[partition]; grant == nil || !grant.serving || grant.revoked.Err() != nil || grant.Lapsed() {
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
