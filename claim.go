package millrace

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/msgctx"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

const (
	// replayPatience is how long a slow dead-letter queue may hold up a partition.
	replayPatience = 2 * time.Second
	// jobReplayPatience is longer, because a job would end without its replays.
	jobReplayPatience = 30 * time.Second
	// outcomeGrace is how long after the drain the replays' outcomes may take. The source waits a second.
	outcomeGrace = 800 * time.Millisecond
)

var errNacked = errors.New("the replay was nacked")

// claim is what a model delivers: a partition's records, and the replays of its dead letters.
// One goroutine at a time may take and settle replays.
type claim struct {
	*source.Claim
	owner msgctx.Owner

	replays   replay.Feed // nil without a group and DeadLetters
	replaying int         // taken and not settled
	holdsEnd  bool
}

// openClaim must be followed by close. deadLetters may be nil.
func openClaim(owned *source.Claim, config source.Config, deadLetters replay.Link) *claim {
	c := &claim{Claim: owned, owner: msgctx.Owner{Group: config.Group, Draining: owned.Draining()}, holdsEnd: config.HoldEnd}
	if deadLetters == nil || config.Group == "" {
		return c
	}
	patience := replayPatience
	if config.StopAtEnd {
		patience = jobReplayPatience
	}
	c.owner.Serves = deadLetters.Topic()
	c.replays = deadLetters.Open(replay.Claim{
		Source: replay.Source{Group: config.Group, Topic: config.Topic, Partition: owned.Partition()},
		Wake:   owned.Wake, Patience: patience,
	})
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

// nextReplay is Feed.Next. A model asks it before each live record, and after each settleReplay.
func (c *claim) nextReplay() (r *replay.Replay, wait bool) {
	if c.replays == nil {
		return nil, false
	}
	switch r, wait = c.replays.Next(); {
	case r != nil:
		c.replaying++
	case c.holdsEnd && !wait && c.replaying == 0:
		c.holdsEnd = false
		c.ReleaseEnd()
	}
	return r, wait
}

// settleReplay leaves a replay that is nacked during the drain to the next owner.
func (c *claim) settleReplay(r *replay.Replay, result outcome) {
	c.replaying--
	switch {
	case result == acked:
		c.replays.Settle(r, r.Failure())
	case result == nacked && !retry.Stopped(c.Draining()):
		c.replays.Settle(r, cmp.Or(r.Failure(), errNacked))
	default:
		c.replays.Settle(r, replay.ErrAbandoned)
	}
}
