package produce

import (
	"context"
	"sync/atomic"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// submission is the records of one call, from when sarama takes them until sarama has
// answered for them all. A submission outlasts a call that stops waiting.
type submission struct {
	standIns      []standIn
	padding       conn.Padding
	retriesBefore uint64        // the sender's count of retries when the submission began
	open          atomic.Int64  // counts the stand-ins that are not settled
	answered      chan struct{} // is closed when every stand-in is settled
	only          [1]standIn    // holds standIns if there is one, which saves the commonest call an allocation
}

// standIn is one record of a submission. It stands in for the record's Value while
// sarama has the record, which is how an answer finds its submission.
type standIn struct {
	submission *submission
	value      sarama.Encoder // the record's own Value, which may be nil
	key        sarama.Encoder // the Key that the caller gave; an interceptor may change the record's Key at any time
	bytes      int            // the record's size as the caller gave it
	length     int            // the Value's length as sarama is told it
	err        error          // may be read once settled is set
	settled    atomic.Bool
}

func newSubmission(records []*sarama.ProducerMessage) *submission {
	sub := &submission{answered: make(chan struct{})}
	if sub.standIns = sub.only[:]; len(records) != 1 {
		sub.standIns = make([]standIn, len(records))
	}
	sub.open.Store(int64(len(records)))
	for i, record := range records {
		s := &sub.standIns[i]
		s.submission, s.key, s.bytes = sub, record.Key, record.ByteSize(2)
	}
	return sub
}

// Encode implements sarama.Encoder.
func (s *standIn) Encode() ([]byte, error) {
	if s.value == nil {
		return nil, nil
	}
	return s.value.Encode()
}

// Length implements sarama.Encoder, as the submission's padding says.
func (s *standIn) Length() int { return s.length }

// settle records the outcome. It is called once for each stand-in.
func (s *standIn) settle(err error) {
	s.err = err
	s.settled.Store(true)
	if s.submission.open.Add(-1) == 0 {
		close(s.submission.answered)
	}
}

// wait returns each record's error, or nil if all were written. It also reports whether sarama still has any of the records.
func (sub *submission) wait(ctx context.Context) (failed []error, pending bool) {
	select {
	case <-sub.answered:
		return sub.outcomes(nil)
	case <-ctx.Done():
		return sub.giveUp(ctx)
	}
}

// giveUp is the result of wait once ctx has ended. The cause may be another call's refusal, which says nothing of these records.
func (sub *submission) giveUp(ctx context.Context) (failed []error, pending bool) {
	return sub.outcomes(unknown(whyEnded(ctx)))
}

// outcomes is the result of wait, with gaveUp as the error of each record that is not settled.
func (sub *submission) outcomes(gaveUp error) (failed []error, pending bool) {
	for i := range sub.standIns {
		err := gaveUp
		if s := &sub.standIns[i]; s.settled.Load() {
			err = s.err
		} else {
			pending = true
		}
		if err != nil {
			if failed == nil {
				failed = make([]error, len(sub.standIns))
			}
			failed[i] = err
		}
	}
	return failed, pending
}
