package source

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

// fetcher fills claims from sarama partition consumers, in the same way with
// and without a group.
type fetcher struct {
	source   *Source
	client   *conn.Client
	consumer sarama.Consumer
	valves   *valves
	tracing  *tracing

	mu    sync.Mutex
	feeds map[int32]chan struct{} // closed when the partition's latest feed has ended
}

// fetchClient asks for offsets through control, where no idle fetch is in the way.
type fetchClient struct {
	sarama.Client
	control sarama.Client
}

func (c fetchClient) GetOffset(topic string, partition int32, time int64) (int64, error) {
	return c.control.GetOffset(topic, partition, time)
}

func newFetcher(s *Source) (*fetcher, error) {
	valves := &valves{}
	client, err := conn.New(s.config.Brokers, fetchConfig(s.config.Sarama, valves))
	if err != nil {
		return nil, err
	}
	valves.Consumer, err = sarama.NewConsumerFromClient(fetchClient{client, s.control})
	if err != nil {
		client.Release()
		return nil, err
	}
	tracing := newTracing(s.config)
	return &fetcher{
		source:   s,
		client:   client,
		consumer: tracing.wrapConsumer(valves),
		valves:   valves,
		tracing:  tracing,
		feeds:    map[int32]chan struct{}{},
	}, nil
}

// feed fills c in the background until it drains. Closing a partition consumer
// waits for the running fetch, so the partition's next feed waits for that,
// and the rebalance does not.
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
		backoff := f.source.backoff()
		for !retry.Stopped(c.Draining()) {
			err := f.stream(c, backoff)
			if err != nil && !retry.Stopped(c.Draining()) {
				c.logger.Error("Cannot fetch; will try again", err, nil)
				pause := backoff.Next()
				f.source.fail(c, err, pause)
				retry.Sleep(pause, c.Draining())
			}
		}
	})
}

// stream runs one partition consumer until it ends or the claim cuts it.
func (f *fetcher) stream(c *Claim, backoff *retry.Backoff) error {
	stream, offset, cancel := c.openStream()
	defer cancel()

	pc, err := f.consumer.ConsumePartition(f.source.config.Topic, c.partition, offset)
	if errors.Is(err, sarama.ErrOffsetOutOfRange) {
		return f.resetToOldest(c, offset)
	}
	if err != nil {
		return fmt.Errorf("offset %d: %w", offset, err)
	}
	context.AfterFunc(stream, pc.AsyncClose)
	valve := f.valves.of(c.partition)

	var logging sync.WaitGroup
	logging.Go(func() {
		for err := range pc.Errors() {
			if stream.Err() == nil {
				c.logger.Error("Fetch failed; will try again", err, nil)
				f.source.fail(c, err, f.source.config.Sarama.Consumer.Retry.Backoff)
			}
		}
	})

	var memory arena
	received := false
	err = f.tracing.read(pc, c.partition, offset, func(records <-chan *sarama.ConsumerMessage) {
		// Read to the close, or a tracer's goroutine would be left holding a record.
		for record := range records {
			if record.Offset >= c.bound {
				valve.pause()
				<-stream.Done()
			}
			if stream.Err() == nil {
				received = true
				f.source.health.recovered(c)
				c.push(stream, record, memory.adopt(record), pc.HighWaterMarkOffset(), valve)
			}
			valve.took()
		}
	})
	wasCut := stream.Err() != nil
	cancel()
	valve.pause()  // lets sarama's goroutine go, should a tracer have stopped reading
	logging.Wait() // until pc is closed

	switch {
	case err != nil:
		return fmt.Errorf("tracer: %w", err)
	case received:
		backoff.Reset()
	case !wasCut:
		return fmt.Errorf("offset %d: the fetch ended without a record", offset)
	}
	return nil
}

// resetToOldest moves a claim whose offset the log no longer holds. Oldest is
// the one choice that skips nothing which is still there.
func (f *fetcher) resetToOldest(c *Claim, offset int64) error {
	config := f.source.config
	if err := config.mayReset(offset); err != nil {
		return err
	}
	oldest, err := f.source.control.GetOffset(config.Topic, c.partition, sarama.OffsetOldest)
	if err != nil {
		return fmt.Errorf("find the oldest offset: %w", err)
	}
	if oldest == offset {
		return fmt.Errorf("offset %d: %w", offset, sarama.ErrOffsetOutOfRange)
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
