package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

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
	if err := c.readCommitted(ctx, group.Queue(), func(e entry) error {
		letter, err := decodeLetter(e.Record, group)
		resolved := resolutions[letter.Entry]
		letter.In, letter.Resolution, letter.Resolved, letter.ResolvedIn = e.in, resolved.How, resolved.stored, resolved.in
		truth.Letters = append(truth.Letters, letter)
		return err
	}); err != nil {
		return truth, err
	}
	truth.Outputs, err = c.outputs(ctx, group)
	return truth, err
}

func (c *Cluster) outputs(ctx context.Context, group workload.Group) (outputs []history.Output, err error) {
	err = c.readCommitted(ctx, group.Output(), func(e entry) error {
		output := history.Output{Partition: e.Partition, Offset: e.Offset, Key: string(e.Key), In: e.in}
		err := json.Unmarshal(e.Value, &output.Origin)
		outputs = append(outputs, output)
		return err
	})
	return outputs, err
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
	err = c.readCommitted(ctx, group.Topics[topic], func(r entry) error {
		id, err := workload.ParseID(r.Value)
		place := history.Place{Partition: workload.Number(topic, r.Partition), Offset: r.Offset}
		records = append(records, history.Record{Place: place, ID: id, Key: string(r.Key)})
		return err
	})
	return records, err
}

func stateOf(group workload.Group) string { return group.Queue() + ".state" }

// resolution is the last word on how an entry was resolved, and the time and the transaction of the first.
type resolution struct {
	How    history.Resolution
	stored history.Time
	in     history.Transaction
}

func (c *Cluster) resolutions(ctx context.Context, topic string) (map[string]resolution, error) {
	byEntry := map[string]resolution{}
	return byEntry, c.readCommitted(ctx, topic, func(r entry) error {
		_, rest, _ := strings.Cut(string(r.Key), "/")
		id, resolved := strings.CutSuffix(rest, "/resolved")
		if !resolved {
			return nil
		}
		fact, seen := byEntry[id]
		if !seen {
			fact = resolution{stored: timeOf(r.Record).Add(time.Millisecond), in: r.in}
		}
		err := json.Unmarshal(r.Value, &fact)
		byEntry[id] = fact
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
	var badStamp error
	if strings.HasPrefix(headers["millrace-dlq-error"], "skipped by ") {
		letter.Stamp = history.ByOperator
	} else {
		badStamp = json.Unmarshal([]byte(headers[history.StampHeader]), &letter.Stamp)
	}
	return letter, errors.Join(badID, badTopic, badPartition, badOffset, badTime, badStamp)
}
