package txn

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// closeTimeout is how long Close tries to abort a transaction that may be open.
const closeTimeout = 2 * time.Second

// Transaction is records and offsets that commit together or not at all.
type Transaction struct {
	Group      string
	Who        conn.Identity
	InstanceID *string
	Offsets    map[offsets.TopicPartition]sarama.OffsetAndMetadata
	Records    []*Record
	// MayCommit is the last question. By then the offsets are pending, so whoever claims one of the partitions later waits for the outcome.
	MayCommit func() bool
}

// Producer commits one transaction at a time. It is safe for concurrent use.
//
// Any failure ends its session: the connections, what it knows of leaders and coordinators, and the epoch. The next session begins
// with InitProducerID, which aborts an open transaction, and makes the brokers refuse every request that is still on its way.
// So no transaction ever follows a request that got no answer in the same epoch, and no EndTxn aborts.
type Producer struct {
	client  *Client
	turn    *semaphore.Weighted // guards session, mayBeOpen and unanswered
	checked atomic.Bool         // says that a session has begun once

	session    *session // is nil after a failure
	mayBeOpen  bool
	unanswered *ending // is the EndTxn whose failure has ended the last session, or nil
}

// session is one epoch of a transactional id.
type session struct {
	*Client
	brokers    *conn.Client
	producerID int64
	epoch      int16
	sequences  map[offsets.TopicPartition]int32
}

// NewProducer does not connect. Close must follow.
func (c *Client) NewProducer() *Producer { return &Producer{client: c, turn: semaphore.NewWeighted(1)} }

// Check returns nil once the cluster has allowed the Producer's transactions. It tries until ctx ends, unless the refusal is for good.
func (p *Producer) Check(ctx context.Context) error {
	for backoff := retry.NewBackoff(0, time.Second); !p.checked.Load(); {
		err := p.Recover(ctx)
		switch {
		case err == nil:
		case lasting(err), errors.Is(err, context.Cause(ctx)):
			return err
		case !backoff.Wait(ctx.Done()):
			return fmt.Errorf("%w, while waiting for the transaction coordinator: %w", context.Cause(ctx), err)
		}
	}
	return nil
}

// Recover begins a session unless there is one. That settles the transaction which has ended the last session.
func (p *Producer) Recover(ctx context.Context) error {
	return p.inSession(ctx, func(context.Context, *session) error { return nil })
}

// Commit returns nil once the transaction is committed. Its error may be an ErrUnknown, or a *Refusal. It takes at most Config.Timeout.
func (p *Producer) Commit(ctx context.Context, t *Transaction) error {
	var began, writing, ended bool
	err := p.inSession(ctx, func(ctx context.Context, s *session) error {
		began, p.mayBeOpen = true, true
		// The offsets come first, so that a member which is fenced writes nothing that would hold readers up.
		if err := s.addOffsets(ctx, t); err != nil {
			return err
		}
		writing = true
		if err := s.addRecords(ctx, t.Records); err != nil {
			return err
		}
		if !t.MayCommit() {
			return ErrCalledOff
		}
		coordinator, err := s.brokers.TransactionCoordinator(s.ID)
		if err != nil {
			return err
		}
		ended = true
		end := ending{id: s.ID, producerID: s.producerID, epoch: s.epoch, coordinator: coordinator.ID()}
		err = end.send(coordinator)
		if errors.Is(err, sarama.ErrNotCoordinatorForConsumer) {
			err = end.follow(ctx, s.brokers)
		}
		p.mayBeOpen = err != nil
		if err != nil {
			p.unanswered = &end
		}
		return err
	})

	if refusal, ok := errors.AsType[*Refusal](err); ok {
		p.client.noteRefusals(refusal.Records)
	}
	switch {
	case err == nil:
		p.client.Committed.Add(1)
	case ended: // Also an error code may come from a coordinator that has stored the request.
		p.client.Unknown.Add(1)
		return fmt.Errorf("%w: %w", ErrUnknown, err)
	case began:
		p.client.Aborted.Add(1)
	}
	if writing && errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", ErrTooSlow, err)
	}
	return err
}

// Close aborts a transaction that may be open, which would hold readers up until its timeout. No call may follow.
func (p *Producer) Close() {
	_ = p.turn.Acquire(context.Background(), 1) // It fails only when its context ends.
	defer p.turn.Release(1)
	if p.mayBeOpen {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = p.begin(ctx) // If this fails, the coordinator aborts the transaction by itself.
	}
	if p.session != nil {
		p.session.brokers.Release()
		p.session = nil
	}
}

func (p *Producer) inSession(ctx context.Context, requests func(context.Context, *session) error) error {
	ctx, cancel := conn.Within(ctx, p.client.Timeout)
	defer cancel()
	if p.turn.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer p.turn.Release(1)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if p.session == nil {
		if err := p.begin(ctx); err != nil {
			return p.client.explain(err)
		}
	}
	s := p.session
	err := s.brokers.Do(ctx, func() error { return requests(ctx, s) })
	if err != nil {
		s.brokers.Release()
		p.session = nil
	}
	return p.client.explain(err)
}

func (p *Producer) begin(ctx context.Context) error {
	brokers, err := p.client.connect()
	if err != nil {
		return err
	}
	s := &session{Client: p.client, brokers: brokers, sequences: map[offsets.TopicPartition]int32{}}
	if err := brokers.Do(ctx, func() error { return s.init(ctx, p.unanswered) }); err != nil {
		brokers.Release()
		return err
	}
	p.session, p.mayBeOpen, p.unanswered = s, false, nil
	p.checked.Store(true)
	return nil
}

// init begins an epoch. unanswered may be nil.
func (s *session) init(ctx context.Context, unanswered *ending) error {
	const firstThatFences = 3 // This version came with Kafka 2.5. sarama steps down to what a broker knows.
	if _, err := s.brokers.Lookup(conn.Question{}); err != nil {
		return err
	}
	s.known.Store(new(s.brokers.Addresses()))
	return s.askCoordinator(ctx, func(coordinator *sarama.Broker) error {
		if err := unanswered.handOver(coordinator); err != nil {
			return err
		}
		request := &sarama.InitProducerIDRequest{Version: firstThatFences, TransactionalID: &s.ID, TransactionTimeout: s.Timeout, ProducerID: -1, ProducerEpoch: -1}
		response, err := coordinator.InitProducerID(request)
		switch {
		case request.Version < firstThatFences || errors.Is(err, sarama.ErrUnsupportedVersion):
			return errTooOld
		case err != nil:
			return err
		}
		s.producerID, s.epoch = response.ProducerID, response.ProducerEpoch
		return conn.Refusal(response.Err)
	})
}

// askCoordinator sends a request to the transaction coordinator, and again while that answers that it is still ending the last transaction.
func (s *session) askCoordinator(ctx context.Context, send func(*sarama.Broker) error) error {
	coordinator, err := s.brokers.TransactionCoordinator(s.ID)
	if err != nil {
		return err
	}
	for pauses := retry.NewPauses(time.Millisecond, 20*time.Millisecond); ; {
		err := send(coordinator)
		if !errors.Is(err, sarama.ErrConcurrentTransactions) || !pauses.Wait(ctx.Done()) {
			return err
		}
	}
}
