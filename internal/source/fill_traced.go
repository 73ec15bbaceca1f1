package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/retry"
)

// streamTraced is the way of records that a tracer or an interceptor must see: one by one, through a channel.
func (f *filler) streamTraced(wanted context.Context, in *receiver) error {
	ctx, cancel := context.WithCancel(wanted)
	defer cancel()
	pc := &partitionConsumer{
		receiver: in, cancel: cancel, fetched: make(chan fetch.Fetched, 1),
		records: make(chan *sarama.ConsumerMessage), errors: make(chan *sarama.ConsumerError),
	}
	stream := f.open(in, pc)
	var streamErr error
	pc.running.Go(func() {
		defer close(pc.fetched)
		streamErr = stream.Run(ctx)
	})
	pc.running.Go(func() { pc.send(ctx, stream) })

	room := make(chan struct{}, 1)
	in.inlet.Connect(func(fetch.Want) { retry.Signal(room) })
	err := f.tracing.read(pc, in.claim.grant.TopicPartition, in.inlet.Offset, func(records <-chan *sarama.ConsumerMessage) {
		// Read to the close, or a tracer's goroutine would be left holding a record.
		for record := range records {
			select {
			case <-room:
			case <-ctx.Done():
			}
			in.claim.recovered()
			pc.pass(ctx, record)
		}
	})
	_ = pc.Close()
	switch {
	case wanted.Err() != nil:
		return nil
	case err != nil:
		return fmt.Errorf("tracer: %w", err)
	}
	return cmp.Or(streamErr, errors.New("the tracer has stopped passing records on"))
}

// partitionConsumer presents a stream as a sarama.PartitionConsumer.
type partitionConsumer struct {
	*receiver
	cancel  context.CancelFunc
	running sync.WaitGroup
	fetched chan fetch.Fetched // has room for the one that is asked for
	records chan *sarama.ConsumerMessage
	errors  chan *sarama.ConsumerError // is only ever closed, since the receiver logs faults
	end     atomic.Int64

	mu           sync.Mutex    // orders the puts
	latest       fetch.Fetched // without its records
	sent, passed int64         // the offsets after the last record that the tracer is given, and has given back
}

// note takes a fetch whose records go up to sent. If the tracer has given back all before, the claim learns of it at once.
func (pc *partitionConsumer) note(ctx context.Context, fetched fetch.Fetched, sent int64) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	fetched.Runs, fetched.Loan = nil, nil // The garbage collector ends the Loan.
	pc.latest, pc.sent = fetched, max(pc.sent, sent)
	if pc.passed >= pc.sent && ctx.Err() == nil {
		pc.inlet.Put(fetched, nil)
	}
}

// pass gives the claim a record that the tracer has seen. The last of a fetch takes it past the offsets that follow with no record.
func (pc *partitionConsumer) pass(ctx context.Context, record *sarama.ConsumerMessage) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	fetched := pc.latest
	pc.passed = record.Offset + 1
	if pc.passed < pc.sent {
		fetched.Next = pc.passed
	}
	if ctx.Err() == nil { // Otherwise an earlier record may have been dropped.
		pc.inlet.Put(fetched, record)
	}
}

// Put implements fetch.Reader.
func (pc *partitionConsumer) Put(fetched fetch.Fetched) { pc.fetched <- fetched }

func (pc *partitionConsumer) send(ctx context.Context, stream *fetch.Stream) {
	defer close(pc.errors)
	defer close(pc.records)
	config, partition := pc.claim.topic.source.config, pc.claim.grant.TopicPartition
	whole := fetch.Want{Bytes: math.MaxInt32}
	stream.Request(whole)
	for fetched := range pc.fetched {
		pc.end.Store(fetched.End)
		sent := int64(0)
		if len(fetched.Runs) > 0 {
			sent = fetched.Runs[len(fetched.Runs)-1].LastOffset + 1
		}
		pc.note(ctx, fetched, sent)
		for i, run := range fetched.Runs {
			fetched.Runs[i] = fetch.Run{}
			records := run.Unpack(partition.Topic, partition.Partition)
			for j := range records {
				config.intercept(&records[j])
				select {
				case pc.records <- &records[j]:
				case <-ctx.Done():
					return
				}
			}
		}
		stream.Request(whole)
	}
}

func (pc *partitionConsumer) Messages() <-chan *sarama.ConsumerMessage { return pc.records }
func (pc *partitionConsumer) Errors() <-chan *sarama.ConsumerError     { return pc.errors }
func (pc *partitionConsumer) HighWaterMarkOffset() int64               { return pc.end.Load() }
func (pc *partitionConsumer) AsyncClose()                              { pc.cancel() }

func (pc *partitionConsumer) Close() error {
	pc.cancel()
	pc.running.Wait()
	return nil
}

// A partitionConsumer fetches only as fast as it is read, so there is nothing to pause.

func (*partitionConsumer) Pause()         {}
func (*partitionConsumer) Resume()        {}
func (*partitionConsumer) IsPaused() bool { return false }

// intercept applies sarama's Consumer.Interceptors. It survives a panic, as sarama's consumer does.
func (c Config) intercept(record *sarama.ConsumerMessage) {
	for _, interceptor := range c.Sarama.Consumer.Interceptors {
		func() {
			defer func() {
				if r := recover(); r != nil {
					c.Logger.Error("A consumer interceptor panicked", fmt.Errorf("%v", r), nil)
				}
			}()
			interceptor.OnConsume(record)
		}()
	}
}
