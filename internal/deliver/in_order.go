package deliver

import (
	"time"

	"github.com/IBM/sarama"
)

// RunInOrder passes the claim's records to send one at a time, each until it is acked. Replays go
// first, also while a nacked record rests. RunInOrder returns once the claim is draining and has nothing in flight.
func (c *Claim) RunInOrder(send func(Attempt) Outcome) {
	var rests Rests
	var restOver <-chan time.Time // nil unless the oldest record rests
	for {
		start, r := c.Next(true)
		if start == StartReplay {
			c.SettleReplay(r, c.RunReplay(r, send))
			continue
		}
		var record *sarama.ConsumerMessage
		if start == StartLive && restOver == nil {
			record = c.Ordered().At(0)
		}
		if record == nil {
			if c.IsDraining() {
				return
			}
			fired := c.Wait(restOver)
			if fired {
				restOver = nil
			}
			continue
		}

		a, rest := c.Prepare(record, c.Ordered().VersionAt(0), &rests)
		if rest > 0 {
			restOver = time.After(rest)
			continue
		}
		result := Acked
		if !a.Skipped() {
			result = send(a)
		}
		if result == Acked {
			c.Ordered().Finish(1)
		}
		c.End(a, result)
		switch result {
		case Acked:
			c.Sync()
		case Nacked:
			restOver = time.After(c.NackRest())
		case Abandoned:
			return
		}
	}
}
