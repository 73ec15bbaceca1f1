package source

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
)

// topic is what a subscription keeps for one of its topics, through all claims.
type topic struct {
	source   *Source
	name     string
	logger   watermill.LoggerAdapter
	counters *Counters
	start    *start
	commits  commit.Topic
	end      *end // is nil without StopAtEnd
}

func (s *Source) newTopic(name string, start *start) *topic {
	start.store, start.pattern = s.hub.store, s.pattern
	t := &topic{source: s, name: name, logger: s.config.topicLogger(name), counters: s.config.Counters(name), start: start}
	t.commits = commit.Topic{Began: start.beginning, OnStored: start.unpin, Failures: &t.counters.CommitFailures, Logger: t.logger}
	return t
}

// openTopic adds a topic that the subscription begins with, and fixes its start and a job's end.
func (s *Source) openTopic(ctx context.Context, name string) error {
	start, err := pinStart(s.hub.control, s.config, name, s.known[name].Err)
	if err != nil {
		return err
	}
	t := s.newTopic(name, start)
	if s.config.StopAtEnd {
		t.end, err = newEnd(ctx, t)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.topics[name] = t
	return err
}

// topic returns the subscription's topic of that name. One that has come to match its pattern since Open starts at its beginning.
func (s *Source) topic(name string) *topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[name] == nil {
		s.topics[name] = s.newTopic(name, laterStart(s.hub.control, s.config, name))
	}
	return s.topics[name]
}

// Topics returns the names of those that the subscription reads, or has read.
func (s *Source) Topics() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.topics))
}

func (s *Source) allTopics() []*topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.topics))
}

// startUnrecorded reports whether a restart might choose a later start than this subscription has, and a commit could prevent that.
func (t *topic) startUnrecorded() bool {
	return t.start.store != nil && !t.source.config.Manual && t.start.unrecorded()
}

// commitUnclaimedStarts commits the start of each partition that has no commit,
// from outside the group. The broker refuses that while the group has members.
func (t *topic) commitUnclaimedStarts() error {
	if !t.startUnrecorded() {
		return nil
	}
	control := t.source.hub.control
	found, err := control.Lookup(conn.Question{Topics: []string{t.name}}) // sarama would spend its retries on a missing topic.
	if err != nil || errors.Is(found[t.name].Err, sarama.ErrUnknownTopicOrPartition) {
		return err
	}
	partitions, err := control.Partitions(t.name)
	if err != nil {
		return err
	}
	origins, err := t.start.origins(partitions...)
	starts := map[offsets.TopicPartition]commit.Commit{}
	for partition, origin := range origins {
		if !origin.committed {
			starts[offsets.TopicPartition{Topic: t.name, Partition: partition}] = commit.Commit{Commit: origin.Commit, Began: t.start.beginning()}
		}
	}
	if len(starts) == 0 {
		return err
	}

	failures, err := t.start.store.WriteFromOutside(starts)
	for p := range starts {
		if failures[p] == nil {
			origins[p.Partition].report(t.source.config.partitionLogger(t.name, p.Partition), t.source.config.Group)
		}
	}
	return err
}
