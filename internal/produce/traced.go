package produce

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"
)

// SendMessage implements sarama.SyncProducer, for a tracer to wrap. It waits until
// sarama is done with the record, also during Close, since the tracer then reads it.
func (out *sender) SendMessage(record *sarama.ProducerMessage) (partition int32, offset int64, err error) {
	if failed, _ := out.submit(out.lifetime, []*sarama.ProducerMessage{record}).wait(context.Background()); failed != nil {
		return -1, -1, failed[0]
	}
	return record.Partition, record.Offset, nil
}

// SendMessages is SendMessage for several records.
func (out *sender) SendMessages(records []*sarama.ProducerMessage) error {
	failed, _ := out.submit(out.lifetime, records).wait(context.Background())
	if failed == nil {
		return nil
	}
	var failures sarama.ProducerErrors
	for i, err := range failed {
		if err != nil {
			failures = append(failures, &sarama.ProducerError{Msg: records[i], Err: err})
		}
	}
	return failures
}

// submitTraced hands the records to the tracer, on a goroutine since a tracer takes no context.
func (p *Producer) submitTraced(out *sender, records []*sarama.ProducerMessage) *submission {
	sub := newSubmission(records)
	p.workers.Go(func() {
		var err error
		if len(records) == 1 {
			_, _, err = out.traced.SendMessage(records[0]) // watermill-kafka calls only this method, so a tracer may trace no other.
		} else {
			err = out.traced.SendMessages(records)
		}
		for i, err := range byRecord(records, err) {
			sub.standIns[i].settle(err)
		}
	})
	return sub
}

// byRecord returns each record's part of a tracer's error.
func byRecord(records []*sarama.ProducerMessage, err error) []error {
	if err == nil {
		return make([]error, len(records))
	}
	failures, ok := errors.AsType[sarama.ProducerErrors](err)
	if !ok {
		return each(len(records), afterSending(err))
	}

	causes := make(map[*sarama.ProducerMessage]error, len(failures))
	for _, failure := range failures {
		causes[failure.Msg] = failure.Err
	}
	failed, found := make([]error, len(records)), 0
	for i, record := range records {
		if failed[i] = causes[record]; failed[i] != nil {
			found++
		}
	}
	if found < len(failures) { // The tracer sent copies, so its failures name none of our records.
		return each(len(records), afterSending(fmt.Errorf("%w: %s", err, failures[0].Err.Error())))
	}
	return failed
}
