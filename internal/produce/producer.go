// Package produce writes records through sarama's producer, within each topic's size limit.
package produce

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"golang.org/x/sync/singleflight"
)

// ErrClosed is the result of any work that begins after Close.
var ErrClosed = errors.New("publisher closed")

// Producer is safe for concurrent use.
type Producer struct {
	client sarama.Client
	config *sarama.Config
	tracer kafka.SaramaTracer // may be nil
	logger watermill.LoggerAdapter

	asking   singleflight.Group // for limits, by topic
	starting sync.Mutex         // held while a packer is made
	busy     sync.WaitGroup     // sarama panics on a send after Close
	close    func() error

	mu     sync.Mutex
	closed bool
	topics map[string]topic
	// sarama's largest batch is a setting of a producer, so there is one per size in use.
	packers map[int]sarama.SyncProducer
}

// alone is the batch size of the packer that sends each record by itself.
const alone = 0

// New connects. It takes config over, and switches idempotence on if the other settings allow it.
func New(brokers []string, config *sarama.Config, tracer kafka.SaramaTracer, logger watermill.LoggerAdapter) (*Producer, error) {
	producer := config.Producer
	if !producer.Idempotent && producer.RequiredAcks == sarama.WaitForAll && producer.Retry.Max > 0 && config.Version.IsAtLeast(sarama.V0_11_0_0) {
		idempotent := *config
		idempotent.Producer.Idempotent, idempotent.Net.MaxOpenRequests = true, 1
		p, err := connect(brokers, &idempotent, tracer, logger)
		if !errors.Is(err, sarama.ErrClusterAuthorizationFailed) && !errors.Is(err, sarama.ErrUnsupportedVersion) &&
			!errors.Is(err, sarama.ErrUnsupportedForMessageFormat) {
			return p, err
		}
		logger.Error("The cluster refuses an idempotent producer; publishing without, so a retry can write a message twice", err, nil)
	}
	return connect(brokers, config, tracer, logger)
}

func connect(brokers []string, config *sarama.Config, tracer kafka.SaramaTracer, logger watermill.LoggerAdapter) (*Producer, error) {
	client, err := sarama.NewClient(brokers, config)
	if err != nil {
		return nil, err
	}
	p := &Producer{
		client: client, config: config, tracer: tracer, logger: logger,
		topics: map[string]topic{}, packers: map[int]sarama.SyncProducer{},
	}
	p.close = sync.OnceValue(p.shutDown)
	if _, err := p.packer(context.Background(), config.Producer.MaxMessageBytes); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Close waits for the work in progress and disconnects. Every call returns once that is done.
func (p *Producer) Close() error { return p.close() }

func (p *Producer) shutDown() (err error) {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.busy.Wait()

	for _, packer := range p.packers {
		err = errors.Join(err, packer.Close())
	}
	return errors.Join(err, p.client.Close())
}

// Err returns ErrClosed after Close.
func (p *Producer) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return ErrClosed
	}
	return nil
}

// enter holds Close off until busy.Done.
func (p *Producer) enter(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return ErrClosed
	}
	p.busy.Add(1)
	return nil
}

// await runs work, which cannot be cancelled, and stops waiting for it when ctx ends. The caller must have entered.
func await[T any](ctx context.Context, p *Producer, work func() (T, error)) (T, error) {
	if ctx.Done() == nil {
		return work()
	}
	var (
		result, none T
		err          error
	)
	done := make(chan struct{})
	p.busy.Go(func() {
		defer close(done)
		result, err = work()
	})
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// packer returns the producer whose batches stay within size.
func (p *Producer) packer(ctx context.Context, size int) (sarama.SyncProducer, error) {
	existing := func() sarama.SyncProducer {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.packers[size]
	}
	if packer := existing(); packer != nil {
		return packer, nil
	}
	return await(ctx, p, func() (sarama.SyncProducer, error) {
		p.starting.Lock()
		defer p.starting.Unlock()
		if packer := existing(); packer != nil {
			return packer, nil
		}

		config := *p.config
		config.Producer.MaxMessageBytes = size
		if size == alone {
			config.Producer.MaxMessageBytes = int(sarama.MaxRequestSize)
			config.Producer.Flush = sarama.NewConfig().Producer.Flush
			config.Producer.Flush.MaxMessages = 1
		}
		packer, err := sarama.NewSyncProducerFromClient(newPackerClient(p.client, &config, p.logger))
		if err != nil {
			return nil, err
		}
		if p.tracer != nil {
			packer = p.tracer.WrapSyncProducer(&config, packer)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.packers[size] = packer
		return packer, nil
	})
}
