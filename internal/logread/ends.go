package logread

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"
)

// Ends returns the partitions' ends that it could get, and why it could not get
// the others. With ReadCommitted, an open transaction lies after the end;
// Client.GetOffset would ignore that.
func Ends(client sarama.Client, topic string, partitions ...int32) (map[int32]int64, error) {
	ends := map[int32]int64{}
	if !client.Config().Version.IsAtLeast(sarama.V0_10_1_0) { // too old for the admin's request
		for _, partition := range partitions {
			end, err := client.GetOffset(topic, partition, sarama.OffsetNewest)
			if err != nil {
				return ends, err
			}
			ends[partition] = end
		}
		return ends, nil
	}

	admin, err := sarama.NewClusterAdminFromClient(client) // closing it would close the client
	if err != nil {
		return nil, err
	}
	query := map[int32]int64{}
	for _, partition := range partitions {
		query[partition] = sarama.OffsetNewest
	}
	results, err := admin.ListOffsets(map[string]map[int32]int64{topic: query},
		&sarama.ListOffsetsOptions{IsolationLevel: client.Config().Consumer.IsolationLevel})
	for _, partition := range partitions {
		result := results[topic][partition]
		if result == nil {
			if leader, err := client.Leader(topic, partition); err == nil {
				_ = leader.Close() // sarama keeps a connection that has timed out
			}
			continue
		}
		if result.Err == nil || errors.Is(result.Err, sarama.ErrNoError) {
			ends[partition] = result.Offset
		} else {
			err = fmt.Errorf("partition %d: %w", partition, result.Err)
		}
	}
	if err != nil {
		_ = client.RefreshMetadata(topic) // for the next try
	}
	return ends, err
}
