package dlq

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
)

const (
	// loopPause comes before the nack of a message that can never be parked. Some subscribers resend at once.
	loopPause = time.Second
	// mostUnknownRounds is how often a dead letter is parked again when its subscriber does not tell where it was read.
	mostUnknownRounds = 10
)

var errLoop = errors.New("the queue would feed itself; a handler that reads a queue's topics needs another queue, whose records do not come back, or none")

// refuseLoop returns an error for a record that was read from the queue's own topics, now or
// before it went through other queues. Its dead letter would be read and parked again, without end.
func (q *Queue) refuseLoop(record *sarama.ConsumerMessage) error {
	trail, _ := format.TrailOf(record)
	switch {
	case q.store.IsOwn(record.Topic):
		return fmt.Errorf("it was read from %q, so %w", record.Topic, errLoop)
	case slices.ContainsFunc(trail, q.store.IsOwn):
		return fmt.Errorf("it was read from this queue and has come back through %q, so %w", record.Topic, errLoop)
	case record.Topic == "" && trail.Unknown() >= mostUnknownRounds:
		return fmt.Errorf("it is a dead letter that was parked again %d times, so it seems that %w", trail.Unknown(), errLoop)
	}
	return nil
}

// slowLoop logs a failure that comes from refuseLoop, and then waits for loopPause. It ignores any other failure.
func (q *Queue) slowLoop(d delivery, failure error) {
	if !errors.Is(failure, errLoop) {
		return
	}
	q.logger.Error("A message cannot be parked, and holds up those behind it until its handler succeeds", failure, nil)
	d.pause(loopPause, d.draining())
}
