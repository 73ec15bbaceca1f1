package produce

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/IBM/sarama"
)

// ErrTooLarge marks a record that its topic does not take even alone.
var ErrTooLarge = errors.New("message too large for its topic")

// ErrStopped is the result of the records after the one that stopped a call.
var ErrStopped = fmt.Errorf("an earlier message of the call failed: %w", sarama.ErrMessageNotSubmitted)

// TooLarge describes a record that needs a batch of size bytes.
func TooLarge(size, limit int) error {
	return fmt.Errorf("%w: it takes %d bytes, and the limit is %d", ErrTooLarge, size, limit)
}

// Send writes the records and returns each one's error, or nil if all were
// written. sarama sets the Partition and Offset of those that were. Once ctx
// has ended, the others may still be in its hands.
//
// It sends runs of records together, and begins no run after a failure.
func (p *Producer) Send(ctx context.Context, records []*sarama.ProducerMessage) []error {
	if err := p.enter(ctx); err != nil {
		return slices.Repeat([]error{err}, len(records))
	}
	defer p.busy.Done()

	for done := 0; done < len(records); {
		n, failed := p.sendRun(ctx, records[done:])
		if failed != nil {
			return slices.Concat(make([]error, done), failed, slices.Repeat([]error{ErrStopped}, len(records)-done-n))
		}
		done += n
	}
	return nil
}

// sendRun sends the leading records that can share batches, or else the first alone.
func (p *Producer) sendRun(ctx context.Context, records []*sarama.ProducerMessage) (n int, failed []error) {
	name := records[0].Topic // a Marshaler may choose it per record
	t, err := p.topic(ctx, name)
	if err != nil {
		return len(records), slices.Repeat([]error{err}, len(records))
	}

	// Leaves room for the batch header, and for headers that tracers and interceptors add.
	largest := t.pack - BatchHeader - min(t.pack/4, 1024)
	for n < len(records) && records[n].Topic == name && records[n].ByteSize(2) <= largest {
		n++
	}
	if n == 0 {
		if err := p.sendAlone(ctx, t, records[0]); err != nil {
			return 1, []error{err}
		}
		return 1, nil
	}

	failed = p.sendPacked(ctx, t.pack, records[:n])
	if slices.ContainsFunc(failed, refusedSize) {
		failed = p.resend(ctx, records[:n], failed, t.pack)
	}
	return n, failed
}

func (p *Producer) sendAlone(ctx context.Context, t topic, record *sarama.ProducerMessage) error {
	// The limit applies after compression, so then only the broker can tell.
	if size := BatchHeader + RecordSize(record, 0); size > t.limit && p.config.Producer.Compression == sarama.CompressionNone {
		t, err := p.refresh(ctx, record.Topic) // it may have been raised
		if err != nil {
			return err
		}
		if size > t.limit {
			return TooLarge(size, t.limit)
		}
	}
	failed := p.sendPacked(ctx, alone, []*sarama.ProducerMessage{record})
	switch {
	case failed == nil:
		return nil
	case refusedSize(failed[0]):
		_, _ = p.refresh(ctx, record.Topic) // for the next call
		return fmt.Errorf("%w: %w", ErrTooLarge, failed[0])
	default:
		return failed[0]
	}
}

func refusedSize(err error) bool {
	return errors.Is(err, sarama.ErrMessageSizeTooLarge) || errors.Is(err, sarama.ErrMessageSetSizeTooLarge)
}

// resend sends, one by one, the records of batches that the broker refused for
// their size: the limit has been lowered, or was never told. It leaves out a
// record that would land behind a later one of its key.
func (p *Producer) resend(ctx context.Context, records []*sarama.ProducerMessage, failed []error, pack int) []error {
	t, err := p.refresh(ctx, records[0].Topic)
	if err != nil {
		return failed
	}
	keys := make([]string, len(records))
	lastWritten := map[string]int{}
	for i, record := range records {
		if keys[i] = keyOf(record, failed[i]); failed[i] == nil && keys[i] != "" {
			lastWritten[keys[i]] = i
		}
	}

	stopped := false
	for i, record := range records {
		switch {
		case failed[i] == nil:
		case !refusedSize(failed[i]):
			stopped = true
		case stopped:
			failed[i] = ErrStopped
		case lastWritten[keys[i]] > i:
			failed[i] = fmt.Errorf("not sent again, since a later message of its key is already written: %w", failed[i])
		default:
			failed[i] = p.sendAlone(ctx, t, record)
			stopped = failed[i] != nil
		}
	}
	if !stopped { // each fitted alone, so the batch was too large
		p.packBelow(records[0].Topic, pack)
	}
	if !slices.ContainsFunc(failed, func(err error) bool { return err != nil }) {
		return nil
	}
	return failed
}

// keyOf returns "" for a record with no key, or one that sarama may still hold.
func keyOf(record *sarama.ProducerMessage, err error) string {
	if err != nil && !refusedSize(err) || record.Key == nil {
		return ""
	}
	key, _ := record.Key.Encode() // sarama has encoded it before
	if key == nil {
		return ""
	}
	return "=" + string(key) // an empty key is a key
}

// sendPacked hands the records to one sarama producer, and returns as Send does.
func (p *Producer) sendPacked(ctx context.Context, size int, records []*sarama.ProducerMessage) []error {
	packer, err := p.packer(ctx, size)
	if err == nil {
		err = p.sendWith(ctx, packer, records)
	}
	if err == nil {
		return nil
	}
	each, ok := errors.AsType[sarama.ProducerErrors](err)
	if !ok {
		return slices.Repeat([]error{err}, len(records))
	}

	causes := make(map[*sarama.ProducerMessage]error, len(each))
	for _, e := range each {
		causes[e.Msg] = e.Err
	}
	failed, found := make([]error, len(records)), 0
	for i, record := range records {
		if failed[i] = causes[record]; failed[i] != nil {
			found++
		}
	}
	if found < len(each) { // a tracer sent copies: which were written is unknown
		return slices.Repeat([]error{fmt.Errorf("%w: %s", err, each[0].Err.Error())}, len(records))
	}
	return failed
}

func (p *Producer) sendWith(ctx context.Context, packer sarama.SyncProducer, records []*sarama.ProducerMessage) error {
	if packer, ok := packer.(sarama.SyncProducerContext); ok && p.tracer == nil && (len(records) > 1 || ctx.Done() != nil) {
		return packer.SendMessagesContext(ctx, records)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	_, err := await(ctx, p, func() (_ struct{}, err error) {
		if len(records) == 1 {
			_, _, err = packer.SendMessage(records[0]) // all that watermill-kafka calls, so perhaps all that is traced
		} else {
			err = packer.SendMessages(records)
		}
		return struct{}{}, err
	})
	return err
}
