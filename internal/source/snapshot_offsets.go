package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// smallestFetch keeps a snapshot of many partitions from fetching record by record.
const smallestFetch = 32 << 10

// plan returns a reader for each partition.
func (s *Snapshot) plan(ctx context.Context) ([]*logread.Reader, error) {
	client, config := s.client, s.config
	start, err := pinStart(client, config, s.topic, nil)
	if err != nil {
		return nil, err
	}
	ends, err := topicEnds(ctx, client, s.topic)
	if err != nil {
		return nil, err
	}
	partitions := slices.Sorted(maps.Keys(ends))

	s.start = start
	if config.Group != "" {
		start.store = commit.NewStore(client, config.Group, config.Sarama, config.topicLogger(s.topic))
		if err := enterFromOutside(ctx, start.store); err != nil {
			return nil, fmt.Errorf("group %q: %w", config.Group, err)
		}
	}
	origins, err := persist(ctx, func() (map[int32]origin, error) { return start.origins(partitions...) })
	if err != nil {
		return nil, err
	}

	// A partition holds two fetches, which are somewhat larger once packed.
	fetchBytes := min(int(config.Sarama.Consumer.Fetch.Default), max(config.MaxBufferedBytes/3/max(1, len(partitions)), smallestFetch))
	var readers []*logread.Reader
	for _, partition := range partitions {
		reader := &logread.Reader{
			Client: client, Topic: s.topic, Partition: partition,
			Next: origins[partition].Offset, End: ends[partition], Log: origins[partition].Log, FetchBytes: int32(fetchBytes),
		}
		logger := config.partitionLogger(s.topic, partition)
		origins[partition].report(logger, config.Group)
		reader.OnDeleted = func(oldest int64) error {
			err := config.mayReset(reader.Next)
			if err == nil {
				logReset(logger, reader.Next, oldest)
			}
			return err
		}
		if reader.Next > reader.End {
			if _, err := persist(ctx, func() (struct{}, error) { return struct{}{}, s.rewindIfBeyondTheLog(start, reader) }); err != nil {
				return nil, err
			}
		}
		readers = append(readers, reader)
	}
	return readers, nil
}

// rewindIfBeyondTheLog deals with a commit that belongs to an earlier topic of the same name.
func (s *Snapshot) rewindIfBeyondTheLog(start *start, r *logread.Reader) error {
	err := start.reaches(offsets.Commit{Offset: r.Next, Log: r.Log}, r.Partition)
	if changed, ok := errors.AsType[*logread.Changed](err); ok {
		return s.follow(r, changed)
	}
	return err
}

// Commit stores every partition's position, within the Snapshot's timeout. It may run beside the reading, and after it has ended.
func (s *Snapshot) Commit(ctx context.Context) error {
	positions := map[offsets.TopicPartition]commit.Commit{}
	for _, c := range s.cursors {
		c.mu.Lock()
		position := offsets.Commit{Offset: c.position.Load(), Log: c.log}
		c.mu.Unlock()
		positions[offsets.TopicPartition{Topic: s.topic, Partition: c.partition}] = commit.Commit{Commit: position, Began: s.start.beginning()}
	}
	client, err := newClient(s.config.Config)
	if err != nil {
		return err
	}
	defer client.Release()

	store := s.start.store.Through(client)
	ctx, cancel := conn.Within(ctx, s.timeout)
	defer cancel()
	retrying, cancel := context.WithTimeout(ctx, commit.Timeout)
	defer cancel()
	return client.Do(ctx, func() error {
		for backoff := retry.NewBackoff(0, time.Second); ; {
			_, err := store.WriteFromOutside(positions)
			if !conn.CoordinatorAway(err) || !backoff.Wait(retrying.Done()) {
				return err
			}
		}
	})
}

// enterFromOutside tries again after any failure but the answer that the group has members.
func enterFromOutside(ctx context.Context, store *commit.Store) error {
	refusal, err := persist(ctx, func() (refusal, err error) {
		err = store.EnterFromOutside()
		if errors.Is(err, commit.ErrGroupInUse) {
			return err, nil
		}
		return nil, err
	})
	return errors.Join(refusal, err)
}
