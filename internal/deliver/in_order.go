package deliver

import (
	"runtime"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/replay"
)

// yieldEvery is after how many direct calls a claim's goroutine lets others run. With a quick handler it would
// otherwise never wait, and the fetches and the garbage collector would get a core only every 10 ms.
const yieldEvery = 128

// RunInOrder passes the claim's records to send one at a time, each until it is acked. Replays go
// first, also while a nacked record rests. RunInOrder returns once the claim is draining and has nothing in flight.
func (c *Claim) RunInOrder(send func(Attempt) Outcome) {
	var (
		rests    Rests
		runs     int
		restOver <-chan time.Time // nil unless the oldest record rests
		due      *replay.Replay   // taken, and not yet settled
		dueFate  = Abandoned      // is its outcome if this goroutine ends first, which a handler can make it do
	)
	defer func() {
		if due != nil {
			c.SettleReplay(due, dueFate)
		}
	}()
	for {
		start, r := c.Next(due == nil)
		if start == StartNothing {
			return
		}
		if start == StartReplay {
			due = r
			continue
		}
		// A live record makes a better probe than a replay, which has failed before.
		var record *sarama.ConsumerMessage
		if start == StartLive && restOver == nil && (due == nil || c.Probing()) {
			record = c.Ordered().At(0)
		}

		pass, admitted := Pass{}, false
		if record != nil || due != nil {
			pass, admitted = c.Admit()
		} else {
			c.Withdraw()
		}
		switch {
		case !admitted:
			fired := c.Wait(restOver)
			if fired {
				restOver = nil
			}
		case record == nil:
			dueFate = Nacked
			c.SettleReplay(due, c.RunReplay(due, pass, send))
			due, dueFate = nil, Abandoned
		default:
			result, rest := c.runOldest(record, pass, &rests, send)
			if result == Abandoned {
				return
			}
			runs++
			if runs%yieldEvery == 0 && c.callsDirectly() {
				runtime.Gosched()
			}
			if rest > 0 {
				restOver = time.After(rest)
			}
		}
	}
}

// runOldest delivers the claim's oldest record once, and finishes it if it is acked. It also returns how long the record must rest otherwise.
func (c *Claim) runOldest(record *sarama.ConsumerMessage, pass Pass, rests *Rests, send func(Attempt) Outcome) (Outcome, time.Duration) {
	version := c.Ordered().VersionAt(0)
	a, rest := c.Prepare(record, version, pass, rests)
	if rest > 0 {
		return Withheld, rest
	}
	result := Acked
	if !a.Skipped() {
		result = send(a)
	}
	if result == Acked {
		c.FinishOldest(a, claim.Place{Offset: record.Offset, Version: version})
	}
	result, rest = c.End(a, result)
	if result == Acked {
		c.Sync()
	}
	return result, rest
}
