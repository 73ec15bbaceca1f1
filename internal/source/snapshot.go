package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
)

// Snapshot reads every partition up to its end at the opening, without joining the group.
//
// It merges the partitions by timestamp. So a reader that stops early has the
// oldest records, starves no partition, and gets the same ones if it runs again.
type Snapshot struct {
	config  Config
	topic   string
	timeout time.Duration
	ctx     context.Context // of the reading
	cancel  context.CancelFunc
	client  *conn.Client
	readers sync.WaitGroup
	start   *start

	cursors []*cursor
	empty   []*cursor        // those that need their next records
	heads   heap.Of[*cursor] // the others, but for those at their end
}

// cursor is the reading of one partition.
type cursor struct {
	partition int32
	position  atomic.Int64 // what Commit stores
	chunks    chan chunk   // closed at the end
	failure   atomic.Pointer[error]

	mu  sync.Mutex // held while the log changes, so that Commit gets a position that belongs to it
	log offsets.Log

	chunk
	head int64 // the timestamp of records[0]
}

// chunk is the result of one fetch.
type chunk struct {
	records []sarama.ConsumerMessage
	next    int64
	from    offsets.Log
}

// OpenSnapshot finds where each partition begins and ends. Reading goes on until ctx ends; Release must follow.
func OpenSnapshot(ctx context.Context, config Config, topic string, timeout time.Duration) (*Snapshot, error) {
	client, err := newClient(config.Config)
	if err != nil {
		return nil, err
	}
	opening, cancel := conn.Within(ctx, timeout)
	defer cancel()
	s := &Snapshot{config: config, topic: topic, timeout: timeout, client: client}
	var readers []*logread.Reader
	if err := client.Do(opening, func() (err error) {
		readers, err = s.plan(opening)
		return err
	}); err != nil {
		client.Release()
		return nil, conn.Explain(config.Brokers, config.Sarama, err)
	}

	s.ctx, s.cancel = context.WithCancel(ctx)
	for _, reader := range readers {
		c := &cursor{partition: reader.Partition, chunks: make(chan chunk), log: reader.Log}
		c.position.Store(reader.Next)
		s.cursors = append(s.cursors, c)
		s.readers.Go(func() { s.read(reader, c) })
	}
	s.empty = slices.Clone(s.cursors)
	return s, nil
}

// read keeps one fetch ahead of the cursor.
func (s *Snapshot) read(reader *logread.Reader, c *cursor) {
	defer close(c.chunks)
	for !reader.Done() {
		records, err := persist(s.ctx, func() ([]sarama.ConsumerMessage, error) {
			records, err := reader.Fetch()
			if changed, ok := errors.AsType[*logread.Changed](err); ok {
				err = s.follow(reader, changed)
			}
			c.failure.Store(&err)
			return records, err
		})
		if err != nil {
			return
		}
		for i := range records {
			s.config.intercept(&records[i])
		}
		select {
		case c.chunks <- chunk{records, reader.Next, reader.Log}:
		case <-s.ctx.Done():
			return
		}
	}
}

// follow moves a reader into the log that its partition has now, and has it read to that one's end.
func (s *Snapshot) follow(r *logread.Reader, changed *logread.Changed) error {
	if err := s.config.mayFollow(changed); err != nil {
		return err
	}
	ends, err := logread.Ends(s.client, r.Topic, r.Partition)
	if err != nil {
		return err
	}
	r.Next, r.End, r.Log = changed.Keep(offsets.Commit{Offset: r.Next}).Offset, ends[r.Partition], changed.Log
	logChange(s.config.partitionLogger(r.Topic, r.Partition), changed, r.Next)
	return nil
}

// Peek returns the next record, or nil at the end. After an error it can be called again.
func (s *Snapshot) Peek() (*sarama.ConsumerMessage, error) {
	if s.ctx.Err() != nil {
		return nil, context.Cause(s.ctx)
	}
	for len(s.empty) > 0 {
		if err := s.refill(s.empty[len(s.empty)-1]); err != nil {
			return nil, err
		}
		s.empty = s.empty[:len(s.empty)-1]
	}
	if len(s.heads) == 0 {
		return nil, nil
	}
	return &s.heads[0].records[0], nil
}

// refill waits until the cursor has records, and adds it to the heads, or until it has ended.
func (s *Snapshot) refill(c *cursor) error {
	for open := true; open; {
		select {
		case c.chunk, open = <-c.chunks:
		case <-time.After(s.timeout):
			return errors.Join(fmt.Errorf("partition %d: no answer within %v: %w", c.partition, s.timeout, context.DeadlineExceeded), c.err())
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
		if open {
			c.mu.Lock()
			c.log = c.from
			c.settle()
			c.mu.Unlock()
		}
		if len(c.records) > 0 {
			s.heads.Push(c)
			return nil
		}
	}
	if s.ctx.Err() != nil { // the reader gave up
		return context.Cause(s.ctx)
	}
	return c.err()
}

// Advance counts the record from Peek as read.
func (s *Snapshot) Advance() {
	c := s.heads[0]
	c.records = c.records[1:]
	c.settle()
	if len(c.records) > 0 {
		s.heads.Fix(0)
		return
	}
	c.records = nil // frees the fetch
	s.heads.Pop()
	s.empty = append(s.empty, c)
}

func (c *cursor) settle() {
	if len(c.records) == 0 {
		c.position.Store(c.next)
		return
	}
	c.position.Store(c.records[0].Offset)
	c.head = c.records[0].Timestamp.UnixMilli()
}

// err returns the error of the partition's latest fetch.
func (c *cursor) err() error {
	if err := c.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Release ends the reading and frees its connections.
func (s *Snapshot) Release() {
	s.cancel()
	s.client.Sever()
	s.readers.Wait()
	s.client.Release()
}

// Before orders cursors by their next record's timestamp.
func (c *cursor) Before(other *cursor) bool {
	return c.head < other.head || c.head == other.head && c.partition < other.partition
}
