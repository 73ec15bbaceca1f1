package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// A leader that has moved is looked for quietTries times, after pauses that double from firstPause, before that counts as a fault.
	quietTries, firstPause = 4, 50 * time.Millisecond
	// recheck is how often a stream compares its broker with the client's metadata. A leader that is cut off does not know it.
	recheck = 10 * time.Second

	// shunFor is how long a stream reads from the leader after a replica has failed it, and by the first line after the spare one has.
	shunFor = 10 * time.Minute

	// singleFetches is how many sound batches are fetched one by one after an answer that could not be decoded.
	singleFetches = 16

	noReplica = -1
)

// ErrOtherLog is the error of a Stream whose partition no longer has the log that was being read.
var ErrOtherLog = errors.New("the partition's log is not the one that was being read")

var (
	errRerouted = errors.New("the partition is to be read from another broker")
	errCutOff   = errors.New("the broker returns only part of the next batch; is it above Consumer.Fetch.MaxBytes?")
)

// OutOfRange is the error of a Stream whose offset the broker says it does not have.
type OutOfRange int64

func (o OutOfRange) Error() string {
	return fmt.Sprintf("offset %d: %v", int64(o), sarama.ErrOffsetOutOfRange)
}
func (OutOfRange) Unwrap() error { return sarama.ErrOffsetOutOfRange }

// Fetched is the next of a partition's records.
type Fetched struct {
	Runs      []Run
	Next, End int64       // where fetching goes on, and the partition's end
	Log       offsets.Log // that they are from
	Loan      *Loan       // is the reader's to return once the records are finished, and is nil if they are all copies
}

// Want is how much a reader would like of its next fetch. A batch comes whole in any case.
type Want struct {
	Bytes int // is the most to ask the broker for
	Room  int // is what compressed records may take, if that is more than uncompressed ones would
}

// Reader is told of a Stream's progress, one call at a time. Only Check may block.
type Reader interface {
	// Put answers one Request.
	Put(Fetched)
	// Check returns nil if the leader of an epoch has the log, and ErrOtherLog if it has another.
	Check(log offsets.Log, leaderEpoch int32) error
	// Failed is told of a fault, and of the pause before the next try.
	Failed(err error, pause time.Duration)
}

// Stream is the reading of one partition from an offset on.
type Stream struct {
	fetcher   *Fetcher
	partition offsets.TopicPartition
	habit     *habit
	bound     int64
	reader    Reader

	wanted, finished atomic.Bool
	behind           atomic.Bool           // the partition goes on beyond offset, or may
	end              atomic.Int64          // is the partition's end in the last answer
	bytes, room      atomic.Int64          // are the last Request's Want
	route            atomic.Pointer[route] // nil between two

	mu               sync.Mutex
	offset           int64
	log              offsets.Log
	sizer            Sizer
	share, size      int32     // of the response, and what the last request asked for
	least            int32     // what its batches have needed lately
	singly           int       // counts the fetches still to be made of one batch each; see narrow
	failures         int       // since the last good answer
	replica          int32     // where the leader has sent it
	sentAt, failedAt time.Time // to that replica, and by one
	spareFailedAt    time.Time
	told             bool // the reader has had a Put, and so knows the partition's end
}

// Open returns a Stream of a log's records from offset up to bound. It fetches nothing until Request and Run are called.
func (f *Fetcher) Open(partition offsets.TopicPartition, log offsets.Log, offset, bound int64, reader Reader) *Stream {
	s := &Stream{fetcher: f, partition: partition, habit: f.habitOf(partition.Topic), bound: bound, reader: reader, log: log, offset: offset, replica: noReplica}
	s.behind.Store(true)
	return s
}

// Request asks for one more Put. It takes no lock, and Put may call it.
func (s *Stream) Request(want Want) {
	s.bytes.Store(int64(want.Bytes))
	s.room.Store(int64(want.Room))
	if s.finished.Load() || s.wanted.Swap(true) {
		return
	}
	if r := s.route.Load(); r != nil {
		retry.Signal(r.line.wake)
	}
}

