package conn

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/offsets"
)

// Ends returns the partitions' ends that it could get, and for each topic why it could not get the others.
// It sends one request to each leader, side by side. With ReadCommitted, an open transaction lies after the end.
//
// sarama's Client.GetOffset ignores the isolation level. Its admin first looks for
// the controller, which fails if any topic that the client has ever used is missing.
func Ends(client sarama.Client, partitions map[string][]int32) (ends map[string]map[int32]int64, failures map[string]error) {
	return EndsAt(client.Config().Consumer.IsolationLevel, client, partitions)
}

// EndsAt is Ends at another isolation level than the client's.
func EndsAt(isolation sarama.IsolationLevel, client sarama.Client, partitions map[string][]int32) (ends map[string]map[int32]int64, failures map[string]error) {
	return OffsetsAt(sarama.OffsetNewest, isolation, client, partitions)
}

// OffsetsAt is EndsAt for any place: sarama.OffsetNewest, sarama.OffsetOldest, or a time in
// Unix milliseconds. The offset of a time is -1 if no record is that late.
func OffsetsAt(place int64, isolation sarama.IsolationLevel, client sarama.Client, partitions map[string][]int32) (ends map[string]map[int32]int64, failures map[string]error) {
	ends, failures = map[string]map[int32]int64{}, map[string]error{}
	byLeader := map[*sarama.Broker][]offsets.TopicPartition{}
	for topic, numbers := range partitions {
		ends[topic] = map[int32]int64{}
		for _, partition := range numbers {
			if failures[topic] != nil && client.PartitionNotReadable(topic, partition) {
				continue // Looking for its leader would refresh the topic in vain once more.
			}
			leader, err := client.Leader(topic, partition)
			if err != nil {
				failures[topic] = fmt.Errorf("partition %d: %w", partition, err)
				continue
			}
			byLeader[leader] = append(byLeader[leader], offsets.TopicPartition{Topic: topic, Partition: partition})
		}
	}

	var (
		mu       sync.Mutex
		requests sync.WaitGroup
	)
	for leader, led := range byLeader {
		requests.Go(func() {
			response, err := askEnds(client.Config(), place, isolation, leader, led)
			mu.Lock()
			defer mu.Unlock()
			for _, p := range led {
				if err != nil {
					failures[p.Topic] = err
				} else if end, err := endIn(response.GetBlock(p.Topic, p.Partition)); err != nil {
					failures[p.Topic] = fmt.Errorf("partition %d: %w", p.Partition, err)
				} else {
					ends[p.Topic][p.Partition] = end
				}
			}
		})
	}
	requests.Wait()
	return ends, failures
}

// askEnds tries twice, since a broker closes a connection that has long been idle.
func askEnds(config *sarama.Config, place int64, isolation sarama.IsolationLevel, leader *sarama.Broker, partitions []offsets.TopicPartition) (response *sarama.OffsetResponse, err error) {
	request := sarama.NewOffsetRequest(config.Version)
	request.IsolationLevel = isolation
	for _, p := range partitions {
		request.AddBlock(p.Topic, p.Partition, place, 1)
	}
	for range 2 {
		_ = leader.Open(config) // A failure shows in the request.
		response, err = leader.GetAvailableOffsets(request)
		if err == nil {
			break
		}
		Hangup(leader)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return response, err
}

func endIn(block *sarama.OffsetResponseBlock) (int64, error) {
	switch {
	case block != nil && block.Err != sarama.ErrNoError:
		return 0, block.Err
	case block == nil || len(block.Offsets) != 1:
		return 0, sarama.ErrIncompleteResponse
	}
	return block.Offsets[0], nil
}
