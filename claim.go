package millrace

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/msgctx"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/source"
)

const (
	// jobPatience is how long a job waits for a dead-letter queue that gives no replay, and does not say that there is none.
	jobPatience = 30 * time.Second
	// outcomeGrace is how long after the drain the replays' outcomes may take. The source waits a second.
	outcomeGrace = 800 * time.Millisecond
)

var errNacked = errors.New("the replay was nacked")

// claim is what a model delivers: a partition's records, and the replays of its dead letters.
// One goroutine at a time may take and settle replays.
type claim struct {
	*source.Claim
	owner    msgctx.Owner
	activity *activity
	tally    tally

	replays   replay.Feed // nil without a group and DeadLetters
	replaying int         // taken and not settled
	holdsEnd  bool
	giveUpAt  time.Time // on holding it; zero while replays come
}

// openClaim must be followed by close. deadLetters may be nil.
func openClaim(owned *source.Claim, config source.Config, deadLetters replay.Link, others *claimSet) *claim {
	c := &claim{Claim: owned, holdsEnd: config.HoldEnd}
	c.owner = msgctx.Owner{Group: config.Group, Draining: owned.Draining(), Lapsed: owned.Lapsed, Partition: owned.Partition(), Claim: c, Subscription: others}
	if deadLetters == nil || config.Group == "" {
		return c
	}
	c.owner.Serves = deadLetters.Topic()
	c.replays = deadLetters.Open(replay.Claim{
		Source: replay.Source{Group: config.Group, Topic: config.Topic, Partition: owned.Partition()},
		Wake:   owned.Wake,
	})
	c.owner.Feed = c.replays
	return c
}

// close waits until the outcomes are stored, so that the next owner repeats no replay.
func (c *claim) close() {
	if c.replays != nil {
		late, giveUp := context.WithCancel(context.Background())
		defer giveUp()
		defer context.AfterFunc(c.Lifetime(), func() { time.AfterFunc(outcomeGrace, giveUp) })()
		c.replays.Close(late.Done())
	}
}

// end cancels a message's context. Its outcome must be known by then, since an ack that
// answers the cancellation does not mean that the work was done; and if it is acked, its record finished.
func (c *claim) end(a attempt, result outcome) {
	if !a.skipped() {
		c.tally.count(result)
		endProcess(a.ctx, result)
		a.ctx.Cancel()
		c.activity.end(a.ctx)
	}
}

// nextReplay is Feed.Next. A model asks it before each live record, and after each settleReplay.
func (c *claim) nextReplay() (r *replay.Replay, wait bool) {
	if c.replays == nil {
		return nil, false
	}
	switch r, wait = c.replays.Next(); {
	case r != nil:
		c.replaying++
		c.giveUpAt = time.Time{}
	case c.holdsEnd && !wait && c.replaying == 0:
		c.offerEnd()
	}
	return r, wait
}

// offerEnd lets a job end once it has served its replays.
func (c *claim) offerEnd() {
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

// calledOff reports whether r, which may be nil, was ignored while it waited.
func (c *claim) calledOff(r *replay.Replay) bool { return r != nil && !c.replays.Wanted(r) }

// settleReplay leaves a replay that is nacked during the drain to the next owner.
func (c *claim) settleReplay(r *replay.Replay, result outcome) {
	c.replaying--
	switch {
	case result == acked:
		c.replays.Settle(r, r.Failure())
	case result == nacked && c.Live():
		c.replays.Settle(r, cmp.Or(r.Failure(), errNacked))
	default:
		c.replays.Settle(r, replay.ErrAbandoned)
	}
}
