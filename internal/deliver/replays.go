package deliver

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/txn"
)

const (
	// jobPatience is how long a job waits for a dead-letter queue that gives no replay, and does not say that there is none.
	jobPatience = 30 * time.Second
	// outcomeGrace is how long after the drain the replays' outcomes may take to be stored.
	// It is under the second for which the source waits for an expired claim.
	outcomeGrace = 800 * time.Millisecond
)

var errNacked = errors.New("the replay was nacked")

// takeReplay returns the oldest replay that is due. If there is none, coming says whether live records should wait for one.
func (c *Claim) takeReplay() (r *replay.Replay, coming bool) {
	r, coming = c.replays.Next()
	switch {
	case r != nil:
		c.replaying++
		c.giveUpAt = time.Time{}
	case c.holdsEnd && !coming && c.replaying == 0:
		c.offerEnd()
	}
	return r, coming
}

// offerEnd lets the claim's job end, once no replay is due or jobPatience has run out.
func (c *Claim) offerEnd() {
	switch {
	case c.replays.Idle():
	case c.giveUpAt.IsZero():
		c.giveUpAt = time.Now().Add(jobPatience)
		time.AfterFunc(jobPatience, c.Wake)
		return
	case time.Now().Before(c.giveUpAt):
		return
	default:
		c.Logger().Error("The job goes on without its replays, which stay queued", errors.New("the dead-letter queue cannot be used"), nil)
	}
	c.holdsEnd = false
	c.ReleaseEnd()
}

// PrepareReplay is Prepare for a replay. It returns false if the replay cannot be delivered, and
// notes in the replay an error of unmarshalling. After true, End must follow.
func (c *Claim) PrepareReplay(r *replay.Replay, pass Pass) (Attempt, bool) {
	a, err := c.subscription.decoder.Decode(c.Lifetime(), &c.origin, r.Record, r)
	if err == nil && !a.Skipped() && c.begin(&a, pass) {
		return a, true
	}
	c.Refund(pass)
	if err != nil {
		r.Fail(err)
	}
	if err == nil && a.Skipped() && c.Transacts() {
		c.keepReplay(r, nil, a.Context.seal()) // OnUnmarshalError may have published.
	}
	return Attempt{}, err == nil && a.Skipped()
}

// RunReplay makes a message of a replay, passes it to deliver, and ends it. SettleReplay must follow.
func (c *Claim) RunReplay(r *replay.Replay, pass Pass, deliver func(Attempt) Outcome) Outcome {
	a, ok := c.PrepareReplay(r, pass)
	if !ok {
		return Nacked
	}
	result := Acked
	if !a.Skipped() {
		result = deliver(a)
	}
	result, _ = c.End(a, result)
	if result == Withheld {
		r.Fail(nil)
	}
	return result
}

// CalledOff reports whether a replay's dead letter was ignored while the replay waited. It is false for a nil replay.
func (c *Claim) CalledOff(r *replay.Replay) bool { return r != nil && !c.replays.Wanted(r) }

// SettleReplay stores the outcome of a replay from Next. A replay that is nacked during the drain is left to the next owner.
func (c *Claim) SettleReplay(r *replay.Replay, result Outcome) {
	c.replaying--
	if result == Nacked || result != Acked && c.CalledOff(r) { // The entry has counted the failure, or will not come again.
		c.forget(historyKey{entry: r.Entry})
	}
	switch {
	case result == Acked:
		c.storeOutcome(r, r.Failure())
	case result == Nacked && c.Live():
		c.storeOutcome(r, cmp.Or(r.Failure(), errNacked))
	default:
		c.replays.Settle(r, replay.ErrAbandoned)
	}
}

func (c *Claim) storeOutcome(r *replay.Replay, outcome error) {
	if c.Transacts() {
		c.keepReplay(r, outcome, txn.Work{})
		return
	}
	c.replays.Settle(r, outcome)
}

// closeReplays waits until the replays' outcomes are stored, so that the next owner repeats no replay.
func (c *Claim) closeReplays() {
	late, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	stopWatching := context.AfterFunc(c.Lifetime(), func() { time.AfterFunc(outcomeGrace, giveUp) })
	defer stopWatching()
	c.replays.Close(late.Done())
}
