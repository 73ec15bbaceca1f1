// Package logread reads a partition up to a known end.
//
// Waiting for the record before the end does not work: that offset may be a
// transaction marker, an aborted record or a compacted hole, and sarama's
// consumer shows none of them. A raw fetch does, so a Reader always knows its
// position, and never takes silence for the end.
package logread

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/fetch"
)

// errNotYet means that the broker's answer did not move the Reader on.
var errNotYet = errors.New("the broker returned nothing, though the partition goes on")

// Ends returns the partitions' ends that it could get, and why it could not get
// the others. With ReadCommitted, an open transaction lies after the end;
// Client.GetOffset would ignore that.
func Ends(client sarama.Client, topic string, partitions ...int32) (map[int32]int64, error) {
	ends := map[int32]int64{}
	if !client.Config().Version.IsAtLeast(sarama.V0_10_1_0) { // too old for the admin's request
		for _, partition := range partitions {
			end, err := client.GetOffset(topic, partition, sarama.OffsetNewest)
			if err != nil {
				return ends, err
			}
			ends[partition] = end
		}
		return ends, nil
	}

	admin, err := sarama.NewClusterAdminFromClient(client) // closing it would close the client
	if err != nil {
		return nil, err
	}
	query := map[int32]int64{}
	for _, partition := range partitions {
		query[partition] = sarama.OffsetNewest
	}
	results, err := admin.ListOffsets(map[string]map[int32]int64{topic: query},
		&sarama.ListOffsetsOptions{IsolationLevel: client.Config().Consumer.IsolationLevel})
	for _, partition := range partitions {
		result := results[topic][partition]
		if result == nil {
			if leader, err := client.Leader(topic, partition); err == nil {
				_ = leader.Close() // sarama keeps a connection that has timed out
			}
			continue
		}
		if result.Err == nil || errors.Is(result.Err, sarama.ErrNoError) {
			ends[partition] = result.Offset
		} else {
			err = fmt.Errorf("partition %d: %w", partition, result.Err)
		}
	}
	if err != nil {
		_ = client.RefreshMetadata(topic) // for the next try
	}
	return ends, err
}

// Reader reads the offsets from Next up to End, as the client's isolation level shows them.
type Reader struct {
	Client    sarama.Client
	Topic     string
	Partition int32
	Next, End int64
	// FetchBytes is the size of one fetch. The broker returns a larger batch whole.
	FetchBytes int32
	// OnDeleted, which may be nil, is told when the log no longer holds Next and begins at
	// oldest. The Reader goes on from there, unless it returns an error.
	OnDeleted func(oldest int64) error
}

// Done reports whether everything before End has been returned.
func (r *Reader) Done() bool { return r.Next >= r.End }

// Fetch returns the next records, perhaps none, and moves Next on. The records
// share memory. After an error nothing has moved; see Retriable.
func (r *Reader) Fetch() ([]sarama.ConsumerMessage, error) {
	records, err := r.fetch()
	if err != nil {
		if Retriable(err) && !errors.Is(err, errNotYet) {
			_ = r.Client.RefreshMetadata(r.Topic) // the leader may have moved
		}
		return nil, fmt.Errorf("partition %d, offset %d: %w", r.Partition, r.Next, err)
	}
	return records, nil
}

// Exhausted reports whether no record is left. It reads up to the first that is, and drops it.
func (r *Reader) Exhausted() (bool, error) {
	for !r.Done() {
		if records, err := r.Fetch(); err != nil || len(records) > 0 {
			return false, err
		}
	}
	return true, nil
}

// Retriable reports whether a request that failed with err may succeed later.
func Retriable(err error) bool {
	for _, final := range []error{
		sarama.ErrTopicAuthorizationFailed, sarama.ErrGroupAuthorizationFailed, sarama.ErrSASLAuthenticationFailed,
		sarama.ErrUnsupportedVersion, sarama.ErrUnsupportedCompressionType, sarama.ErrOffsetOutOfRange,
	} {
		if errors.Is(err, final) {
			return false
		}
	}
	return true
}

func (r *Reader) fetch() ([]sarama.ConsumerMessage, error) {
	block, err := r.request(0)
	if errors.Is(err, sarama.ErrOffsetOutOfRange) {
		return nil, r.skipDeleted()
	}
	if err != nil {
		return nil, err
	}

	switch records, next, partial := r.decode(block); {
	case next > r.Next:
		r.Next = min(next, r.End)
		return records, nil
	case partial || len(block.RecordsSet) > 0: // only part of a batch, from a broker that does not return it whole
		if r.FetchBytes >= sarama.MaxResponseSize/2 {
			return nil, errNotYet
		}
		r.FetchBytes *= 2
		return nil, nil
	default:
		return nil, r.skipHole(block)
	}
}

