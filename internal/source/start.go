package source

import (
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
)

// Position is where a partition with no commit begins: sarama.OffsetOldest,
// sarama.OffsetNewest, or a time in Unix milliseconds.
type Position int64

// byTime is the pin of a partition whose start is looked up by timestamp.
const byTime int64 = -3

// start knows where each of a topic's partitions begins if the group has no commit for it. That place is the partition's pin.
// For "newest", sarama would take the end at each claim, and so skip what came before it.
type start struct {
	config  Config
	client  logread.Client
	store   *commit.Store // is nil without a group
	pattern *pattern      // may be nil
	topic   string
	newest  bool
	others  int64 // is the pin of a partition that has none in pins

	mu         sync.Mutex
	partitions int32                    // is the fewest that the topic had when a member began at "newest", or commit.UnknownCount
	millis     int64                    // is the time of the pins that are byTime
	pins       map[int32]int64          // holds an offset, sarama.OffsetOldest or byTime
	reached    map[int32]offsets.Commit // holds how far the released claims of a subscription with no group have come
	logs       map[int32]offsets.Log    // holds the log that a pin belongs to, or that this member has last read
}

// laterStart returns the start of a topic that has come after the subscription began: its beginning.
func laterStart(client logread.Client, config Config, topic string) *start {
	s := &start{
		config: config, client: client, topic: topic, newest: config.Start == Position(sarama.OffsetNewest),
		partitions: commit.UnknownCount, others: sarama.OffsetOldest, pins: map[int32]int64{}, logs: map[int32]offsets.Log{},
		reached: map[int32]offsets.Commit{},
	}
	if s.newest {
		s.partitions = 0
	}
	return s
}

// pinStart returns the start of a topic as it is now. unusable is what a lookup has just said against the topic, or nil.
//
// pinStart fails only if the cluster cannot be used. A topic that is missing, denied or leaderless
// may heal, and is tried again later. If its end cannot be asked now, the present time stands in for it.
func pinStart(client logread.Client, config Config, topic string, unusable error) (*start, error) {
	s := laterStart(client, config, topic)
	switch {
	case s.newest:
		s.millis = time.Now().UnixMilli()
	case config.Start >= 0:
		s.millis, s.others = int64(config.Start), byTime
	}

	if unusable == nil {
		unusable = client.RefreshMetadata(topic) // An earlier subscription may have left the client with fewer partitions.
	}
	switch {
	case errors.Is(unusable, sarama.ErrUnknownTopicOrPartition) || errors.Is(unusable, sarama.ErrLeaderNotAvailable):
		return s, nil
	case errors.Is(unusable, sarama.ErrTopicAuthorizationFailed):
		if s.newest {
			s.partitions, s.others = commit.UnknownCount, byTime
		}
		return s, nil
	case unusable != nil:
		return nil, unusable
	case !s.newest:
		return s, nil
	}

	partitions, err := client.Partitions(topic)
	if errors.Is(err, sarama.ErrLeaderNotAvailable) || errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		return s, nil // The topic is being created, so all of it is new.
	}
	if err != nil {
		return nil, err
	}
	s.partitions = int32(len(partitions))
	present, _ := logread.Identify(client, topic, partitions[0]) // This comes before the ends, so that they are of no earlier topic.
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
	reached, resumes := s.reached[partition]
	pin, ok := s.pins[partition]
	millis := s.millis
	from.Log = s.logs[partition]
	s.mu.Unlock()
	if resumes {
		return reached, nil
	}
	if !ok {
		pin = s.others
	}

	switch pin {
	case sarama.OffsetOldest:
		from.Offset, err = s.client.GetOffset(s.topic, partition, sarama.OffsetOldest)
	case byTime:
		from.Offset, err = s.offsetByTime(partition, millis)
	default:
		from.Offset = pin
	}
	return from, err
}

func (s *start) offsetByTime(partition int32, millis int64) (int64, error) {
	// The end comes first, so that a record written between the two requests is not before it.
	ends, err := logread.Ends(s.client, s.topic, partition)
	if err != nil {
		return 0, err
	}
	first, err := s.client.GetOffset(s.topic, partition, millis)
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

// beginning returns what the topic's commits say of how the group began.
func (s *start) beginning() commit.Beginning {
	s.mu.Lock()
	defer s.mu.Unlock()
	return commit.Beginning{Partitions: s.partitions, Pattern: s.pattern.mark()}
}

// learn takes what a commit says of how the group began.
func (s *start) learn(began commit.Beginning) {
	s.pattern.learn(began.Pattern)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.partitions = min(s.partitions, began.Partitions)
}

// repin moves the pin of a partition with no commit, if the group began at "newest" before this subscription did.
func (s *start) repin(partition int32, begunEarlier func() (int64, error)) error {
	since, err := begunEarlier()
	if err != nil {
		return err
	}
	// Members that begin together commit the starts of their own partitions within moments. With Manual they never do.
	cameLater := since > 0 && !s.config.Manual && s.pattern.openedAt-since > patternSettles.Milliseconds()
	if cameLater || partition >= s.beginning().Partitions {
		s.unpin(partition)
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if since > 0 && s.pins[partition] != sarama.OffsetOldest {
		s.pins[partition], s.millis, s.logs[partition] = byTime, since, offsets.Log{}
	}
	return nil
}

// remember notes which topic a claim has read. The broker deletes a topic's commits
// with it, so only this lets the partition's next claim say that it was recreated.
//
// Without a group there is no commit, so remember also keeps the position, for a topic that has left a pattern only for a
// while. It cannot if the brokers tell no topic ids: the position would then skip records of a recreated topic.
func (s *start) remember(partition int32, last offsets.Commit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	topic := last.Log.Topic
	if s.store == nil && topic.ID != "" {
		s.reached[partition] = last
	}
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
