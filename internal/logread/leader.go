package logread

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/offsets"
)

// holeWait is how long a broker gets to find a record where there seems to be none.
const holeWait = 200 * time.Millisecond

// leader is the broker that leads a partition in one epoch. It refuses every fetch once another does.
type leader struct {
	client    Client
	topic     string
	partition int32
	broker    *sarama.Broker
	epoch     int32
	isolation sarama.IsolationLevel
}

func findLeader(client Client, topic string, partition int32) (l leader, err error) {
	l = leader{client: client, topic: topic, partition: partition, isolation: client.Config().Consumer.IsolationLevel}
	l.broker, l.epoch, err = client.LeaderAndEpoch(topic, partition)
	return l, err
}

// fetch asks for size bytes from an offset on. The first batch comes whole.
func (l leader) fetch(offset int64, size int32, wait time.Duration) (*sarama.FetchResponseBlock, error) {
	response, err := l.request(wait, func(request *sarama.FetchRequest) { request.AddBlock(l.topic, l.partition, offset, size, l.epoch) })
	if err != nil {
		return nil, err
	}
	return l.blockOf(response)
}

// request sends the broker a fetch of the partitions that addBlocks names.
func (l leader) request(wait time.Duration, addBlocks func(*sarama.FetchRequest)) (*sarama.FetchResponse, error) {
	config := l.client.Config()
	if !config.Version.IsAtLeast(sarama.V0_11_0_0) {
		return nil, fmt.Errorf("reading to the end needs sarama's Version 0.11 or later: %w", sarama.ErrUnsupportedVersion)
	}
	request := conn.NewFetchRequest(config, 10) // the last that always reads from the leader
	// Only the partition's limit is to cut the response: at the request's, kfake leaves out the aborted transactions.
	request.MaxBytes, request.Isolation = sarama.MaxResponseSize, l.isolation
	if wait > 0 {
		request.MinBytes, request.MaxWaitTime = 1, int32(wait.Milliseconds())
	}
	addBlocks(request)

	response, err := l.broker.Fetch(request)
	if err != nil {
		conn.Hangup(l.broker)
	}
	return response, err
}

func (l leader) blockOf(response *sarama.FetchResponse) (*sarama.FetchResponseBlock, error) {
	block := response.GetBlock(l.topic, l.partition)
	switch {
	case block == nil: // throttled
		return nil, errNotYet
	case block.Err != sarama.ErrNoError:
		return nil, block.Err
	}
	return block, nil
}

// batchAt returns the offsets and the epoch of the first batch that holds an offset or follows it, whatever
// became of its transaction. For batches that compaction has emptied, From equals To. To is zero if the broker returns nothing.
func (l leader) batchAt(offset int64, wait time.Duration) (offsets.Epoch, error) {
	l.isolation = sarama.ReadUncommitted
	block, err := l.fetch(offset, 1, wait)
	if err != nil {
		return offsets.Epoch{}, err
	}
	if len(block.RecordsSet) > 0 && block.RecordsSet[0].RecordBatch != nil {
		batch := block.RecordsSet[0].RecordBatch
		return offsets.Epoch{Number: batch.PartitionLeaderEpoch, From: batch.FirstOffset, To: batch.LastOffset() + 1}, nil
	}
	w := fetch.Walk(block, fetch.Span{Room: math.MaxInt}, nil) // an empty span, so nothing is visited
	if w.Next <= offset && w.Partial {
		return offsets.Epoch{}, errNotYet
	}
	if len(block.RecordsSet) == 0 {
		offset = w.Next
	}
	return offsets.Epoch{Number: offsets.NoEpoch, From: offset, To: w.Next}, nil
}

// lacks reports whether the leader says that its log does not reach an offset, or begins after it.
func (l leader) lacks(offset int64) bool {
	_, err := l.batchAt(offset, 0)
	return errors.Is(err, sarama.ErrOffsetOutOfRange)
}

// proveHole returns nil if no batch lies from one offset up to another, after a fetch there came back empty.
//
// Compaction can leave nothing before a log's end. But a slow read from tiered storage gets the same
// answer, and some vendors tier compacted topics. So the topic must be compacted, and the broker must show that it
// has nothing at either end of the hole, both before and after it shows that it can serve the oldest record.
func (l leader) proveHole(from, to int64) error {
	policy, err := conn.TopicSetting(l.client, l.topic, "cleanup.policy")
	if err != nil {
		return fmt.Errorf("%w, and whether it is compacted cannot be asked: %s", errNotYet, err.Error())
	}
	if !strings.Contains(policy, "compact") {
		return errNotYet
	}
	first, err := l.client.GetOffset(l.topic, l.partition, 0) // by time, so it is a record's offset, or -1
	if err != nil {
		return err
	}
	if first >= from && first < to {
		return errNotYet
	}

	probes := []int64{to - 1, from, first, to - 1, from}
	for _, offset := range probes {
		if offset < 0 || offset >= to {
			continue
		}
		batch, err := l.batchAt(offset, holeWait)
		if err != nil {
			return err
		}
		if served, inHole := batch.To > offset, offset >= from; served == inHole {
			return errNotYet // what it has now served, the caller gets at its next try
		}
	}
	return nil
}
