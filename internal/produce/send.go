package produce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// DefaultTimeout is the Java client's delivery.timeout.ms.
const DefaultTimeout = 2 * time.Minute

// Send is SendWithin for DefaultTimeout.
func (p *Producer) Send(ctx context.Context, records []*sarama.ProducerMessage) []error {
	return p.SendWithin(ctx, p.writing, records)
}

// SendWithin writes the records and returns each one's error, or nil if all were written. sarama sets
// the Partition and Offset of the written records. A record that fails with ErrUnknown may still be in sarama's hands.
//
// SendWithin sends consecutive records that can share batches together, as one run. It begins no run after a failure.
//
// A Router gives each message a new goroutine, and a call that outgrows that goroutine's 4 kB of stack costs a sixth
// more. So the functions on the way to submission.wait keep their frames small, and leave failures to others.
func (p *Producer) SendWithin(ctx context.Context, deadline *Deadline, records []*sarama.ProducerMessage) []error {
	c, err := p.begin(ctx, deadline)
	if err != nil {
		return notSent(len(records), err)
	}
	defer c.end()

	for done := 0; done < len(records); {
		n, failed := p.sendRun(c.ctx, records[done:])
		if failed != nil {
			return stoppedAt(done, failed, len(records))
		}
		done += n
	}
	return nil
}

// stoppedAt returns the errors of a call's n records, of which the first done were written, and the next run failed.
func stoppedAt(done int, failed []error, n int) []error {
	return slices.Concat(make([]error, done), failed, each(n-done-len(failed), ErrStopped))
}

// sendRun sends the leading records that can share batches, or else the first alone.
func (p *Producer) sendRun(ctx context.Context, records []*sarama.ProducerMessage) (n int, failed []error) {
	name := records[0].Topic // A Marshaler may choose the topic for each record.
	t, err := p.topic(ctx, name)
	if err != nil {
		return len(records), notSent(len(records), err)
	}

	// This leaves room for the batch header, and for headers that tracers and interceptors add.
	largest := t.batchBytes - BatchHeader - min(t.batchBytes/4, 1024)
	for n < len(records) && records[n].Topic == name && records[n].ByteSize(2) <= largest {
		n++
	}
	if n == 0 {
		// The topic's sender is the better choice: a broker keeps the order of one producer's requests, however late they arrive.
		size := t.batchBytes
		if p.config.Producer.Flush.Frequency > 0 { // Each large record would wait that long for its batch to be sent.
			size = alone
		}
		if err := p.sendOne(ctx, t, size, records[0]); err != nil {
			return 1, []error{err}
		}
		return 1, nil
	}

	failed = p.sendThrough(ctx, t.batchBytes, records[:n])
	if slices.ContainsFunc(failed, refusedSize) {
		failed = p.resend(ctx, records[:n], failed, t.batchBytes)
	}
	return n, failed
}

// sendOne sends a record that may be too large for its topic, with the sender of size batchBytes.
func (p *Producer) sendOne(ctx context.Context, t topic, batchBytes int, record *sarama.ProducerMessage) error {
	// The limit applies after compression, so then only the broker can tell.
	if size := BatchHeader + RecordSize(record, 0); size > t.limit && p.config.Producer.Compression == sarama.CompressionNone {
		t, err := p.refresh(ctx, record.Topic) // The limit may have been raised.
		if err != nil {
			return beforeSending(err)
		}
		if size > t.limit && !t.assumed.IsZero() {
			return fmt.Errorf("%w, which is sarama's Producer.MaxMessageBytes unless the broker has once told the topic's", TooLarge(size, t.limit))
		}
		if size > t.limit {
			return TooLarge(size, t.limit)
		}
	}
	failed := p.sendThrough(ctx, batchBytes, []*sarama.ProducerMessage{record})
	if failed != nil && refusedSize(failed[0]) && record.ByteSize(2) < batchBytes { // Another call's records may have shared the batch.
		failed = p.sendThrough(ctx, alone, []*sarama.ProducerMessage{record})
	}
	switch {
	case failed == nil:
		return nil
	case refusedSize(failed[0]):
		_, _ = p.refresh(ctx, record.Topic) // The next call then knows the limit.
		return fmt.Errorf("%w: %w", ErrTooLarge, failed[0])
	default:
		return failed[0]
	}
}

// resend sends, one by one, the records of batches that the broker refused for
// their size: the limit has been lowered, or was never told. It leaves out a
// record that would land behind a later one of its key.
func (p *Producer) resend(ctx context.Context, records []*sarama.ProducerMessage, failed []error, batchBytes int) []error {
	t, err := p.refresh(ctx, records[0].Topic)
	if err != nil { // refresh fails once ctx has ended, so the code below runs only when sarama has none of the records.
		return failed
	}
	keys := make([]string, len(records))
	lastWritten := map[string]int{}
	for i, record := range records {
		if keys[i] = keyOf(record.Key); keys[i] != "" && (failed[i] == nil || errors.Is(failed[i], ErrUnknown)) {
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
			failed[i] = p.sendOne(ctx, t, alone, record)
			stopped = failed[i] != nil
		}
	}
	if !stopped { // Each record fitted alone, so the batch was too large.
		p.lowerBatchSize(records[0].Topic, batchBytes)
	}
	if !slices.ContainsFunc(failed, func(err error) bool { return err != nil }) {
		return nil
	}
	return failed
}

// sendThrough hands records of one topic to one sender, and returns as SendWithin does.
func (p *Producer) sendThrough(ctx context.Context, size int, records []*sarama.ProducerMessage) []error {
	out, err := p.senderFor(ctx, size)
	if err != nil {
		return notSent(len(records), err)
	}
	if !p.unanswered.await(ctx, records) {
		return heldBack(ctx, len(records))
	}
	if ctx.Err() != nil {
		return each(len(records), unsent(ctx))
	}

	name := records[0].Topic
	var sub *submission
	if out.traced != nil {
		sub = p.submitTraced(out, records)
	} else {
		sub = out.submit(ctx, records)
	}
	failed, pending := sub.wait(ctx)
	if pending {
		p.leaveUnanswered(name, sub)
	}
	return failed
}

// leaveUnanswered keeps track of a submission whose call has given up, until sarama has answered for it.
func (p *Producer) leaveUnanswered(topic string, sub *submission) {
	remove := p.unanswered.add(topic, sub)
	p.busy.Go(func() {
		select {
		case <-sub.answered:
			remove()
		case <-p.lifetime.Context().Done():
		}
	})
}
