package dlq

import (
	"context"
	"fmt"
)

// Totals counts what one Queue has done since New. No count ever falls.
type Totals struct {
	Topic        string // the queue's own
	Parked       uint64 // confirmed by the broker, held messages among them
	ParkFailures uint64 // nacked instead: the queue was full, or could not be written
}

// Totals returns this Queue's counts. It asks no broker.
func (q *Queue) Totals() Totals {
	return Totals{Topic: q.config.Topic, Parked: q.parked.Load(), ParkFailures: q.parkFailures.Load()}
}

// Len returns the number of unresolved entries in the topic, from all who share it. The
// first call reads the whole queue, and goes on with that if ctx ends; later ones read
// only what is new. For that the Queue keeps about 350 bytes per entry. It changes nothing.
func (q *Queue) Len(ctx context.Context) (int, error) {
	n, err := q.follower.Len(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot count the entries of queue %q: %w", q.config.Topic, err)
	}
	return n, nil
}
