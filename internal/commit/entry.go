package commit

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/claim"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// None is the offset of a partition that has no commit.
	None int64 = -1
	// Timeout is how long a last commit is tried.
	Timeout = 5 * time.Second
	// A partition whose commit has failed rests for firstPause, and each further time for twice as long, up to longestPause.
	firstPause, longestPause = 50 * time.Millisecond, time.Second
	// lastingFailures is how many commits in a row, about 2 s of them, must fail before Entry.Err says so.
	lastingFailures = 6
)

// ErrReleased means that an Entry can commit nothing more.
var ErrReleased = errors.New("the partition is no longer this member's")

var errNoAnswer = errors.New("the coordinator did not answer")

// Topic is what the Entries of one subscription's topic share.
type Topic struct {
	Began    func() Beginning
	OnStored func(partition int32) // OnStored is called after each commit that the broker has confirmed.
	Failures *atomic.Uint64        // Failures counts the requests that could not commit the topic.
	Logger   watermill.LoggerAdapter
}

// Entry is one partition's place in a Committer.
type Entry struct {
	committer *Committer
	topic     *Topic
	grant     *group.Grant
	buffer    *claim.Buffer
	request   string // is what each commit has as its Request
	logger    watermill.LoggerAdapter
	committed atomic.Int64
	givenUp   atomic.Bool // says that a transaction has ended the claim

	// The rest is guarded by the Committer's mutex. It outlasts Finish, so that a checkpoint which was stored still says so.
	stored    claim.Progress // is what the broker has confirmed
	tried     chan struct{}  // is closed and replaced after each try
	failure   error          // is that of the last try
	failures  int            // counts the tries that have failed in a row, but for those that met a rebalance
	pause     time.Duration  // is the rest after the last try
	restUntil time.Time
	mustReach int64 // is Start.MustReach until the first commit is stored, and then 0
	works     int   // counts its messages whose work is kept for a transaction
}

// Start is where an Entry's buffer has begun.
type Start struct {
	// Committed is the offset of the group's commit if the buffer began at that very commit, and otherwise None.
	Committed int64
	// Request is the Commit.Request of all the Entry's commits.
	Request string
	// MustReach, unless it is 0, is the End that the first commit needs in order to hold what its Request has done.
	MustReach int64
	// Held keeps the start from being committed until the buffer changes. Otherwise a start that is not yet
	// committed is committed at once. So is a Beginning, which the last owner may not have written.
	Held bool
}

// Add takes on a partition whose buffer has begun. Finish must follow.
func (c *Committer) Add(topic *Topic, grant *group.Grant, buffer *claim.Buffer, start Start) *Entry {
	e := &Entry{
		committer: c, topic: topic, grant: grant, buffer: buffer, logger: topic.Logger.With(watermill.LogFields{"kafka_partition": grant.Partition}),
		request: start.Request, mustReach: start.MustReach, stored: buffer.Progress(), tried: make(chan struct{}),
	}
	e.committed.Store(start.Committed)
	if !start.Held && (start.Committed == None || topic.Began() != Beginning{Partitions: UnknownCount}) {
		e.stored.Offset = None
		defer c.Kick()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[e] = struct{}{}
	return e
}

// toCommit needs the Committer's mutex.
func (e *Entry) toCommit() (Commit, claim.Progress) {
	finished, progress := e.buffer.ToCommit()
	return Commit{Commit: finished, Began: e.topic.Began(), Request: e.request, mustReach: e.mustReach}, progress
}

// settle takes the result of a try. It needs the Committer's mutex.
func (e *Entry) settle(tried claim.Progress, offset int64, err error, now time.Time) {
	e.failure = err
	close(e.tried)
	e.tried = make(chan struct{})
	if err == nil {
		e.stored, e.failures, e.pause, e.mustReach = tried, 0, 0, 0
		e.committed.Store(offset)
		return
	}
	if !conn.Rebalancing(err) && !conn.Expelled(err) {
		e.failures++
	}
	// The pause has no jitter, so that the partitions which have failed together share their next request.
	e.pause = min(max(2*e.pause, firstPause), longestPause)
	e.restUntil = now.Add(e.pause)
	time.AfterFunc(e.pause, e.committer.Kick)
}

// Committed returns the offset that the broker has confirmed, or None.
func (e *Entry) Committed() int64 { return e.committed.Load() }

// Err returns why the partition's commits keep failing, or nil.
func (e *Entry) Err() error {
	e.committer.mu.Lock()
	defer e.committer.mu.Unlock()
	if k := e.committer.keeper; k != nil && k.failures >= lastingFailures {
		return k.failure
	}
	if e.failures < lastingFailures {
		return nil
	}
	return e.failure
}

// Sync returns nil once what the buffer has finished so far is stored. It fails if the partition is lost or stop is closed first.
func (e *Entry) Sync(stop <-chan struct{}) error {
	return e.await(stop, func(error, int) bool { return false })
}

// Flush is Sync for a checkpoint or a request. It also gives up when access is denied, and with ErrAcksTooLong.
func (e *Entry) Flush(stop <-chan struct{}) error {
	return e.await(stop, func(err error, _ int) bool { return !logread.Retriable(err) || errors.Is(err, ErrAcksTooLong) })
}

// Finish makes the partition's last commit, and takes the Entry out of the Committer. A rebalance may delay that by up to drain.
func (e *Entry) Finish(drain time.Duration) {
	within := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		// The group's other topics may be waiting for this release, so a topic that is gone or denied gets only a few tries.
		return e.await(ctx.Done(), func(err error, failures int) bool {
			return failures >= 3 && (errors.Is(err, sarama.ErrUnknownTopicOrPartition) || errors.Is(err, sarama.ErrTopicAuthorizationFailed))
		})
	}
	err := within(Timeout)
	if conn.Rebalancing(err) { // The member is joining again, and that waits for another member's drain.
		err = within(drain)
	}
	if err != nil && !e.givenUp.Load() {
		e.logger.Error("Cannot commit before releasing the partition; messages acked since the last commit will be delivered again",
			err, watermill.LogFields{"offset": e.buffer.Position()})
	}
	if e.committer.keeper != nil {
		e.grant.GiveUp()
		defer e.committer.dropGivenUp()
	}
	e.committer.mu.Lock()
	defer e.committer.mu.Unlock()
	delete(e.committer.entries, e)
}

// await is Sync that also gives up when a try has failed during the call, and hopeless says so of it.
func (e *Entry) await(stop <-chan struct{}, hopeless func(err error, failures int) bool) error {
	c := e.committer
	for wanted, waited := e.buffer.Progress(), false; ; waited = true {
		c.mu.Lock()
		stored, tried, failure, failures := e.stored, e.tried, e.failure, e.failures
		_, listed := c.entries[e]
		c.mu.Unlock()

		switch {
		case stored.Revision >= wanted.Revision && (stored.Offset >= wanted.Offset || stored == e.buffer.Progress()):
			return nil
		case !listed || e.grant.Lost().Err() != nil:
			return ErrReleased
		case failure != nil && (retry.Stopped(stop) || waited && hopeless(failure, failures)):
			return failure
		case retry.Stopped(stop):
			return errNoAnswer
		}
		c.Kick()
		select {
		case <-tried:
		case <-e.grant.Lost().Done():
		case <-stop:
		}
	}
}
