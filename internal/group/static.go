package group

import (
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// predecessor is the member that holds this one's InstanceId: the same program before a restart, or a duplicate.
//
// The coordinator gives a static member its predecessor's assignment with no rebalance, whatever it now subscribes to. So
// the member first joins as the predecessor was. If its topics or their partitions differ from that, it then joins
// again as any member does whose topics have changed. If they are the same, the group never notices the restart.
type predecessor struct {
	memberID string
	topics   counts                  // holds its topics, with as many partitions as the group has assigned
	planned  map[string]plannedTopic // holds the same for the topics of all members, which a leader watches
}

// findPredecessor returns nil if the group has no member with this one's InstanceId.
func (j *joiner) findPredecessor(wanted counts) (*predecessor, error) {
	group, err := j.coordinator.Describe()
	if err != nil {
		return nil, err
	}
	id := j.config.Sarama.Consumer.Group.InstanceId
	var before *sarama.GroupMemberDescription
	p := &predecessor{topics: counts{}, planned: map[string]plannedTopic{}}
	for memberID, m := range group.Members {
		// Kafka 2.3 does not tell the id, so there any member may be the one.
		if m.GroupInstanceId != nil && *m.GroupInstanceId == id || group.Version < 4 {
			before, p.memberID = m, memberID
		}
	}
	if before == nil {
		return nil, nil
	}

	if subscription, err := before.GetMemberMetadata(); group.State == "Stable" && group.Version >= 4 && err == nil && subscription != nil {
		p.planned = assignedIn(group)
		for _, topic := range subscription.Topics {
			p.topics[topic] = p.planned[topic].assigned
		}
	}
	if len(p.topics) == 0 { // A group that is rebalancing tells no topics. With no counts, a second join follows and settles them.
		for topic := range wanted {
			p.topics[topic] = 0
		}
	}
	return p, nil
}

// assignedIn counts the assigned partitions of each topic that a member of a stable group reads.
func assignedIn(group *sarama.GroupDescription) map[string]plannedTopic {
	planned := map[string]plannedTopic{}
	for _, m := range group.Members {
		subscription, err := m.GetMemberMetadata()
		if err != nil || subscription == nil {
			continue
		}
		assignment, err := m.GetMemberAssignment()
		for _, topic := range slices.Compact(slices.Sorted(slices.Values(subscription.Topics))) {
			assigned := planned[topic].assigned
			if err == nil && assignment != nil {
				assigned += int32(len(assignment.Topics[topic]))
			}
			planned[topic] = plannedTopic{assigned: assigned}
		}
	}
	return planned
}

// fencingTime is how long a predecessor that still runs takes to hear that it is fenced, and to cancel its work. It hears at its next heartbeat.
func (j *joiner) fencingTime() time.Duration {
	return j.config.Sarama.Consumer.Group.Heartbeat.Interval + 250*time.Millisecond
}
