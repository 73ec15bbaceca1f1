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
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/offsets"
)

// identifyEvery lets fetches that follow each other closely share the question for the topic's id. The last fetch always asks.
const identifyEvery = 10 * time.Millisecond

// errNotYet means that the broker's answer did not move the Reader on.
var errNotYet = errors.New("the broker returned nothing, though the partition goes on")

// Client is a *conn.Client.
type Client interface {
	sarama.Client
	Identify(broker *sarama.Broker, topic string, maxAge time.Duration) (offsets.Topic, error)
}

// Reader reads the offsets from Next up to End, as the client's isolation level shows them.
type Reader struct {
	Client    Client
	Topic     string
	Partition int32
	Next, End int64
	// Log is the log that Next belongs to, and Fetch keeps it up. Fetch notices an unclean election in any
	// case, and a recreated topic if Log.Topic is set, which costs a request after most fetches.
	Log offsets.Log
	// FetchBytes is the size of one fetch, once it is decompressed. The broker returns a larger batch whole.
	FetchBytes int32
	// Sizer makes the first fetch small. Whoever makes many short Readers of a partition should pass it from one to the next.
	Sizer fetch.Sizer
	// OnDeleted, which may be nil, is told when the log no longer holds Next and begins at
	// oldest. The Reader goes on from there, unless it returns an error.
	OnDeleted func(oldest int64) error

	least  int32 // is what a batch has needed that did not come whole
	alone  bool  // says that the last request failed, perhaps because of another partition
	packer fetch.Packer
}

// Done reports whether everything before End has been returned.
func (r *Reader) Done() bool { return r.Next >= r.End }

// Fetch returns the next records, perhaps none, and moves Next on. The records
// share memory. After an error nothing has moved; see Retriable and Changed.
func (r *Reader) Fetch() ([]sarama.ConsumerMessage, error) { return r.FetchWith(nil) }

// FetchWith is Fetch in a request of the pool's, which may be nil.
func (r *Reader) FetchWith(pool *Pool) (records []sarama.ConsumerMessage, err error) {
	err = r.fetch(pool, func(a answer) (w fetch.Walked) {
		records, w = r.decode(a.block)
		return w
	})
	return records, r.explain(err)
}

// FetchPacked is FetchWith for records that are to pin no response. The runs share no memory but that of the loan, which is the caller's to return.
func (r *Reader) FetchPacked(pool *Pool) (runs []fetch.Run, loan *fetch.Loan, err error) {
	err = r.fetch(pool, func(a answer) fetch.Walked {
		r.packer.Loan = a.loan
		w := fetch.Walk(a.block, r.span(), r.packer.Add)
		runs, loan = r.packer.Take()
		return w
	})
	return runs, loan, r.explain(err)
}

