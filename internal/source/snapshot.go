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
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
)

// largestRequest caps a response, which takes about three times its size while it is decoded.
const largestRequest = 8 << 20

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
	empty   []*cursor // those that need their next records
	heads   heads     // the others, but for those at their end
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
}

// chunk is the result of one fetch.
type chunk struct {
	records []sarama.ConsumerMessage // are unpacked, and come before the runs
	runs    []fetch.Run
	loan    *fetch.Loan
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
	pool := logread.NewPool(min(largestRequest, config.MaxBufferedBytes/8), config.lentBytes())
	for _, reader := range readers {
		c := &cursor{partition: reader.Partition, chunks: make(chan chunk), log: reader.Log}
		c.position.Store(reader.Next)
		s.cursors = append(s.cursors, c)
		s.readers.Go(func() { s.read(reader, pool, c, len(readers) == 1) })
	}
	s.empty = slices.Clone(s.cursors)
	return s, nil
}

// read keeps one fetch ahead of the cursor.
func (s *Snapshot) read(reader *logread.Reader, pool *logread.Pool, c *cursor, only bool) {
	defer close(c.chunks)
	for !reader.Done() {
		fetched, err := persist(s.ctx, func() (chunk, error) {
			fetched, err := fetchChunk(reader, pool, only)
			if changed, ok := errors.AsType[*logread.Changed](err); ok {
				err = s.follow(reader, changed)
			}
			c.failure.Store(&err)
			fetched.next, fetched.from = reader.Next, reader.Log
			return fetched, err
		})
		if err != nil {
			return
		}
		select {
		case c.chunks <- fetched:
		case <-s.ctx.Done():
			return
		}
	}
}

// fetchChunk returns the reader's next records. only says that it reads a topic's only partition. Its
// records then pin no other partition's, so packing them would be a copy for nothing.
func fetchChunk(reader *logread.Reader, pool *logread.Pool, only bool) (c chunk, err error) {
	if only {
		c.records, err = reader.FetchWith(pool)
	} else {
		c.runs, c.loan, err = reader.FetchPacked(pool)
	}
	return c, err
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
	return &s.heads[0].cursor.records[0], nil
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
			s.intercept(c.records)
			s.unpack(c)
			c.mu.Lock()
			c.log = c.from
			c.settle()
			c.mu.Unlock()
		}
		if len(c.records) > 0 {
			s.heads.push(c)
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
	c := s.heads[0].cursor
	c.records = c.records[1:]
	s.unpack(c)
	c.settle()
	if len(c.records) > 0 {
		s.heads.update()
		return
	}
	s.heads.pop()
	s.empty = append(s.empty, c)
}

// unpack gives a cursor that has no records those of its next run, if its chunk has one.
func (s *Snapshot) unpack(c *cursor) {
	if len(c.records) > 0 {
		return
	}
	if len(c.runs) == 0 {
		c.loan.Return()
		c.records, c.runs, c.loan = nil, nil, nil
		return
	}
	c.records = c.runs[0].Unpack(s.topic, c.partition)
	c.runs[0], c.runs = fetch.Run{}, c.runs[1:]
	s.intercept(c.records)
}

func (s *Snapshot) intercept(records []sarama.ConsumerMessage) {
	for i := range records {
		s.config.intercept(&records[i])
	}
}

func (c *cursor) settle() {
	if len(c.records) == 0 {
		c.position.Store(c.next)
		return
	}
	c.position.Store(c.records[0].Offset)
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
