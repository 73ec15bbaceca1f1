package source

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// Position is where a partition with no commit begins: sarama.OffsetOldest,
// sarama.OffsetNewest, or a time in Unix milliseconds.
type Position int64

// byTime is the pin of a partition whose start is looked up by timestamp.
const byTime int64 = -3

// start knows where each partition begins if the group has no commit for it.
// For "newest", sarama would take the end at each claim, and so skip what came before it.
type start struct {
	client     sarama.Client
	topic      string
	newest     bool
	partitions int32 // how many there were, with newest; or unknownCount
	millis     int64 // for byTime
	others     int64 // the pin of a partition that has none

	mu   sync.Mutex
	pins map[int32]int64 // an offset, sarama.OffsetOldest or byTime
}

// pinStart fails only if the cluster cannot be used. A topic that is missing,
// denied or leaderless may heal, and is retried later. If its end cannot be
// asked now, the present time stands in for it.
func pinStart(client sarama.Client, topic string, at Position) (*start, error) {
	s := &start{
		client: client, topic: topic, newest: at == Position(sarama.OffsetNewest),
		partitions: unknownCount, others: sarama.OffsetOldest, pins: map[int32]int64{},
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
	ends, _ := logread.Ends(client, topic, partitions...)
	for _, partition := range partitions {
		end, ok := ends[partition]
		if !ok {
			end = byTime
		}
		s.pins[partition] = end
	}
	return s, nil
}

// origin is where reading a partition begins.
type origin struct {
	offsets.Commit
	committed bool
}

// origins returns where the partitions begin. commits is nil without a group.
func (s *start) origins(commits *coordinator, partitions ...int32) (map[int32]origin, error) {
	committed, err := s.fetchCommits(commits, partitions)
	if err != nil {
		return nil, fmt.Errorf("fetch the group's commits: %w", err)
	}
	origins := map[int32]origin{}
	for _, partition := range partitions {
		from, ok := committed[partition]
		if ok || s.newest && commits != nil && commits.cameLater(partition) {
			s.unpin(partition)
		}
		if !ok {
			if from.Offset, err = s.offset(partition); err != nil {
				return nil, fmt.Errorf("find the start of partition %d: %w", partition, err)
			}
		}
		origins[partition] = origin{from, ok}
	}
	return origins, nil
}

// fetchCommits also fetches the other partitions' commits, if they must tell whether one of these is new.
func (s *start) fetchCommits(commits *coordinator, partitions []int32) (map[int32]offsets.Commit, error) {
	if commits == nil {
		return nil, nil
	}
	committed, err := commits.fetch(partitions)
	if err != nil || !s.newest || len(committed) == len(partitions) {
		return committed, err
	}
	all, err := s.client.Partitions(s.topic)
	if err == nil && len(all) > len(partitions) {
		_, err = commits.fetch(all)
	}
	return committed, err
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
		ends, err := logread.Ends(s.client, s.topic, partition)
		if err != nil {
			return 0, err
		}
		first, err := s.client.GetOffset(s.topic, partition, s.millis)
		if err != nil || first >= 0 {
			return first, err
		}
		return ends[partition], nil
	default:
		return pin, nil
	}
}

// unpin makes a partition start at its beginning: it is new to the group, or
// has had a commit. If that vanishes, the topic was recreated, and the pin belongs to the old log.
func (s *start) unpin(partition int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pins[partition] = sarama.OffsetOldest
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

// originOf takes a commit whose acks lie beyond the log's end for what it is: one of another log.
func (s *Source) originOf(c *Claim) (origin, error) {
	origins, err := s.start.origins(s.coordinator, c.partition)
	from := origins[c.partition]
	if err != nil || len(from.Acks) == 0 {
		return from, err
	}
	highest := from.Acks[len(from.Acks)-1].To
	end, err := s.control.GetOffset(s.config.Topic, c.partition, sarama.OffsetNewest)
	if err != nil || highest <= end {
		return from, err
	}
	if err := s.config.mayReset(highest); err != nil {
		return from, err
	}
	oldest, err := s.control.GetOffset(s.config.Topic, c.partition, sarama.OffsetOldest)
	if err == nil {
		logReset(c.logger, highest, oldest)
	}
	return origin{Commit: offsets.Commit{Offset: oldest}}, err
}

// awaitStart finds where c begins. It gives up if c drains first, though only
// after a grace: even a claim that delivers nothing should commit its start.
func (s *Source) awaitStart(c *Claim) (origin, bool) {
	found := make(chan origin, 1)
	s.workers.Go(func() {
		defer close(found)
		for backoff := s.backoff(); ; {
			from, err := s.originOf(c)
			if err == nil {
				found <- from
				return
			}
			c.logger.Error("Cannot find where to start; will try again", err, nil)
			pause := backoff.Next()
			if s.fail(c, err, pause); !retry.Sleep(pause, c.Draining()) {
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
