package produce

import (
	"context"
	"sync/atomic"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// flight is the records of one call, from when sarama takes them until it has
// answered for them all. It outlasts a call that stops waiting.
type flight struct {
	slots         []slot
	padding       conn.Padding
	retriesBefore uint64       // of its packer
	open          atomic.Int64 // slots that are not settled
	landed        chan struct{}
}

// slot is one record of a flight. It stands in for the record's Value while
// sarama has the record, which is how an answer finds its flight.
type slot struct {
	flight  *flight
	value   sarama.Encoder // the record's own; may be nil
	key     sarama.Encoder // as the caller gave it: an interceptor may change the record's at any time
	bytes   int            // as the caller gave it
	length  int            // what sarama is told of the value
	err     error          // may be read once settled is set
	settled atomic.Bool
}

func newFlight(records []*sarama.ProducerMessage) *flight {
	f := &flight{slots: make([]slot, len(records)), landed: make(chan struct{})}
	f.open.Store(int64(len(records)))
	for i, record := range records {
		s := &f.slots[i]
		s.flight, s.key, s.bytes = f, record.Key, record.ByteSize(2)
	}
	return f
}

// Encode implements sarama.Encoder.
func (s *slot) Encode() ([]byte, error) {
	if s.value == nil {
		return nil, nil
	}
	return s.value.Encode()
}

// Length implements sarama.Encoder, as the flight's padding says.
func (s *slot) Length() int { return s.length }

// settle records the outcome. It is called once for each slot.
func (s *slot) settle(err error) {
	s.err = err
	s.settled.Store(true)
	if s.flight.open.Add(-1) == 0 {
		close(s.flight.landed)
	}
}

// wait returns each record's error, or nil if all were written. It reports whether sarama still has any.
func (f *flight) wait(ctx context.Context) (failed []error, airborne bool) {
	var gaveUp error
	select {
	case <-f.landed:
	case <-ctx.Done():
		gaveUp = unknown(whyEnded(ctx)) // the cause may be another call's refusal
	}
	for i := range f.slots {
		err := gaveUp
		if s := &f.slots[i]; s.settled.Load() {
			err = s.err
		} else {
			airborne = true
		}
		if err != nil {
			if failed == nil {
				failed = make([]error, len(f.slots))
			}
			failed[i] = err
		}
	}
	return failed, airborne
}
