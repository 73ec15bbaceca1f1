package group

import (
	"context"
	"errors"
	"slices"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/offsets"
)

var errSharedTopic = errors.New("a consumer group delivers each message to only one of its subscriptions")

// keepDealing deals after every change, until the Roster leaves. Changes that come together share one deal.
func (r *Roster) keepDealing() {
	reported := map[string]bool{} // This holds the topics that are known to be shared.
	for {
		select {
		case <-r.dealDue:
		case <-r.stop.Done():
			return
		}
		r.mu.Lock()
		shared := r.deal()
		r.undealt = false
		for _, sub := range r.subscriptions {
			if !sub.started {
				_ = sub.noteStart() // Started tells what it waits for.
			}
		}
		matches := r.newMatches()
		close(r.changed)
		r.changed = make(chan struct{})
		r.mu.Unlock()

		for _, fields := range matches {
			r.config.Logger.Info("The pattern matches these topics", fields)
		}
		for topic := range shared {
			if !reported[topic] {
				r.config.Logger.Error("Several subscriptions of this Subscriber read the topic in one group, so each gets only a part of its messages; "+
					"give each handler that needs them all a Subscriber with a ConsumerGroup of its own", errSharedTopic, watermill.LogFields{"topic": topic})
			}
		}
		reported = shared
	}
}

// newMatches returns the log fields of each pattern whose topics have changed. They show a pattern that matches too much, or nothing.
func (r *Roster) newMatches() (matches []watermill.LogFields) {
	for _, sub := range r.subscriptions {
		if pattern := sub.Selection.Pattern; pattern != nil && (sub.logged == nil || !slices.Equal(sub.logged, sub.topics)) {
			sub.logged = append([]string{}, sub.topics...)
			matches = append(matches, watermill.LogFields{"pattern": pattern.String(), "count": len(sub.topics), "topics": sub.logged})
		}
	}
	return matches
}

// deal works out which partitions each Subscription is due, revokes its other Grants, and starts the Grants that can start.
// It returns the topics whose partitions are split among several Subscriptions.
func (r *Roster) deal() (shared map[string]bool) {
	subscriptionsOf := map[string][]*Subscription{}
	for _, sub := range r.subscriptions {
		sub.due = sub.due[:0]
		for _, topic := range sub.topics {
			if sub.live() {
				subscriptionsOf[topic] = append(subscriptionsOf[topic], sub)
			}
		}
	}
	shared = map[string]bool{}
	for topic, subscriptions := range subscriptionsOf {
		if r.member == nil {
			r.dealToEach(topic, subscriptions)
			continue
		}
		r.dealAmong(topic, subscriptions)
		if len(subscriptions) > 1 {
			shared[topic] = true
		}
	}

	for _, sub := range r.subscriptions {
		slices.SortFunc(sub.due, offsets.TopicPartition.Compare)
		for partition, grant := range sub.grants {
			if _, due := slices.BinarySearchFunc(sub.due, partition, offsets.TopicPartition.Compare); !due {
				grant.revoke()
			}
		}
		for _, partition := range sub.due {
			// A partition's next Grant starts only when its last one has ended, and so has committed.
			if sub.grants[partition] == nil && r.owners[partition] == nil {
				r.grant(sub, partition)
			}
		}
	}
	return shared
}

// dealToEach gives every partition of a topic to each of its subscriptions, as there is no group.
//
// A Subscription keeps the partitions that it has, also while the brokers do not list them. Only its Grants know how far it has read.
func (r *Roster) dealToEach(topic string, subscriptions []*Subscription) {
	for _, sub := range subscriptions {
		partition := offsets.TopicPartition{Topic: topic}
		for partition.Partition < r.directory.partitions(topic) || sub.grants[partition] != nil {
			sub.due = append(sub.due, partition)
			partition.Partition++
		}
	}
}

// dealAmong splits the member's partitions of a topic evenly among its subscriptions. A partition stays where it is if it can.
func (r *Roster) dealAmong(topic string, subscriptions []*Subscription) {
	var partitions, free []offsets.TopicPartition
	for _, number := range r.member.assignment[topic] {
		if number < r.directory.partitions(topic) { // The topic may be gone, or recreated with fewer.
			partitions = append(partitions, offsets.TopicPartition{Topic: topic, Partition: number})
		}
	}

	// Each subscription is due the least, and as many as are spare may have one more.
	least, spare, counts := len(partitions)/len(subscriptions), len(partitions)%len(subscriptions), make([]int, len(subscriptions))
	give := func(i int, partition offsets.TopicPartition) bool {
		if counts[i] > least || counts[i] == least && spare == 0 {
			return false
		}
		if counts[i] == least {
			spare--
		}
		counts[i]++
		subscriptions[i].due = append(subscriptions[i].due, partition)
		return true
	}
	for _, partition := range partitions {
		owner, i := r.owners[partition], -1
		if owner != nil && owner.revoked.Err() == nil {
			i = slices.Index(subscriptions, owner.subscription)
		}
		if i < 0 || !give(i, partition) {
			free = append(free, partition)
		}
	}
	for _, partition := range free {
		give(slices.Index(counts, slices.Min(counts)), partition)
	}
}

// grant starts a Grant, and forgets it when its subscription has served it.
func (r *Roster) grant(sub *Subscription, partition offsets.TopicPartition) {
	grant := NewGrant(context.Background(), partition)
	grant.subscription, sub.grants[partition] = sub, grant
	if r.member != nil {
		grant.lease, r.owners[partition] = r.member.lease, grant
	}
	sub.serving.Go(func() {
		unwatch := context.AfterFunc(sub.Stop, grant.revoke)
		sub.Serve(grant)
		unwatch()
		grant.lose()

		r.mu.Lock()
		defer r.mu.Unlock()
		delete(sub.grants, partition)
		delete(r.owners, partition)
		r.dealAgain()
	})
}
