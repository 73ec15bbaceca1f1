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
		for _, rd := range r.readers {
			if !rd.started {
				_ = rd.noteStart() // Started tells what it waits for.
			}
		}
		close(r.changed)
		r.changed = make(chan struct{})
		r.mu.Unlock()

		for topic := range shared {
			if !reported[topic] {
				r.config.Logger.Error("Several subscriptions of this Subscriber read the topic in one group, so each gets only a part of its messages; "+
					"give each handler that needs them all a Subscriber with a ConsumerGroup of its own", errSharedTopic, watermill.LogFields{"topic": topic})
			}
		}
		reported = shared
	}
}

// deal works out which partitions each Reader is due, revokes its other Grants, and starts the Grants that can start.
// It returns the topics whose partitions are split among several Readers.
func (r *Roster) deal() (shared map[string]bool) {
	readersOf := map[string][]*Reader{}
	for _, rd := range r.readers {
		rd.due = rd.due[:0]
		for _, topic := range rd.topics {
			if rd.live() {
				readersOf[topic] = append(readersOf[topic], rd)
			}
		}
	}
	shared = map[string]bool{}
	for topic, readers := range readersOf {
		if r.member == nil {
			r.dealToEach(topic, readers)
			continue
		}
		r.dealAmong(topic, readers)
		if len(readers) > 1 {
			shared[topic] = true
		}
	}

	for _, rd := range r.readers {
		slices.SortFunc(rd.due, offsets.TopicPartition.Compare)
		for partition, grant := range rd.grants {
			if _, due := slices.BinarySearchFunc(rd.due, partition, offsets.TopicPartition.Compare); !due {
				grant.revoke()
			}
		}
		for _, partition := range rd.due {
			// A partition's next Grant starts only when its last one has ended, and so has committed.
			if rd.grants[partition] == nil && r.owners[partition] == nil {
				r.grant(rd, partition)
			}
		}
	}
	return shared
}

// dealToEach gives every partition of a topic to each of its readers, as there is no group.
//
// A Reader keeps the partitions that it has, also while the brokers do not list them. Only its Grants know how far it has read.
func (r *Roster) dealToEach(topic string, readers []*Reader) {
	for _, rd := range readers {
		partition := offsets.TopicPartition{Topic: topic}
		for partition.Partition < r.directory.partitions(topic) || rd.grants[partition] != nil {
			rd.due = append(rd.due, partition)
			partition.Partition++
		}
	}
}

// dealAmong splits the member's partitions of a topic evenly among its readers. A partition stays where it is if it can.
func (r *Roster) dealAmong(topic string, readers []*Reader) {
	var partitions, free []offsets.TopicPartition
	for _, number := range r.member.assignment[topic] {
		if number < r.directory.partitions(topic) { // The topic may be gone, or recreated with fewer.
			partitions = append(partitions, offsets.TopicPartition{Topic: topic, Partition: number})
		}
	}

	// Each reader is due the least, and as many as are spare may have one more.
	least, spare, counts := len(partitions)/len(readers), len(partitions)%len(readers), make([]int, len(readers))
	give := func(i int, partition offsets.TopicPartition) bool {
		if counts[i] > least || counts[i] == least && spare == 0 {
			return false
		}
		if counts[i] == least {
			spare--
		}
		counts[i]++
		readers[i].due = append(readers[i].due, partition)
		return true
	}
	for _, partition := range partitions {
		owner, i := r.owners[partition], -1
		if owner != nil && owner.revoked.Err() == nil {
			i = slices.Index(readers, owner.reader)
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
func (r *Roster) grant(rd *Reader, partition offsets.TopicPartition) {
	grant := NewGrant(context.Background(), partition)
	grant.reader, rd.grants[partition] = rd, grant
	if r.member != nil {
		grant.lease, r.owners[partition] = r.member.lease, grant
	}
	rd.serving.Go(func() {
		unwatch := context.AfterFunc(rd.Stop, grant.revoke)
		rd.Serve(grant)
		unwatch()
		grant.lose()

		r.mu.Lock()
		defer r.mu.Unlock()
		delete(rd.grants, partition)
		delete(r.owners, partition)
		r.dealAgain()
	})
}
