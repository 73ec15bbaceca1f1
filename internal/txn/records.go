package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/produce"
)

// requestBytes is the size at which a request takes no more batches.
const requestBytes = 1 << 20

// queue is the records of a transaction for one partition.
type queue struct {
	offsets.TopicPartition
	records  []*Record // those that are not yet written
	sequence int32     // of the first of them
	most     int       // how many the next batch may have
	sent     int       // how many the batch on its way has
	refused  map[*Record]error
}

// addRecords writes the records, in their order within each partition.
func (s *session) addRecords(ctx context.Context, records []*Record) error {
	if len(records) == 0 {
		return nil
	}
	queues := map[offsets.TopicPartition]*queue{}
	for _, r := range records {
		p := offsets.TopicPartition{Topic: r.Topic, Partition: r.Partition}
		if queues[p] == nil {
			queues[p] = &queue{TopicPartition: p, sequence: s.sequences[p], most: len(records), refused: map[*Record]error{}}
		}
		queues[p].records = append(queues[p].records, r)
	}
	err := s.addPartitions(ctx, queues)
	if err == nil {
		err = s.write(queues)
	}

	refused := map[*Record]error{}
	for p, q := range queues {
		s.sequences[p] = q.sequence
		maps.Copy(refused, q.refused)
	}
	if len(refused) > 0 {
		return &Refusal{Records: refused}
	}
	return err
}

func (s *session) addPartitions(ctx context.Context, queues map[offsets.TopicPartition]*queue) error {
	partitions := map[string][]int32{}
	for p := range queues {
		partitions[p.Topic] = append(partitions[p.Topic], p.Partition)
	}
	return s.askCoordinator(ctx, func(coordinator *sarama.Broker) error {
		response, err := coordinator.AddPartitionsToTxn(&sarama.AddPartitionsToTxnRequest{
			Version: 1, TransactionalID: s.ID, ProducerID: s.producerID, ProducerEpoch: s.epoch, TopicPartitions: partitions,
		})
		if err != nil {
			return err
		}
		for topic, answers := range response.Errors {
			for _, answer := range answers {
				q := queues[offsets.TopicPartition{Topic: topic, Partition: answer.Partition}]
				if q == nil || answer.Err == sarama.ErrNoError {
					continue
				}
				if answer.Err == sarama.ErrTopicAuthorizationFailed || answer.Err == sarama.ErrUnknownTopicOrPartition && s.staysMissing(ctx, q.TopicPartition) {
					q.refuseAll(nameWriteACL(answer.Err))
				}
				if err == nil || answer.Err != sarama.ErrOperationNotAttempted {
					err = q.name(answer.Err)
				}
			}
		}
		return err
	})
}

// staysMissing tells a partition that is gone from one that is too new for the coordinator to know.
func (s *session) staysMissing(ctx context.Context, p offsets.TopicPartition) bool {
	t := s.topic(p.Topic)
	if known := t.known.Load(); known != nil && known.Err == nil && p.Partition < known.Partitions {
		t.known.CompareAndSwap(known, nil)
	}
	facts, _ := t.facts(ctx, false)
	return facts != nil && p.Partition >= facts.Partitions
}

// write sends to the leaders side by side, one request at a time to each.
func (s *session) write(queues map[offsets.TopicPartition]*queue) error {
	byLeader := map[*sarama.Broker][]*queue{}
	for _, q := range queues {
		leader, err := s.brokers.Leader(q.Topic, q.Partition)
		if err != nil {
			return q.name(err)
		}
		byLeader[leader] = append(byLeader[leader], q)
	}
	searchEnd := time.Now().Add(s.Timeout / 2) // The refusals that are found by then must not be lost to the timeout.
	var leaders errgroup.Group
	for leader, led := range byLeader {
		leaders.Go(func() error {
			for len(led) > 0 {
				if err := s.send(leader, led); err != nil {
					return err
				}
				led = slices.DeleteFunc(led, func(q *queue) bool { return len(q.records) == 0 || len(q.refused) > 0 && time.Now().After(searchEnd) })
			}
			return nil
		})
	}
	return leaders.Wait()
}

// send makes one request, with a batch of each of the first queues.
func (s *session) send(leader *sarama.Broker, queues []*queue) error {
	request := &sarama.ProduceRequest{
		Version: 8, TransactionalID: &s.ID, RequiredAcks: sarama.WaitForAll, Timeout: int32(s.Timeout.Milliseconds()),
	}
	n := 0
	for size := 0; n < len(queues) && size < requestBytes; n++ {
		batch, bytes := s.nextBatch(queues[n])
		request.AddBatch(queues[n].Topic, queues[n].Partition, batch)
		size += bytes
	}
	response, err := leader.Produce(request)
	if err != nil {
		return err
	}
	for _, q := range queues[:n] {
		err = cmp.Or(err, q.settle(response.GetBlock(q.Topic, q.Partition)))
	}
	return err
}

func (s *session) nextBatch(q *queue) (batch *sarama.RecordBatch, size int) {
	first, settings := q.records[0], &s.Sarama.Producer
	batch = &sarama.RecordBatch{
		Version: 2, Codec: settings.Compression, CompressionLevel: settings.CompressionLevel,
		ProducerID: s.producerID, ProducerEpoch: s.epoch, FirstSequence: q.sequence, IsTransactional: true,
		FirstTimestamp: first.timestamp, MaxTimestamp: first.timestamp,
	}
	size = produce.BatchHeader
	for i, r := range q.records[:min(q.most, len(q.records))] {
		if i > 0 && size+r.size > first.batchBytes {
			break
		}
		r.content.OffsetDelta, r.content.TimestampDelta = int64(i), r.timestamp.Sub(first.timestamp)
		if r.timestamp.After(batch.MaxTimestamp) {
			batch.MaxTimestamp = r.timestamp
		}
		batch.Records, size = append(batch.Records, &r.content), size+r.size
	}
	q.sent = len(batch.Records)
	batch.LastOffsetDelta = int32(q.sent - 1)
	return batch, size
}

// settle takes the answer to a batch. A refused batch uses up no sequence number, so it is sent again in halves until the records at fault are alone.
func (q *queue) settle(answer *sarama.ProduceResponseBlock) error {
	if answer == nil {
		return q.name(sarama.ErrIncompleteResponse)
	}
	switch err := conn.Refusal(answer.Err); {
	case err == nil:
		for i, r := range q.records[:q.sent] {
			r.Offset = answer.Offset + int64(i)
		}
		q.records, q.sequence = q.records[q.sent:], (q.sequence+int32(q.sent))&math.MaxInt32
		q.most = min(2*q.most, len(q.records))
	case errors.Is(err, sarama.ErrTopicAuthorizationFailed):
		q.refuseAll(nameWriteACL(err))
	case !produce.Refused(err):
		return q.name(err)
	case q.sent > 1:
		q.most = q.sent / 2
	default:
		q.refused[q.records[0]], q.records = err, q.records[1:]
	}
	return nil
}

func (q *queue) refuseAll(err error) {
	for _, r := range q.records {
		q.refused[r] = err
	}
	q.records = nil
}

func (q *queue) name(err error) error {
	return fmt.Errorf("topic %s, partition %d: %w", q.Topic, q.Partition, err)
}
