package cluster

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const offsetsTopic = "__consumer_offsets"

// readGroup adds every commit and assignment of the group to the history, but for the commits of transactions that did not commit.
// It reads those too and leaves them out by their markers, so that a gap in the offsets can only come from compaction.
func (c *Cluster) readGroup(ctx context.Context, group workload.Group, to *history.History) error {
	next, l := map[int32]int64{}, newLedger()
	if err := c.read(ctx, offsetsTopic, kgo.ReadUncommitted(), func(r *kgo.Record) error {
		if r.Offset != next[r.Partition] {
			return fmt.Errorf("compaction has removed offset %d; start a new cluster", next[r.Partition])
		}
		next[r.Partition]++
		if !r.Attrs.IsControl() && !bytes.Contains(r.Key, []byte(group.Name)) {
			return nil
		}
		return l.add(r)
	}); err != nil {
		return err
	}
	return l.visit(func(r entry) error {
		if r.Attrs.IsTransactional() && r.in == (history.Transaction{}) {
			return nil
		}
		// The version of a key says what kind of record it is.
		switch binary.BigEndian.Uint16(r.Key) {
		case 0, 1:
			return addCommit(r, group, to)
		case 2:
			return addGeneration(r.Record, group, to)
		}
		return nil
	})
}

func addCommit(r entry, group workload.Group, to *history.History) error {
	var key kmsg.OffsetCommitKey
	if err := key.ReadFrom(r.Key); err != nil || key.Group != group.Name {
		return err
	}
	topic, err := group.Index(key.Topic)
	if err != nil {
		return err
	}
	var value kmsg.OffsetCommitValue
	if r.Value != nil {
		if err := value.ReadFrom(r.Value); err != nil {
			return err
		}
	}
	to.Commits = append(to.Commits, history.Commit{
		Partition: workload.Number(topic, key.Partition), Offset: value.Offset, Metadata: value.Metadata,
		Deleted: r.Value == nil, Stored: timeOf(r.Record).Add(time.Millisecond), In: r.in,
	})
	return nil
}

func addGeneration(r *kgo.Record, group workload.Group, to *history.History) error {
	var key kmsg.GroupMetadataKey
	if err := key.ReadFrom(r.Key); err != nil || key.Group != group.Name || r.Value == nil {
		return err
	}
	var value kmsg.GroupMetadataValue
	if err := value.ReadFrom(r.Value); err != nil {
		return err
	}
	generation := history.Generation{Members: map[history.Process][]int32{}, Topics: map[history.Process][]int{}, Stored: timeOf(r)}
	for _, member := range value.Members {
		process, badName := history.ParseProcess(member.ClientID)
		topics, badSubscription := subscribed(member.Subscription, group)
		partitions, badAssignment := assigned(member.Assignment, group)
		if err := errors.Join(badName, badSubscription, badAssignment); err != nil {
			return err
		}
		// A process is in a generation twice if a join that it gave up arrives late.
		generation.Members[process] = append(generation.Members[process], partitions...)
		generation.Topics[process] = append(generation.Topics[process], topics...)
	}
	to.Generations = append(to.Generations, generation)
	return nil
}

// subscribed returns the indexes of the topics in a member's stored subscription.
func subscribed(stored []byte, group workload.Group) (topics []int, err error) {
	var subscription kmsg.ConsumerMemberMetadata
	if err := subscription.ReadFrom(stored); err != nil {
		return nil, err
	}
	for _, name := range subscription.Topics {
		topic, err := group.Index(name)
		if err != nil {
			return nil, err
		}
		topics = append(topics, topic)
	}
	return topics, nil
}

// assigned returns the numbers of the partitions in a member's stored assignment.
func assigned(stored []byte, group workload.Group) (numbers []int32, err error) {
	if len(stored) == 0 {
		return nil, nil
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(stored); err != nil {
		return nil, err
	}
	for _, t := range assignment.Topics {
		topic, err := group.Index(t.Topic)
		if err != nil {
			return nil, err
		}
		for _, partition := range t.Partitions {
			numbers = append(numbers, workload.Number(topic, partition))
		}
	}
	return numbers, nil
}

func timeOf(r *kgo.Record) history.Time { return history.Time(r.Timestamp.UnixNano()) }
