package source

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/retry"
)

var errBrokerBehind = errors.New("the log has it, so that broker was behind")

// fetcher fills claims, in the same way with and without a group.
type fetcher struct {
	source  *Source
	client  *conn.Client
	streams *fetch.Fetcher
	tracing *tracing

	mu    sync.Mutex
	feeds map[int32]chan struct{} // closed when the partition's latest feed has ended
}

func newFetcher(s *Source) (*fetcher, error) {
	client, err := conn.New(s.config.Brokers, s.config.Sarama)
	if err != nil {
		return nil, err
	}
	return &fetcher{
		source: s, client: client, streams: fetch.New(client, s.config.Topic),
		tracing: newTracing(s.config, client), feeds: map[int32]chan struct{}{},
	}, nil
}

// feed fills c in the background until it drains. It begins when the partition's last feed has ended.
func (f *fetcher) feed(c *Claim) {
	done := make(chan struct{})
	f.mu.Lock()
	previous := f.feeds[c.partition]
	f.feeds[c.partition] = done
	f.mu.Unlock()

	f.source.workers.Go(func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		f.fill(c)
	})
}

func (f *fetcher) fill(c *Claim) {
	var refused *fetch.OutOfRange // kept until that is settled: a new stream could begin at an offset that a new log has
	for backoff := f.source.backoff(); !retry.Stopped(c.Draining()); {
		var err error
		if refused == nil {
			err = f.stream(c)
			if offset, ok := errors.AsType[fetch.OutOfRange](err); ok {
				refused = &offset
			}
		}
		if refused != nil {
			if err = f.resetToOldest(c, int64(*refused)); err == nil || errors.Is(err, errBrokerBehind) {
				refused = nil
			}
		}
		if err == nil {
			backoff.Reset()
		} else if !retry.Stopped(c.Draining()) {
			c.logger.Error("Cannot fetch; will try again", err, nil)
			pause := backoff.Next()
			f.source.fail(c, err, pause)
			retry.Sleep(pause, c.Draining())
		}
	}
}

// stream fetches from where the claim has come to, until the claim cuts that or it cannot go on.
func (f *fetcher) stream(c *Claim) (err error) {
	ctx, offset, cancel := c.openStream()
	defer cancel()
	in := &inlet{ctx: ctx, source: f.source, claim: c}
	if f.tracing.needed() {
		err = f.streamTraced(in, offset)
	} else {
		stream := f.streams.Open(c.partition, offset, c.bound, in)
		c.connect(ctx, stream.Request)
		err = stream.Run(ctx)
	}
	if err == nil {
		return nil
	}
	c.admitAll()
	return err
}

// inlet is a claim as one stream's fetch.Reader.
type inlet struct {
	ctx    context.Context // ends when the stream's records are no longer wanted
	source *Source
	claim  *Claim
}

func (in *inlet) Put(fetched fetch.Fetched) {
	in.source.health.recovered(in.claim)
	in.claim.put(in.ctx, fetched, nil)
}

func (in *inlet) Failed(err error, pause time.Duration) {
	in.claim.logger.Error("Fetch failed; will try again", err, nil)
	in.source.fail(in.claim, err, pause)
}

// resetToOldest moves a claim whose offset the log no longer holds. Oldest is
// the one choice that skips nothing which is still there. The claim itself may be
// before a gap that the stream has crossed, or beyond what an earlier owner has finished.
func (f *fetcher) resetToOldest(c *Claim, offset int64) error {
	config := f.source.config
	newest, err := f.source.control.GetOffset(config.Topic, c.partition, sarama.OffsetNewest)
	if err != nil {
		return fmt.Errorf("find the newest offset: %w", err)
	}
	oldest, err := f.source.control.GetOffset(config.Topic, c.partition, sarama.OffsetOldest)
	switch next, _ := c.awaited(); {
	case err != nil:
		return fmt.Errorf("find the oldest offset: %w", err)
	case oldest <= offset && offset <= newest:
		return fmt.Errorf("%w; %w", fetch.OutOfRange(offset), errBrokerBehind)
	case offset < oldest && oldest <= next:
		return nil
	}
	if err := config.mayReset(offset); err != nil {
		return err
	}
	logReset(c.logger, offset, oldest)
	c.moveTo(oldest)
	return nil
}

// mayReset returns nil if reading may go on elsewhere when the log no longer holds offset.
func (c Config) mayReset(offset int64) error {
	if c.Group != "" && !c.Sarama.Consumer.Group.ResetInvalidOffsets {
		return fmt.Errorf("offset %d, with Consumer.Group.ResetInvalidOffsets off: %w", offset, sarama.ErrOffsetOutOfRange)
	}
	return nil
}

func logReset(logger watermill.LoggerAdapter, offset, oldest int64) {
	logger.Error("The log no longer holds the next offset (retention, or a recreated topic); resuming at the oldest record",
		sarama.ErrOffsetOutOfRange, watermill.LogFields{"offset": offset, "oldest_offset": oldest})
}
