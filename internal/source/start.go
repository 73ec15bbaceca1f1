package source

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// byTime stands for the end of a partition that could not be asked at
// Subscribe. It is looked up later, by the records' timestamps.
const byTime int64 = -3

// start knows where each partition begins if the group has no commit for it.
// sarama would take the end at each claim, and so skip what came before it.
type start struct {
	client sarama.Client
	topic  string
	at     time.Time
	others int64 // for a partition without a pin: sarama.OffsetOldest or byTime

	mu   sync.Mutex
	pins map[int32]int64 // an offset, sarama.OffsetOldest or byTime
}

// pinStart fails only if the cluster cannot be used. A topic that is missing,
// denied or leaderless may heal, and is retried later.
func pinStart(client sarama.Client, topic string) (*start, error) {
	s := &start{client: client, topic: topic, at: time.Now(), others: sarama.OffsetOldest, pins: map[int32]int64{}}
	newest := client.Config().Consumer.Offsets.Initial == sarama.OffsetNewest

	switch err := client.RefreshMetadata(topic); {
	case errors.Is(err, sarama.ErrUnknownTopicOrPartition):
		return s, nil
	case errors.Is(err, sarama.ErrTopicAuthorizationFailed):
		if newest {
			s.others = byTime
		}
		return s, nil
	case err != nil && !errors.Is(err, sarama.ErrLeaderNotAvailable):
		return nil, err
	case !newest:
		return s, nil
	}

	partitions, err := client.Partitions(topic)
	if errors.Is(err, sarama.ErrLeaderNotAvailable) || errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		return s, nil // being created, so all of it is new
	}
	if err != nil {
		return nil, err
	}
	ends, _ := s.ends(partitions...)
	for _, partition := range partitions {
		end, ok := ends[partition]
		if !ok {
			end = byTime
		}
		s.pins[partition] = end
	}
	return s, nil
}

// ends returns the ends that it could get, and why it could not get the others.
// Unlike Client.GetOffset it honours the isolation level: with ReadCommitted,
// an open transaction lies after the end.
func (s *start) ends(partitions ...int32) (map[int32]int64, error) {
	ends := map[int32]int64{}
	if !s.client.Config().Version.IsAtLeast(sarama.V0_10_1_0) { // too old for the admin's request
		for _, partition := range partitions {
			end, err := s.client.GetOffset(s.topic, partition, sarama.OffsetNewest)
			if err != nil {
				return ends, err
			}
			ends[partition] = end
		}
		return ends, nil
	}

	admin, err := sarama.NewClusterAdminFromClient(s.client) // closing it would close the client
	if err != nil {
		return nil, err
	}
	query := map[int32]int64{}
	for _, partition := range partitions {
		query[partition] = sarama.OffsetNewest
	}
	results, err := admin.ListOffsets(map[string]map[int32]int64{s.topic: query},
		&sarama.ListOffsetsOptions{IsolationLevel: s.client.Config().Consumer.IsolationLevel})
	for partition, result := range results[s.topic] {
		if result.Err == nil || errors.Is(result.Err, sarama.ErrNoError) {
			ends[partition] = result.Offset
		} else {
			err = result.Err
		}
	}
	return ends, err
}

func (s *start) offset(partition int32) (int64, error) {
	s.mu.Lock()
	pin, ok := s.pins[partition]
	s.mu.Unlock()
	if !ok {
		pin = s.others
	}

	switch pin {
	case sarama.OffsetOldest:
		return s.client.GetOffset(s.topic, partition, sarama.OffsetOldest)
	case byTime:
		// The end comes first, so that a record written between the two requests is not before it.
		ends, err := s.ends(partition)
		if err != nil {
			_ = s.client.RefreshMetadata(s.topic)
			return 0, err
		}
		first, err := s.client.GetOffset(s.topic, partition, s.at.UnixMilli())
		if err != nil || first >= 0 {
			return first, err
		}
		return ends[partition], nil
	default:
		return pin, nil
	}
}

// unpin notes that the partition has had a commit. If that vanishes, the topic
// was recreated, and the pin belongs to the old log.
func (s *start) unpin(partition int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pins[partition] = sarama.OffsetOldest
}

// pinned returns the ends taken at Subscribe that no known commit has replaced.
func (s *start) pinned() map[int32]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	pinned := map[int32]int64{}
	for partition, pin := range s.pins {
		if pin >= 0 {
			pinned[partition] = pin
		}
	}
	return pinned
}

// origin is where a claim begins.
type origin struct {
	offset    int64
	committed bool
}

// awaitStart finds where c begins. It gives up if c drains first, though only
// after a grace: even a claim that delivers nothing should commit its start.
func (s *Source) awaitStart(c *Claim) (origin, bool) {
	found := make(chan origin, 1)
	s.workers.Go(func() {
		defer close(found)
		for backoff := s.backoff(); ; {
			from, err := s.findStart(c.partition)
			if err == nil {
				found <- from
				return
			}
			c.logger.Error("Cannot find where to start; will try again", err, nil)
			if !backoff.Wait(c.Draining()) {
				return
			}
		}
	})

	select {
	case from, ok := <-found:
		return from, ok
	case <-c.Draining():
	}
	select {
	case from, ok := <-found:
		return from, ok
	case <-time.After(grace):
		return origin{}, false
	}
}

func (s *Source) findStart(partition int32) (origin, error) {
	if s.group != nil {
		commits, err := s.group.coordinator.fetch([]int32{partition})
		if err != nil {
			return origin{}, fmt.Errorf("fetch the group's commit: %w", err)
		}
		if offset, ok := commits[partition]; ok {
			s.start.unpin(partition)
			return origin{offset, true}, nil
		}
	}
	offset, err := s.start.offset(partition)
	return origin{offset: offset}, err
}