// explain adds the Reader's place to an error of fetch, and prepares the next try.
func (r *Reader) explain(err error) error {
	if err == nil {
		return nil
	}
	if Retriable(err) && !errors.Is(err, errNotYet) {
		_ = r.Client.RefreshMetadata(r.Topic) // the leader may have moved
	}
	return fmt.Errorf("partition %d, offset %d: %w", r.Partition, r.Next, err)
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

// fetch has walk visit the next records, and moves past them. pool may be nil.
func (r *Reader) fetch(pool *Pool, walk func(answer) fetch.Walked) error {
	l, err := findLeader(r.Client, r.Topic, r.Partition)
	if err != nil {
		return err
	}
	if r.Log.NeedsCheck(l.epoch) {
		if _, err := l.compare(r.Log); err != nil {
			return err
		}
	}
	size := max(r.Sizer.Trim(r.Sizer.Size(r.FetchBytes)), r.least)
	a := r.ask(l, pool, size)
	defer a.loan.Return()
	err = a.err
	if errors.Is(err, sarama.ErrOffsetOutOfRange) {
		return r.skipDeleted()
	}
	if err == nil && r.Log.Topic.ID != "" {
		maxAge := time.Since(a.at)
		if !fetch.Reaches(a.block, r.End) {
			maxAge += identifyEvery
		}
		_, err = l.compareTopic(r.Log, maxAge)
	}
	if err != nil {
		return err
	}

	switch w := walk(a); {
	case w.Next > r.Next:
		r.Sizer.Learn(size, int(r.FetchBytes), w, w.Next < fetch.VisibleEnd(a.block, l.isolation))
		if w.Compressed && w.Bytes > int(r.FetchBytes) { // Much of that answer was decompressed only to be dropped.
			r.least /= int32(max(w.Batches, 1))
		}
		r.Next = min(w.Next, r.End)
		r.Log = w.Log.Read(r.Log.Topic, l.epoch, r.Next)
		return nil
	case a.shared && size <= r.FetchBytes/2: // The next batch may be larger.
		r.least = 2 * size
		return r.fetch(pool, walk)
	case a.shared: // Only a request for this partition alone shows why nothing came.
		return r.fetch(nil, walk)
	case w.Partial || len(a.block.RecordsSet) > 0: // only part of a batch, from a broker that does not return it whole
		if size >= sarama.MaxResponseSize/2 {
			return errNotYet
		}
		r.least = 2 * size
		return nil
	default:
		return r.skipNothing(l, a.block)
	}
}

func (r *Reader) ask(l leader, pool *Pool, size int32) (a answer) {
	if pool == nil || r.alone {
		a.block, a.err = l.fetch(r.Next, size, 0)
		a.at = time.Now()
	} else {
		a = pool.fetch(l, r.Next, size)
	}
	r.alone = a.err != nil
	return a
}

func (r *Reader) span() fetch.Span {
	return fetch.Span{Isolation: r.Client.Config().Consumer.IsolationLevel, From: r.Next, To: r.End, Room: int(r.FetchBytes), Log: r.Log}
}

// decode returns the block's visible records from Next up to End.
func (r *Reader) decode(block *sarama.FetchResponseBlock) ([]sarama.ConsumerMessage, fetch.Walked) {
	count := 0
	for _, set := range block.RecordsSet {
		if set.RecordBatch != nil {
			count += len(set.RecordBatch.Records)
		}
	}
	const smallestRecord = 8 // so that a fetch which is mostly dropped reserves little
	records := make([]sarama.ConsumerMessage, 0, min(count, int(r.FetchBytes)/smallestRecord))
	w := fetch.Walk(block, r.span(), func(offset, millis int64, record *sarama.Record) {
		// Clipped, or an append would overwrite the next record.
		for _, header := range record.Headers {
			header.Key, header.Value = slices.Clip(header.Key), slices.Clip(header.Value)
		}
		records = append(records, sarama.ConsumerMessage{
			Topic: r.Topic, Partition: r.Partition, Offset: offset, Timestamp: fetch.Timestamp(millis),
			Key: slices.Clip(record.Key), Value: slices.Clip(record.Value), Headers: record.Headers,
		})
	})
	return records, w
}

func (r *Reader) skipDeleted() error {
	oldest, err := Locate(r.Client, r.Topic, r.Partition, r.Log, r.Next)
	if err == nil && r.OnDeleted != nil {
		err = r.OnDeleted(oldest)
	}
	if err == nil {
		r.Next = min(oldest, r.End)
	}
	return err
}

// skipNothing deals with an answer that has no batch at all.
func (r *Reader) skipNothing(l leader, block *sarama.FetchResponseBlock) error {
	if fetch.VisibleEnd(block, l.isolation) < r.End {
		// A new leader may only have to catch up. Then it knows End, though it does not serve it yet.
		if r.End != math.MaxInt64 && block.HighWaterMarkOffset <= r.Next && l.lacks(r.End) {
			return &Changed{At: r.Next, Log: r.Log}
		}
		return errNotYet
	}
	if err := l.proveHole(r.Next, r.End); err != nil {
		return err
	}
	if conn.SeesEmptyBatches() {
		r.Next = r.End
	} else {
		r.Next++ // perhaps an empty batch, with records after it
	}
	return nil
}

// Await returns when the partition goes beyond offset, or after wait. It holds the leader's connection meanwhile.
func Await(client Client, topic string, partition int32, offset int64, wait time.Duration) error {
	l, err := findLeader(client, topic, partition)
	if err == nil {
		_, err = l.fetch(offset, 1, wait)
	}
	if err != nil {
		_ = client.RefreshMetadata(topic) // the leader may have moved
	}
	return err
}
