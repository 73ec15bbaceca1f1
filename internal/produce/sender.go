package produce

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// alone is the batch size of the sender that sends each record by itself.
const alone = 0

// sender is a sarama producer whose batches stay within one size. A sender takes the place of sarama's
// SyncProducer, which cannot tell when it is done with a record that nobody waits for any more.
//
// All topics of a sender pass through one goroutine of sarama's. So once more than twice ChannelBufferSize records
// wait for a partition that has no leader, the sender's other topics wait too. A sender for each topic would avoid
// that, but its requests could not be shared, and an idempotent producer sends one request at a time.
type sender struct {
	sarama.AsyncProducer
	lifetime context.Context
	client   *conn.ProducerClient
	padding  conn.Padding
	readers  sync.WaitGroup
	traced   sarama.SyncProducer // the tracer's wrapper of this sender, or nil
}

// senderFor returns the sender for batches of a size, and starts that sender at its first use.
func (p *Producer) senderFor(ctx context.Context, size int) (*sender, error) {
	existing := func() *sender {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.senders[size]
	}
	if out := existing(); out != nil {
		return out, nil
	}
	return p.starting.do(ctx, &p.workers, size, func() (*sender, error) {
		if out := existing(); out != nil {
			return out, nil
		}
		out, err := p.newSender(size)
		if err == nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.senders[size] = out
		}
		return out, err
	})
}

func (p *Producer) newSender(size int) (*sender, error) {
	out, plain := &sender{lifetime: p.lifetime.Context()}, *p.config
	if size == alone {
		plain.Producer.MaxMessageBytes = int(sarama.MaxRequestSize)
		plain.Producer.Flush = sarama.NewConfig().Producer.Flush
		plain.Producer.Flush.MaxMessages = 1
		out.padding = conn.Padding{MaxMessageBytes: plain.Producer.MaxMessageBytes}
	} else {
		plain.Producer.MaxMessageBytes = size
		out.padding = conn.NewPadding(min(size, withMargin(p.config.Producer.MaxMessageBytes)), withMargin(p.requestBytes))
	}

	padded := plain
	padded.Producer.MaxMessageBytes = out.padding.MaxMessageBytes
	padded.Producer.Retry.MaxBufferBytes = 0 // sarama would count the padding. The memory that no caller holds has a bound of its own.
	hideStandIns(&padded)
	out.client = conn.NewProducerClient(p.client, &padded, p.logger)
	var err error
	if out.AsyncProducer, err = sarama.NewAsyncProducerFromClient(out.client); err != nil {
		return nil, err
	}
	out.readers.Go(out.readSuccesses)
	out.readers.Go(out.readErrors)
	if p.tracer != nil {
		out.traced = p.tracer.WrapSyncProducer(&plain, out)
	}
	return out, nil
}

func (out *sender) readSuccesses() {
	for record := range out.Successes() {
		if s := takeStandIn(record); s != nil {
			s.settle(nil)
		}
	}
}

func (out *sender) readErrors() {
	for failure := range out.Errors() {
		if s := takeStandIn(failure.Msg); s != nil {
			err := failure.Err
			if out.lifetime.Err() != nil && !Refused(err) { // sarama knows only that its socket was closed.
				err = whyEnded(out.lifetime)
			}
			_, byBroker := errors.AsType[sarama.KError](err)
			if byBroker && Refused(err) && out.client.Retries() != s.submission.retriesBefore {
				err = unknown(err) // An earlier try may have been written, before the topic's settings or ACLs changed.
			}
			s.settle(afterSending(err))
		}
	}
}

// submit hands the records to sarama in order, until ctx ends.
func (out *sender) submit(ctx context.Context, records []*sarama.ProducerMessage) *submission {
	sub := newSubmission(records)
	sub.padding, sub.retriesBefore = out.padding, out.client.Retries()
	for i, record := range records {
		putStandIn(record, &sub.standIns[i])
		if !out.offer(ctx, record) {
			takeStandIn(record)
			err := unsent(ctx)
			for j := i; j < len(records); j++ {
				sub.standIns[j].settle(err)
			}
			break
		}
	}
	return sub
}

func (out *sender) offer(ctx context.Context, record *sarama.ProducerMessage) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case out.Input() <- record: // The channel is usually ready, and this is much cheaper than a select that can wait.
		return true
	default:
	}
	select {
	case out.Input() <- record:
		return true
	case <-ctx.Done():
		return false
	}
}

// Close returns once sarama has answered for every record. Nothing may be submitted during or after Close.
func (out *sender) Close() error {
	out.AsyncClose()
	out.readers.Wait()
	return nil
}
