package produce

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// alone is the batch size of the packer that sends each record by itself.
const alone = 0

// packer is a sarama producer whose batches stay within one size. It takes the place of sarama's
// SyncProducer, which cannot tell when it is done with a record that nobody waits for any more.
type packer struct {
	sarama.AsyncProducer
	life    context.Context
	client  *conn.ProducerClient
	padding conn.Padding
	readers sync.WaitGroup
	traced  sarama.SyncProducer // the tracer's wrapper of this packer, or nil
}

// packer returns the packer of a size, and starts it at its first use.
func (p *Producer) packer(ctx context.Context, size int) (*packer, error) {
	existing := func() *packer {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.packers[size]
	}
	if k := existing(); k != nil {
		return k, nil
	}
	return p.starting.do(ctx, &p.workers, size, func() (*packer, error) {
		if k := existing(); k != nil {
			return k, nil
		}
		k, err := p.newPacker(size)
		if err == nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.packers[size] = k
		}
		return k, err
	})
}

func (p *Producer) newPacker(size int) (*packer, error) {
	k, plain := &packer{life: p.life.Context()}, *p.config
	if size == alone {
		plain.Producer.MaxMessageBytes = int(sarama.MaxRequestSize)
		plain.Producer.Flush = sarama.NewConfig().Producer.Flush
		plain.Producer.Flush.MaxMessages = 1
		k.padding = conn.Padding{MaxMessageBytes: plain.Producer.MaxMessageBytes}
	} else {
		plain.Producer.MaxMessageBytes = size
		k.padding = conn.NewPadding(min(size, withMargin(p.config.Producer.MaxMessageBytes)), withMargin(p.requestBytes))
	}

	padded := plain
	padded.Producer.MaxMessageBytes = k.padding.MaxMessageBytes
	padded.Producer.Retry.MaxBufferBytes = 0 // it would count the padding; strays bounds what no caller holds anyway
	hideSlots(&padded)
	k.client = conn.NewProducerClient(p.client, &padded, p.logger)
	var err error
	if k.AsyncProducer, err = sarama.NewAsyncProducerFromClient(k.client); err != nil {
		return nil, err
	}
	k.readers.Go(k.readSuccesses)
	k.readers.Go(k.readErrors)
	if p.tracer != nil {
		k.traced = p.tracer.WrapSyncProducer(&plain, k)
	}
	return k, nil
}

func (k *packer) readSuccesses() {
	for record := range k.Successes() {
		if s := takeSlot(record); s != nil {
			s.settle(nil)
		}
	}
}

func (k *packer) readErrors() {
	for failure := range k.Errors() {
		if s := takeSlot(failure.Msg); s != nil {
			err := failure.Err
			if k.life.Err() != nil && !Refused(err) { // sarama knows only that its socket was closed
				err = whyEnded(k.life)
			}
			if _, byBroker := errors.AsType[sarama.KError](err); byBroker && Refused(err) && k.client.Retries() != s.flight.retriesBefore {
				err = unknown(err) // an earlier try may have been written, before the topic's settings or ACLs changed
			}
			s.settle(afterSending(err))
		}
	}
}

// submit hands the records to sarama in order, until ctx ends.
func (k *packer) submit(ctx context.Context, records []*sarama.ProducerMessage) *flight {
	f := newFlight(records)
	f.padding, f.retriesBefore = k.padding, k.client.Retries()
	for i, record := range records {
		putSlot(record, &f.slots[i])
		if !k.offer(ctx, record) {
			takeSlot(record)
			err := unsent(ctx)
			for j := i; j < len(records); j++ {
				f.slots[j].settle(err)
			}
			break
		}
	}
	return f
}

func (k *packer) offer(ctx context.Context, record *sarama.ProducerMessage) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case k.Input() <- record: // usually ready, and much cheaper than a select that can wait
		return true
	default:
	}
	select {
	case k.Input() <- record:
		return true
	case <-ctx.Done():
		return false
	}
}

// Close returns once sarama has answered for every record. Nothing may be submitted beside it, or later.
func (k *packer) Close() error {
	k.AsyncClose()
	k.readers.Wait()
	return nil
}
