package source

import (
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
)

// Position is where a partition with no commit begins: sarama.OffsetOldest,
// sarama.OffsetNewest, or a time in Unix milliseconds.
type Position int64

// byTime is the pin of a partition whose start is looked up by timestamp.
const byTime int64 = -3

// start knows where each partition begins if the group has no commit for it.
// For "newest", sarama would take the end at each claim, and so skip what came before it.
type start struct {
	config     Config
	client     logread.Client
	topic      string
	newest     bool
	partitions int32 // how many there were, with newest; or unknownCount
	millis     int64 // for byTime
	others     int64 // the pin of a partition that has none

	mu   sync.Mutex
	pins map[int32]int64       // an offset, sarama.OffsetOldest or byTime
	logs map[int32]offsets.Log // that a pin belongs to, or that this member has last read
}

// pinStart fails only if the cluster cannot be used. A topic that is missing,
// denied or leaderless may heal, and is retried later. If its end cannot be
// asked now, the present time stands in for it.
func pinStart(client logread.Client, config Config) (*start, error) {
	topic, at := config.Topic, config.Start
	s := &start{
		config: config, client: client, topic: topic, newest: at == Position(sarama.OffsetNewest),
		partitions: unknownCount, others: sarama.OffsetOldest, pins: map[int32]int64{}, logs: map[int32]offsets.Log{},
	}
	switch {
	case s.newest:
		s.millis, s.partitions = time.Now().UnixMilli(), 0
	case at >= 0:
		s.millis, s.others = int64(at), byTime
	}

	switch err := client.RefreshMetadata(topic); {
	case errors.Is(err, sarama.ErrUnknownTopicOrPartition):
		return s, nil
	case errors.Is(err, sarama.ErrTopicAuthorizationFailed):
		if s.newest {
			s.partitions, s.others = unknownCount, byTime
		}
		return s, nil
	case err != nil:
		return nil, err
	case !s.newest:
		return s, nil
	}

	partitions, err := client.Partitions(topic)
	if errors.Is(err, sarama.ErrLeaderNotAvailable) || errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		return s, nil // being created, so all of it is new
	}
	if err != nil {
		return nil, err
	}
	s.partitions = int32(len(partitions))
	present, _ := logread.Identify(client, topic, partitions[0]) // before the ends, so that they are of no earlier topic
	ends, _ := logread.Ends(client, topic, partitions...)
	for _, partition := range partitions {
		end, ok := ends[partition]
		if !ok {
			end = byTime
		} else if _, epoch, err := client.LeaderAndEpoch(topic, partition); err == nil {
			s.logs[partition] = offsets.Log{}.Read(present, epoch, end)
		}
		s.pins[partition] = end
	}
	return s, nil
}

// pinned returns the start of a partition that has no commit.
func (s *start) pinned(partition int32) (from offsets.Commit, err error) {
	s.mu.Lock()
	pin, ok := s.pins[partition]
	from.Log = s.logs[partition]
	s.mu.Unlock()
	if !ok {
		pin = s.others
	}

	switch pin {
	case sarama.OffsetOldest:
		from.Offset, err = s.client.GetOffset(s.topic, partition, sarama.OffsetOldest)
	case byTime:
		from.Offset, err = s.offsetByTime(partition)
	default:
		from.Offset = pin
	}
	return from, err
}

func (s *start) offsetByTime(partition int32) (int64, error) {
	// The end comes first, so that a record written between the two requests is not before it.
	ends, err := logread.Ends(s.client, s.topic, partition)
	if err != nil {
		return 0, err
	}
	first, err := s.client.GetOffset(s.topic, partition, s.millis)
	if err != nil || first >= 0 {
		return first, err
	}
	return ends[partition], nil
}

// unpin makes a partition start at its beginning: it is new to the group, or
// has had a commit. If that vanishes, the topic was recreated, and the pin belongs to the old log.
func (s *start) unpin(partition int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pins[partition], s.logs[partition] = sarama.OffsetOldest, offsets.Log{Topic: s.logs[partition].Topic}
}

// remember notes which topic a claim has read. The broker deletes a topic's commits
// with it, so only this lets the partition's next claim say that it was recreated.
func (s *start) remember(partition int32, topic offsets.Topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pin, ok := s.pins[partition]; !ok || pin < 0 {
		s.logs[partition] = offsets.Log{Topic: topic}
	}
}

// unrecorded reports whether a restart might choose a later start, since no commit is known to hold this one.
func (s *start) unrecorded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pin := range s.pins {
		if pin != sarama.OffsetOldest {
			return true
		}
	}
	return s.others == byTime || s.newest && len(s.pins) == 0
}
