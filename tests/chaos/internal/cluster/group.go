package cluster

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

const offsetsTopic = "__consumer_offsets"

// readGroup adds every commit and assignment of the group to the history.
func (c *Cluster) readGroup(ctx context.Context, group string, to *history.History) error {
	next := map[int32]int64{}
	return c.read(ctx, offsetsTopic, func(r *kgo.Record) error {
		if r.Offset != next[r.Partition] {
			return fmt.Errorf("compaction has removed offset %d; start a new cluster", next[r.Partition])
		}
		next[r.Partition]++
		// The version of a key says what kind of record it is.
		switch binary.BigEndian.Uint16(r.Key) {
		case 0, 1:
			return addCommit(r, group, to)
		case 2:
			return addGeneration(r, group, to)
		}
		return nil
	})
}

func addCommit(r *kgo.Record, group string, to *history.History) error {
	var key kmsg.OffsetCommitKey
	if err := key.ReadFrom(r.Key); err != nil || key.Group != group {
		return err
	}
	var value kmsg.OffsetCommitValue
	if r.Value != nil {
		if err := value.ReadFrom(r.Value); err != nil {
			return err
		}
	}
	to.Commits = append(to.Commits, history.Commit{
		Partition: key.Partition, Offset: value.Offset, Metadata: value.Metadata,
		Deleted: r.Value == nil, Stored: timeOf(r).Add(time.Millisecond),
	})
	return nil
}

func addGeneration(r *kgo.Record, group string, to *history.History) error {
	var key kmsg.GroupMetadataKey
	if err := key.ReadFrom(r.Key); err != nil || key.Group != group || r.Value == nil {
		return err
	}
	var value kmsg.GroupMetadataValue
	if err := value.ReadFrom(r.Value); err != nil {
		return err
	}
	generation := history.Generation{Members: map[history.Process][]int32{}, Stored: timeOf(r)}
	for _, member := range value.Members {
		process, err := history.ParseProcess(member.ClientID)
		if err != nil {
			return err
		}
		var assignment kmsg.ConsumerMemberAssignment
		if len(member.Assignment) > 0 {
			if err := assignment.ReadFrom(member.Assignment); err != nil {
				return err
			}
		}
		// A process is in a generation twice if a join that it gave up arrives late.
		partitions := generation.Members[process]
		for _, topic := range assignment.Topics {
			partitions = append(partitions, topic.Partitions...)
		}
		generation.Members[process] = partitions
	}
	to.Generations = append(to.Generations, generation)
	return nil
}

func timeOf(r *kgo.Record) history.Time { return history.Time(r.Timestamp.UnixNano()) }