// Run fetches until ctx ends, or else returns OutOfRange or ErrOtherLog. It outlasts every other fault. No Put follows it.
func (s *Stream) Run(ctx context.Context) error {
	client, topic := s.fetcher.client, s.partition.Topic
	if client.PartitionNotReadable(topic, s.partition.Partition) {
		s.fetcher.expect()
	}
	for stale := false; ; {
		var err error
		if stale {
			err = client.RefreshMetadata(topic)
		}
		if err == nil {
			err = s.follow(ctx, false)
		}
		if errors.Is(err, errToSpare) {
			err = s.followSpare(ctx)
		}
		switch stale = !errors.Is(err, errRerouted); {
		case retry.Stopped(ctx.Done()):
			return nil
		case errors.Is(err, sarama.ErrOffsetOutOfRange) || errors.Is(err, ErrOtherLog):
			return err
		case stale && !retry.Sleep(s.fail(err), ctx.Done()):
			return nil
		}
	}
}

// follow reads from one broker, for as long as that works.
func (s *Stream) follow(ctx context.Context, spare bool) error {
	broker, epoch, err := s.source()
	if err == nil {
		err = s.check(epoch)
	}
	if err != nil {
		return err
	}
	r := &route{stream: s, epoch: epoch, ended: make(chan error, 1)}
	s.fetcher.join(way{broker, spare}, r)
	defer s.fetcher.leave(r)
	defer func() {
		s.mu.Lock() // waits for a Put
		defer s.mu.Unlock()
		s.route.Store(nil)
	}()
	var trial <-chan time.Time
	if spare {
		trial = time.After(spareTrial)
	}
	for {
		select {
		case err := <-r.ended:
			return err
		case <-trial:
			if !r.line.heard.Load() {
				return errSpareSilent
			}
		case <-ctx.Done():
			return nil
		case <-time.After(recheck):
			if now, _, err := s.source(); err == nil && now != broker || spare && r.backlogIsOver() {
				return errRerouted
			}
		}
	}
}

// check compares the log with that of a new leader. The fetches then name its epoch, so that a later leader refuses them.
func (s *Stream) check(epoch int32) error {
	s.mu.Lock()
	log := s.log
	s.mu.Unlock()
	if !log.NeedsCheck(epoch) {
		return nil
	}
	return s.reader.Check(log, epoch)
}

// source returns the broker to read from: the leader, unless that has lately named a replica.
func (s *Stream) source() (_ *sarama.Broker, epoch int32, err error) {
	client := s.fetcher.client
	leader, epoch, err := client.LeaderAndEpoch(s.partition.Topic, s.partition.Partition)
	s.mu.Lock()
	if time.Since(s.sentAt) > cmp.Or(s.fetcher.config.Metadata.RefreshFrequency, 10*time.Minute) {
		s.replica = noReplica
	}
	replica := s.replica
	s.mu.Unlock()
	if err != nil || replica == noReplica {
		return leader, epoch, err
	}
	follower, err := client.Broker(replica)
	return follower, epoch, err
}

// fail returns the pause before the next try, which goes to the leader.
func (s *Stream) fail(err error) time.Duration {
	s.mu.Lock()
	if s.replica != noReplica {
		s.failedAt = time.Now()
	}
	s.failures, s.replica = s.failures+1, noReplica
	failures := s.failures
	s.mu.Unlock()
	if failures <= quietTries && moved(err) {
		s.fetcher.expect()
		return firstPause << (failures - 1)
	}
	settings := s.fetcher.config.Consumer.Retry
	pause := settings.Backoff
	if settings.BackoffFunc != nil {
		pause = settings.BackoffFunc(failures)
	}
	pause = max(pause, firstPause)
	s.reader.Failed(err, pause)
	return pause
}

// moved also covers a connection that another stream's fault has closed.
func moved(err error) bool {
	code, _ := errors.AsType[sarama.KError](err)
	return errors.Is(err, sarama.ErrNotConnected) || slices.Contains([]sarama.KError{
		sarama.ErrNotLeaderForPartition, sarama.ErrFencedLeaderEpoch, sarama.ErrUnknownLeaderEpoch, sarama.ErrLeaderNotAvailable,
		sarama.ErrReplicaNotAvailable, sarama.ErrOffsetNotAvailable, sarama.ErrUnknownTopicOrPartition,
	}, code)
}
