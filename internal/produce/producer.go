// Package produce writes records through sarama's producer, within each topic's size limit and within a deadline.
package produce

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// closeGrace is how long Close waits for the brokers to answer what has been sent.
	closeGrace = 20 * time.Second
	// releaseGrace is how long Close then waits for sarama to stop. Only the user's own code, such as a tracer, takes so long.
	releaseGrace = 5 * time.Second
)

// Producer sends records for many callers. It is safe for concurrent use.
type Producer struct {
	lifetime     *conn.Lifetime
	config       *sarama.Config
	client       *conn.RetryingClient
	lookUpClient sarama.Client      // asks about topics without making a broker create one
	tracer       kafka.SaramaTracer // may be nil
	logger       watermill.LoggerAdapter
	silence      *silenceLog
	patience     *Deadline // bounds the calls that send nothing
	writing      *Deadline // bounds Send

	requestBytes int // the most bytes in one request

	// Concurrent calls share the question for a topic's limit, and the start of a sender.
	asking, lookingUp shared[string, topic]
	starting          shared[int, *sender]
	unanswered        *unanswered

	busy    sync.WaitGroup // counts the calls and unanswered records that Close gives time to finish
	workers sync.WaitGroup // counts the goroutines that calls have started, which end once the sockets are closed
	closing chan struct{}  // is closed under mu when Close begins
	close   func() error

	mu     sync.Mutex
	topics map[string]topic
	// The largest batch is a setting of a sarama producer, so there is one sender for each size in use.
	senders map[int]*sender
}

// New connects, within conn.Patience. It switches idempotence on if the other settings allow it.
// The Producer's sockets are closed when lasting ends; Close must follow even so.
func New(lasting context.Context, brokers []string, config *sarama.Config, tracer kafka.SaramaTracer, logger watermill.LoggerAdapter) (*Producer, error) {
	const setting = "sarama's Metadata.Timeout"
	patience := conn.Patience(config)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	silence := newSilenceLog(logger, brokers)
	defer time.AfterFunc(warnAfter(patience), func() { silence.warn(patience) }).Stop()

	try := func(config *sarama.Config) (*Producer, error) {
		p := &Producer{
			lifetime: conn.NewLifetime(lasting, config), tracer: tracer, logger: logger, silence: silence,
			unanswered: newUnanswered(), closing: make(chan struct{}), topics: map[string]topic{}, senders: map[int]*sender{},
		}
		p.patience, p.writing = p.NewDeadline(setting, patience), p.NewDeadline("the limit for a write", DefaultTimeout)
		p.close = sync.OnceValue(p.shutDown)
		stop := context.AfterFunc(ctx, func() { p.lifetime.End(ErrClosed) })
		err := p.connect(ctx, brokers)
		if !stop() || ctx.Err() != nil {
			err = p.patience.cause
		}
		if err != nil {
			return nil, errors.Join(err, p.Close())
		}
		return p, nil
	}

	config = conn.ForProducer(config)
	if config := idempotent(config); config != nil {
		p, err := try(config)
		if !isAny(err, sarama.ErrClusterAuthorizationFailed, sarama.ErrUnsupportedVersion, sarama.ErrUnsupportedForMessageFormat) {
			return p, err
		}
		logger.Error("The cluster refuses an idempotent producer; publishing without, so a retry can write a message twice", err, nil)
	}
	return try(config)
}

func (p *Producer) connect(ctx context.Context, brokers []string) (err error) {
	p.config = conn.WithRecordBatches(brokers, p.lifetime.Config)
	if p.client, err = conn.NewRetryingClient(p.lifetime, brokers, p.config); err != nil {
		return err
	}
	p.config.Version = p.client.Config().Version // sarama lowers the version for Event Hubs.
	if p.lookUpClient, err = sarama.NewClient(brokers, conn.ForLookUps(p.config)); err != nil {
		return err
	}
	p.requestBytes = p.requestLimit()
	_, err = p.senderFor(ctx, p.config.Producer.MaxMessageBytes)
	return err
}

// Close waits up to closeGrace for the work in progress, ends what is left, and
// disconnects. Every call of Close returns once that is done.
func (p *Producer) Close() error { return p.close() }

func (p *Producer) shutDown() error {
	p.mu.Lock()
	close(p.closing)
	p.mu.Unlock()

	giveUp := time.AfterFunc(closeGrace, func() {
		p.lifetime.End(ErrClosed)
		p.logger.Error("Closing the publisher without the brokers' answers; the messages on their way may be written or not",
			fmt.Errorf("no answer within %v", closeGrace), nil)
	})
	p.busy.Wait()
	giveUp.Stop()
	p.lifetime.End(ErrClosed)

	released := make(chan error, 1)
	go func() { released <- p.release() }()
	select {
	case err := <-released:
		return err
	case <-time.After(releaseGrace):
		p.logger.Info("The publisher is disconnected, but sarama's producer has not stopped yet", nil)
		return nil
	}
}

// release stops sarama's goroutines, once the sockets are closed.
func (p *Producer) release() (err error) {
	var clients []sarama.Client
	if p.client != nil { // connect may have failed before either client.
		clients = append(clients, p.client)
	}
	if p.lookUpClient != nil {
		clients = append(clients, p.lookUpClient)
	}
	for _, client := range clients {
		conn.WakeThrottled(client)
	}
	p.workers.Wait()
	for _, out := range p.senders {
		if out.traced != nil {
			err = errors.Join(err, out.traced.Close())
		} else {
			err = errors.Join(err, out.Close())
		}
	}
	for _, client := range clients {
		err = errors.Join(err, client.Close())
	}
	return err
}

// Refresh learns of a topic's new partitions, which sarama would refuse until its own next refresh.
func (p *Producer) Refresh(topic string) error {
	if !p.enter() {
		return ErrClosed
	}
	defer p.busy.Done()
	return p.client.RefreshMetadata(topic)
}

// Closing returns a channel that is closed when Close begins.
func (p *Producer) Closing() <-chan struct{} { return p.closing }

// Err returns ErrClosed once Close has begun.
func (p *Producer) Err() error {
	if retry.Stopped(p.closing) {
		return ErrClosed
	}
	return nil
}

// enter makes Close wait for the caller's busy.Done. It reports false, and counts nothing, if Close has begun.
func (p *Producer) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if retry.Stopped(p.closing) {
		return false
	}
	p.busy.Add(1)
	return true
}

// idempotent returns a copy of config with idempotence on, or nil if it is on already or other settings rule it out.
func idempotent(config *sarama.Config) *sarama.Config {
	producer := config.Producer
	if producer.Idempotent || producer.RequiredAcks != sarama.WaitForAll || producer.Retry.Max == 0 || !config.Version.IsAtLeast(sarama.V0_11_0_0) {
		return nil
	}
	own := *config
	own.Producer.Idempotent, own.Net.MaxOpenRequests = true, 1
	return &own
}
