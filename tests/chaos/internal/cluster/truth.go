package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// Truth reads what Kafka holds of a scenario. It decodes the dead letters by docs/dead-letter-format.md.
func (c *Cluster) Truth(ctx context.Context, group workload.Group) (truth history.History, err error) {
	if err := Retry(ctx, func() (err error) {
		truth.Ends, err = c.Ends(ctx, group)
		return err
	}); err != nil {
		return truth, err
	}
	for topic := range group.Topics {
		records, err := c.Records(ctx, group, topic)
		if err != nil {
			return truth, err
		}
		truth.Records = append(truth.Records, records...)
	}
	if err := c.readGroup(ctx, group, &truth); err != nil {
		return truth, err
	}
	resolutions, err := c.resolutions(ctx, stateOf(group))
	if err != nil {
		return truth, err
	}
	err = c.read(ctx, group.Queue(), func(r *kgo.Record) error {
		letter, err := decodeLetter(r, group)
		letter.Resolution, letter.Resolved = resolutions[letter.Entry].How, resolutions[letter.Entry].stored
		truth.Letters = append(truth.Letters, letter)
		return err
	})
	return truth, err
}

// KeepCommits sees to it that no commit is compacted away before Truth reads it. It fails until a group has committed.
func (c *Cluster) KeepCommits(ctx context.Context) error {
	return c.configure(ctx, offsetsTopic, "min.compaction.lag.ms", strconv.FormatInt((24*time.Hour).Milliseconds(), 10))
}

// TimeResolutions makes the queue's state say when it was stored, for Truth. It fails until the group has parked.
func (c *Cluster) TimeResolutions(ctx context.Context, group workload.Group) error {
	return c.configure(ctx, stateOf(group), "message.timestamp.type", "LogAppendTime")
}

// Records reads the group's topic that has the given index.
func (c *Cluster) Records(ctx context.Context, group workload.Group, topic int) (records []history.Record, err error) {
	err = c.read(ctx, group.Topics[topic], func(r *kgo.Record) error {
		id, err := workload.ParseID(r.Value)
		place := history.Place{Partition: workload.Number(topic, r.Partition), Offset: r.Offset}
		records = append(records, history.Record{Place: place, ID: id, Key: string(r.Key)})
		return err
	})
	return records, err
}

func stateOf(group workload.Group) string { return group.Queue() + ".state" }

// resolution is the last word on how an entry was resolved, and the time of the first.
type resolution struct {
	How    history.Resolution
	stored history.Time
}

func (c *Cluster) resolutions(ctx context.Context, topic string) (map[string]resolution, error) {
	byEntry := map[string]resolution{}
	return byEntry, c.read(ctx, topic, func(r *kgo.Record) error {
		_, rest, _ := strings.Cut(string(r.Key), "/")
		entry, resolved := strings.CutSuffix(rest, "/resolved")
		if !resolved {
			return nil
		}
		fact := resolution{stored: cmp.Or(byEntry[entry].stored, timeOf(r).Add(time.Millisecond))}
		err := json.Unmarshal(r.Value, &fact)
		byEntry[entry] = fact
		return err
	})
}

func decodeLetter(r *kgo.Record, group workload.Group) (history.Letter, error) {
	headers := map[string]string{}
	for _, h := range r.Headers {
		headers[h.Key] = string(h.Value)
	}
	id, badID := workload.ParseID(r.Value)
	topic, badTopic := group.Index(headers["millrace-dlq-topic"])
	partition, badPartition := strconv.ParseInt(headers["millrace-dlq-partition"], 10, 32)
	offset, badOffset := strconv.ParseInt(headers["millrace-dlq-offset"], 10, 64)
	parked, badTime := time.Parse(time.RFC3339Nano, headers["millrace-dlq-failed-at"])
	place := history.Place{Partition: workload.Number(topic, int32(partition)), Offset: offset}
	letter := history.Letter{
		Of:     history.Record{Place: place, ID: id, Key: string(r.Key)},
		Entry:  fmt.Sprintf("%d-%d", r.Partition, r.Offset),
		Parked: history.Time(parked.UnixNano()),
		Held:   headers["millrace-dlq-held"] == "true",
	}
	badStamp := json.Unmarshal([]byte(headers[history.StampHeader]), &letter.Stamp)
	return letter, errors.Join(badID, badTopic, badPartition, badOffset, badTime, badStamp)
}

// read visits a topic's records, up to its present ends. A topic that does not exist has none.
func (c *Cluster) read(ctx context.Context, topic string, visit func(*kgo.Record) error) error {
	var ends []int64
	if err := Retry(ctx, func() (err error) {
		if ends, err = c.Offsets(ctx, topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil
		}
		return err
	}); err != nil {
		return err
	}
	unread := map[int32]int64{}
	for partition, end := range ends {
		if end > 0 {
			unread[int32(partition)] = end
		}
	}
	client, err := c.connect(kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("cannot read %s: %w", topic, err)
		}
		for _, r := range fetches.Records() {
			if err := visit(r); err != nil {
				return fmt.Errorf("%s/%d at offset %d: %w", topic, r.Partition, r.Offset, err)
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	return nil
}
