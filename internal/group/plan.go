package group

import (
	"errors"
	"maps"
	"slices"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
)

// countsEntry is the name of an entry among a member's owned partitions, which lists in their place how many partitions
// each of the member's topics has. No topic can have that name, and other clients' leaders pass over a topic that does not exist.
//
// The counts let a leader assign a topic that it may not see. They also make a join differ from the member's last when
// a topic has grown, and only such a join of a follower starts a rebalance.
const countsEntry = "millrace partition counts"

func tellCounts(s *sarama.ConsumerGroupMemberMetadata, topics counts) {
	entry := &sarama.OwnedPartition{Topic: countsEntry}
	for _, topic := range s.Topics {
		entry.Partitions = append(entry.Partitions, topics[topic])
	}
	s.OwnedPartitions = append(s.OwnedPartitions, entry)
}

// takeCounts removes the entry of tellCounts from a subscription, if it has one, and raises told to its counts.
func takeCounts(s *sarama.ConsumerGroupMemberMetadata, told counts) {
	s.OwnedPartitions = slices.DeleteFunc(s.OwnedPartitions, func(entry *sarama.OwnedPartition) bool {
		if entry.Topic == countsEntry && len(entry.Partitions) == len(s.Topics) {
			for i, topic := range s.Topics {
				told[topic] = max(told[topic], min(entry.Partitions[i], mostPartitions))
			}
		}
		return entry.Topic == countsEntry
	})
}

// mostPartitions bounds what a leader believes of another member's count. No cluster holds so many in one topic.
const mostPartitions = 1 << 20

// plannedTopic is how many partitions of a topic the leader has assigned, and how many it saw itself. Members may have seen more.
type plannedTopic struct{ assigned, seen int32 }

// outdatedBy reports whether a topic that now has so many partitions needs a new plan. One that cannot be seen, with 0, does not.
func (p plannedTopic) outdatedBy(partitions int32) bool {
	return partitions > p.assigned || partitions > 0 && partitions < p.seen
}

// assign is the leader's work: it adds each member's assignment to the request.
func (j *joiner) assign(assignor sarama.BalanceStrategy, joined *sarama.JoinGroupResponse, request *sarama.SyncGroupRequest) (map[string]plannedTopic, error) {
	members, err := joined.GetMembers()
	if err != nil {
		return nil, err
	}
	planned, err := j.countPartitions(members)
	if err != nil {
		return nil, err
	}
	topics := map[string][]int32{}
	for topic, p := range planned {
		for partition := range p.assigned {
			topics[topic] = append(topics[topic], partition)
		}
	}

	plan := sarama.BalanceStrategyPlan{}
	if len(topics) > 0 { // The round-robin assignor refuses to plan nothing.
		plan, err = assignor.Plan(members, topics)
		if err != nil {
			return nil, err
		}
	}
	withhold(plan, members)
	for id := range members {
		assignment := &sarama.ConsumerGroupMemberAssignment{Topics: plan[id]}
		assignment.UserData, err = assignor.AssignmentData(id, plan[id], joined.GenerationId)
		if err == nil {
			err = request.AddGroupAssignmentMember(id, assignment)
		}
		if err != nil {
			return nil, err
		}
	}
	return planned, nil
}

// countPartitions returns the partitions to assign of each topic that a member reads. It takes the counts out of the members.
func (j *joiner) countPartitions(members map[string]sarama.ConsumerGroupMemberMetadata) (map[string]plannedTopic, error) {
	told := counts{}
	for id, s := range members {
		for _, topic := range s.Topics {
			told[topic] = max(told[topic], 0)
		}
		takeCounts(&s, told)
		members[id] = s
	}
	found, err := j.coordinator.Client.Lookup(conn.Question{Topics: slices.Collect(maps.Keys(told))})
	if err != nil {
		return nil, err
	}

	planned := map[string]plannedTopic{}
	for topic, partitions := range told {
		info := found[topic]
		planned[topic] = plannedTopic{assigned: max(info.Partitions, partitions), seen: info.Partitions}
		if planned[topic].assigned == 0 && errors.Is(info.Err, sarama.ErrTopicAuthorizationFailed) {
			j.config.Logger.Error("This member leads the group, and cannot assign a topic that another member reads; allow it to describe the topic",
				info.Err, watermill.LogFields{"topic": topic})
		}
	}
	return planned, nil
}

// withhold takes out of a plan each partition that it moves while its owner still holds it. The owner
// then drains it and joins again, and the next plan hands it on. Only cooperative assignors do this themselves.
func withhold(plan sarama.BalanceStrategyPlan, members map[string]sarama.ConsumerGroupMemberMetadata) {
	owners := map[offsets.TopicPartition][]string{}
	for id, s := range members {
		for _, owned := range s.OwnedPartitions {
			for _, number := range owned.Partitions {
				partition := offsets.TopicPartition{Topic: owned.Topic, Partition: number}
				owners[partition] = append(owners[partition], id)
			}
		}
	}
	for id, topics := range plan {
		for topic, numbers := range topics {
			// An assignor may return parts of one slice, so each is copied.
			topics[topic] = slices.DeleteFunc(slices.Clone(numbers), func(number int32) bool {
				holders := owners[offsets.TopicPartition{Topic: topic, Partition: number}]
				return len(holders) > 0 && !slices.Contains(holders, id)
			})
		}
	}
}