// decode returns the block's visible records from Next up to End, and what fetch.Walk does.
func (r *Reader) decode(block *sarama.FetchResponseBlock) (records []sarama.ConsumerMessage, next int64, partial bool) {
	count := 0
	for _, set := range block.RecordsSet {
		if set.RecordBatch != nil {
			count += len(set.RecordBatch.Records)
		}
	}
	records = make([]sarama.ConsumerMessage, 0, count)
	next, partial = fetch.Walk(block, r.Client.Config().Consumer.IsolationLevel, r.Next, r.End, func(offset, millis int64, record *sarama.Record) {
		// Clipped, or an append would overwrite the next record.
		for _, header := range record.Headers {
			header.Key, header.Value = slices.Clip(header.Key), slices.Clip(header.Value)
		}
		records = append(records, sarama.ConsumerMessage{
			Topic: r.Topic, Partition: r.Partition, Offset: offset, Timestamp: fetch.Timestamp(millis),
			Key: slices.Clip(record.Key), Value: slices.Clip(record.Value), Headers: record.Headers,
		})
	})
	return records, next, partial
}

// Await returns when the partition goes beyond offset, or after wait. It holds the leader's connection meanwhile.
func Await(client sarama.Client, topic string, partition int32, offset int64, wait time.Duration) error {
	r := Reader{Client: client, Topic: topic, Partition: partition, Next: offset, FetchBytes: 1}
	_, err := r.request(wait)
	if err != nil {
		_ = client.RefreshMetadata(topic) // the leader may have moved
	}
	return err
}

func (r *Reader) request(wait time.Duration) (*sarama.FetchResponseBlock, error) {
	config := r.Client.Config()
	if !config.Version.IsAtLeast(sarama.V0_11_0_0) {
		return nil, fmt.Errorf("reading to the end needs sarama's Version 0.11 or later: %w", sarama.ErrUnsupportedVersion)
	}
	request := fetch.NewRequest(config, 10) // the last that always reads from the leader
	// Only the partition's limit is to cut the response: at the request's, kfake leaves out the aborted transactions.
	request.MaxBytes = sarama.MaxResponseSize
	if wait > 0 {
		request.MinBytes, request.MaxWaitTime = 1, int32(wait.Milliseconds())
	}
	leader, epoch, err := r.Client.LeaderAndEpoch(r.Topic, r.Partition)
	if err != nil {
		return nil, err
	}
	request.AddBlock(r.Topic, r.Partition, r.Next, r.FetchBytes, epoch)

	response, err := leader.Fetch(request)
	if err != nil {
		_ = leader.Close() // sarama keeps a connection that has timed out
		return nil, err
	}
	block := response.GetBlock(r.Topic, r.Partition)
	switch {
	case block == nil: // throttled
		return nil, errNotYet
	case block.Err != sarama.ErrNoError:
		return nil, block.Err
	}
	return block, nil
}

func (r *Reader) skipDeleted() error {
	oldest, err := r.Client.GetOffset(r.Topic, r.Partition, sarama.OffsetOldest)
	if err != nil {
		return err
	}
	if oldest <= r.Next {
		return fmt.Errorf("the log has shrunk, or the topic was recreated: %w", sarama.ErrOffsetOutOfRange)
	}
	if r.OnDeleted != nil {
		if err := r.OnDeleted(oldest); err != nil {
			return err
		}
	}
	r.Next = min(oldest, r.End)
	return nil
}

// skipHole deals with an answer that has no batch at all. Compaction can leave
// nothing before the log's end. But a slow read from tiered storage looks the
// same, so this counts as proof only on a compacted topic, which is never tiered.
func (r *Reader) skipHole(block *sarama.FetchResponseBlock) error {
	if fetch.VisibleEnd(block, r.Client.Config().Consumer.IsolationLevel) < r.End { // a new leader that has not caught up
		return errNotYet
	}
	policy, err := conn.TopicSetting(r.Client, r.Topic, "cleanup.policy")
	if err != nil {
		return fmt.Errorf("%w, and whether it is compacted cannot be asked: %s", errNotYet, err.Error())
	}
	if !strings.Contains(policy, "compact") {
		return errNotYet
	}
	if fetch.SeesEmptyBatches() {
		r.Next = r.End
	} else {
		r.Next++ // perhaps an empty batch, with records after it
	}
	return nil
}
