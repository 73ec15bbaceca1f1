package cluster

import (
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
func (c *Cluster) Truth(ctx context.Context, topic string) (truth history.History, err error) {
	if err := Retry(ctx, func() (err error) {
		truth.Ends, err = c.Ends(ctx, topic)
		return err
	}); err != nil {
		return truth, err
	}
	if err := c.read(ctx, topic, func(r *kgo.Record) error {
		id, err := workload.ParseID(r.Value)
		place := history.Place{Partition: r.Partition, Offset: r.Offset}
		truth.Records = append(truth.Records, history.Record{Place: place, ID: id, Key: string(r.Key)})
		return err
	}); err != nil {
		return truth, err
	}
	resolutions, err := c.resolutions(ctx, workload.QueueOf(topic)+".state")
	if err != nil {
		return truth, err
	}
	err = c.read(ctx, workload.QueueOf(topic), func(r *kgo.Record) error {
		letter, err := decodeLetter(r)
		letter.Resolution = resolutions[letter.Entry]
		truth.Letters = append(truth.Letters, letter)
		return err
	})
	return truth, err
}

func (c *Cluster) resolutions(ctx context.Context, topic string) (map[string]history.Resolution, error) {
	byEntry := map[string]history.Resolution{}
	return byEntry, c.read(ctx, topic, func(r *kgo.Record) error {
		_, rest, _ := strings.Cut(string(r.Key), "/")
		entry, resolved := strings.CutSuffix(rest, "/resolved")
		if !resolved {
			return nil
		}
		var fact struct{ How history.Resolution }
		err := json.Unmarshal(r.Value, &fact)
		byEntry[entry] = fact.How
		return err
	})
}

func decodeLetter(r *kgo.Record) (history.Letter, error) {
	headers := map[string]string{}
	for _, h := range r.Headers {
		headers[h.Key] = string(h.Value)
	}
	id, badID := workload.ParseID(r.Value)
	partition, badPartition := strconv.ParseInt(headers["millrace-dlq-partition"], 10, 32)
	offset, badOffset := strconv.ParseInt(headers["millrace-dlq-offset"], 10, 64)
	parked, badTime := time.Parse(time.RFC3339Nano, headers["millrace-dlq-failed-at"])
	letter := history.Letter{
		Of:     history.Record{Place: history.Place{Partition: int32(partition), Offset: offset}, ID: id, Key: string(r.Key)},
		Entry:  fmt.Sprintf("%d-%d", r.Partition, r.Offset),
		Parked: history.Time(parked.UnixNano()),
		Held:   headers["millrace-dlq-held"] == "true",
	}
	badStamp := json.Unmarshal([]byte(headers[history.StampHeader]), &letter.Stamp)
	return letter, errors.Join(badID, badPartition, badOffset, badTime, badStamp)
}

// read visits a topic's records, up to its present ends. A topic that does not exist has none.
func (c *Cluster) read(ctx context.Context, topic string, visit func(*kgo.Record) error) error {
	var ends []int64
	if err := Retry(ctx, func() (err error) {
		if ends, err = c.ends(ctx, topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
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
