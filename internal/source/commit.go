package source

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

const noCommit int64 = -1

// lastingFailures is how many commits in a row, about 2 s of them, must fail before the member is not ready.
const lastingFailures = 6

var errNoAnswer = errors.New("the coordinator did not answer")

// committer commits the positions of a member's claims, all in one request:
// every AutoCommit.Interval, and whenever a claim waits for it.
type committer struct {
	coordinator  *coordinator
	start        *start
	health       *health
	counters     *Counters
	logger       watermill.LoggerAdapter
	kick         chan struct{}
	drainTimeout time.Duration
	static       bool // the member has an InstanceId

	mu        sync.Mutex
	session   sarama.ConsumerGroupSession // of every claim: sarama ends one session before the next
	claims    map[*Claim]struct{}
	roundDone chan struct{} // closed and replaced after each round
	lastErr   error         // of the last round
}

// commitState is a claim's, guarded by the committer's mutex. It outlasts the release, so that a checkpoint which was stored says so.
type commitState struct {
	stored    progress // confirmed by the broker; its offset may be noCommit
	committed bool     // the group has a commit, so a probe may repeat it
	probe     bool     // commit even if nothing changed
}

func newCommitter(s *Source) *committer {
	return &committer{
		coordinator:  s.coordinator,
		start:        s.start,
		logger:       s.config.Logger,
		health:       s.health,
		counters:     s.config.Counters,
		drainTimeout: s.config.DrainTimeout,
		static:       s.config.Sarama.Consumer.Group.InstanceId != "",
		kick:         make(chan struct{}, 1),
		claims:       map[*Claim]struct{}{},
		roundDone:    make(chan struct{}),
	}
}

// add takes on a claim. A start that is not yet committed is committed at once, and
// so is metadata, which the last owner may not have written.
func (m *committer) add(c *Claim, session sarama.ConsumerGroupSession, from origin) {
	c.committer, c.syncs = m, !c.manual && !m.coordinator.client.Config().Consumer.Offsets.AutoCommit.Enable
	if from.committed {
		c.committed.Store(from.Offset)
	}
	state := commitState{stored: progress{offset: from.Offset}, committed: from.committed}
	if !c.manual && (!from.committed || m.coordinator.metadata(offsets.Commit{}) != "") {
		state.stored.offset = noCommit
		defer retry.Signal(m.kick)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.session, m.claims[c], c.commit = session, struct{}{}, state
}

// probe makes every round commit c. sarama tells nothing more once a session
// has ended, so during a drain only a refused commit shows that the member is out.
func (m *committer) probe(c *Claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.commit.probe = true
	retry.Signal(m.kick)
}

// finish makes a claim's last commit and forgets it.
func (m *committer) finish(c *Claim) {
	within := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		return m.await(c, ctx.Done(), false)
	}
	err := within(commitTimeout)
	if rebalancing(err) { // a cooperative member is rejoining, which waits for another member's drain
		err = within(m.drainTimeout)
	}
	if err != nil {
		c.logger.Error("Cannot commit before releasing the partition; messages acked since the last commit will be delivered again",
			err, watermill.LogFields{"offset": c.position()})
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.claims, c)
}

// await returns nil once what c has finished so far is stored, or an error if c is lost or stop is closed
// first. If impatient, it also gives up when access is denied.
func (m *committer) await(c *Claim, stop <-chan struct{}, impatient bool) error {
	for wanted, waited := c.progress(), false; ; waited = true {
		m.mu.Lock()
		state, roundDone, lastErr := c.commit, m.roundDone, m.lastErr
		_, owned := m.claims[c]
		stored := state.stored.revision >= wanted.revision && (state.stored.offset >= wanted.offset || state.stored == c.progress())
		lost := !owned || c.lost.Load()
		m.mu.Unlock()

		switch {
		case stored:
			return nil
		case lost:
			return ErrReleased
		case lastErr != nil && (retry.Stopped(stop) || impatient && waited && !logread.Retriable(lastErr)):
			return lastErr
		case retry.Stopped(stop):
			return errNoAnswer
		}
		retry.Signal(m.kick)
		select {
		case <-roundDone:
		case <-stop:
		}
	}
}

// run commits until stop is closed.
func (m *committer) run(stop <-chan struct{}) {
	ticker := time.NewTicker(m.coordinator.client.Config().Consumer.Offsets.AutoCommit.Interval)
	defer ticker.Stop()
	backoff := retry.NewBackoff(0, time.Second)
	for failures := 0; ; {
		select {
		case <-ticker.C:
		case <-m.kick:
		case <-stop:
			return
		}
		err := m.round()
		switch {
		case err == nil || retry.Stopped(stop):
			backoff.Reset()
			failures = 0
			m.health.committing(nil)
			continue
		case rebalancing(err) || expelled(err):
			m.logger.Debug("Commit met a rebalance", watermill.LogFields{"err": err})
		default:
			m.counters.CommitFailures.Add(1)
			if failures++; failures >= lastingFailures {
				m.health.committing(err)
			}
			m.logger.Error("Cannot commit; will try again", err, nil)
		}
		backoff.Wait(stop)
		retry.Signal(m.kick)
	}
}

func (m *committer) round() (err error) {
	commits, reached, claims := map[int32]offsets.Commit{}, map[int32]progress{}, map[int32]*Claim{}
	m.mu.Lock()
	for c := range m.claims {
		if state := c.commit; !c.lost.Load() && (state.probe && state.committed || c.progress() != state.stored) {
			commits[c.partition], reached[c.partition] = c.toCommit()
			claims[c.partition] = c
		}
	}
	// Read while the claims are still ours: a later generation might own the partitions no more.
	session, who := m.session, identity{}
	if len(commits) > 0 {
		who = identityIn(session)
	}
	for partition, c := range claims {
		// The group keeps a static member that misses a rebalance, but gives its partitions away.
		if m.static && c.term != nil && !c.term.Holds() && c.term.Generation() != who.generation {
			c.lose()
			delete(commits, partition)
		}
	}
	m.mu.Unlock()

	var stored []int32
	if len(commits) > 0 {
		stored, err = m.coordinator.commit(who, commits)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, partition := range stored {
		m.start.unpin(partition)
		c := claims[partition]
		c.committed.Store(commits[partition].Offset)
		c.commit.stored, c.commit.committed = reached[partition], true
	}
	if err != nil && m.session == session && who == identityIn(session) && isOut(session, err) {
		m.logger.Error("This member is no longer in the group; messages in flight are cancelled", err, nil)
		for c := range m.claims {
			c.lose()
		}
	}
	m.lastErr = err
	close(m.roundDone)
	m.roundDone = make(chan struct{})
	return err
}

func identityIn(session sarama.ConsumerGroupSession) identity {
	return identity{session.MemberID(), session.GenerationID()}
}

// isOut reports whether err means that the session's partitions are no longer
// ours. Only a session that goes on can still catch up with a newer generation.
func isOut(session sarama.ConsumerGroupSession, err error) bool {
	return expelled(err) || errors.Is(err, sarama.ErrIllegalGeneration) && session.Context().Err() != nil
}
