package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

// leaveTimeout bounds each of two steps that follow the last commit.
const leaveTimeout = 2 * time.Second

var errSessionEnded = errors.New("the session has ended")

// group is the membership of a consumer group.
//
// sarama's ConsumerGroup serves only to say which partitions are ours. Its
// claims stay paused and the fetcher reads instead, because they cannot choose
// their start, end the whole session when one of them fails, and hide a
// cooperative revocation behind their buffered records.
type group struct {
	source     *Source
	client     *conn.Client
	member     sarama.ConsumerGroup
	committer  *committer
	heartbeats *heartbeats

	lapsed   atomic.Bool // a claim has ended the session because the lease ran out
	quit     context.CancelFunc
	consumed chan struct{} // closed when consume has returned

	// Of the last session; consume's goroutine has them to itself until it returns.
	memberID   string
	sessionEnd error
}

// idleClient keeps sarama's claims away from the partitions' leaders.
type idleClient struct {
	sarama.Client
	nowhere *sarama.Broker // never opened
}

func (idleClient) GetOffset(string, int32, int64) (int64, error) { return 0, nil }
func (idleClient) PartitionNotReadable(string, int32) bool       { return false }

func (c idleClient) LeaderAndEpoch(string, int32) (*sarama.Broker, int32, error) {
	return c.nowhere, 0, nil
}

func newGroup(s *Source) (*group, error) {
	config, err := groupConfig(s.config.Sarama, s.config.Cooperative)
	if err != nil {
		return nil, err
	}
	client, err := conn.New(s.config.Brokers, config)
	if err != nil {
		return nil, err
	}
	member, err := sarama.NewConsumerGroupFromClient(s.config.Group, idleClient{client, sarama.NewBroker("")})
	if err != nil {
		client.Release()
		return nil, err
	}
	heartbeats, err := newHeartbeats(s)
	if err != nil {
		_ = member.Close() // it has not joined
		client.Release()
		return nil, err
	}
	return &group{
		heartbeats: heartbeats,
		source:     s,
		client:     client,
		member:     member,
		committer:  newCommitter(s),
		consumed:   make(chan struct{}),
	}, nil
}

// join starts the membership. It outlasts the Source's stop, until leave: the
// last commits need the current generation.
func (g *group) join() {
	var ctx context.Context
	ctx, g.quit = context.WithCancel(context.Background())
	workers := &g.source.workers
	workers.Go(func() { g.committer.run(ctx.Done()) })
	workers.Go(func() { g.heartbeats.run(ctx.Done()) })
	workers.Go(func() { g.consume(ctx) })
	workers.Go(func() {
		for err := range g.member.Errors() {
			// ErrNotConnected comes from a claim that was paused late.
			if ctx.Err() == nil && !errors.Is(err, sarama.ErrNotConnected) {
				g.source.config.Logger.Error("Consumer group error", err, nil)
			}
		}
	})
}

// consume runs one session after another.
func (g *group) consume(ctx context.Context) {
	defer close(g.consumed)
	s := g.source
	// A join can take seconds, and a member that subscribes meanwhile would start later.
	recorded := make(chan struct{})
	s.workers.Go(func() {
		defer close(recorded)
		_ = g.commitUnclaimedStarts() // the claims commit them too, and leave reports what is left
	})
	select {
	case <-recorded:
	case <-s.stop.Done():
	}

	backoff := s.backoff()
	for s.stop.Err() == nil {
		began := time.Now()
		g.sessionEnd = nil
		err := g.member.Consume(ctx, []string{s.config.Topic}, g)
		if err == nil {
			err = g.sessionEnd
		}
		rebalanced := errors.Is(err, sarama.ErrRebalanceInProgress) || errors.Is(err, sarama.ErrSessionPartitionCountChanged) ||
			g.lapsed.Swap(false) && errors.Is(err, sarama.ErrSessionConsumeClaimExited)
		if g.sessionEnd != nil && (rebalanced || time.Since(began) > longestPause) {
			backoff.Reset()
		}
		if s.stop.Err() != nil || g.sessionEnd != nil && rebalanced {
			continue
		}
		if errors.Is(err, sarama.ErrInconsistentGroupProtocol) {
			err = fmt.Errorf("no assignor in common with the other members (CooperativeRebalance does not mix with watermill-kafka's): %w", err)
		}
		s.health.unassigned(fmt.Errorf("cannot consume in group %q, on %w", s.config.Group, conn.NameBrokers(s.config.Brokers, cmp.Or(err, errSessionEnded))))
		s.config.Logger.Error("Cannot consume as a member of the group; will try again", err, nil)
		if backoff.Wait(s.stop.Done()) {
			_ = g.client.RefreshCoordinator(s.config.Group) // sarama does not after a network error; Consume reports a failure
		}
	}
}

// Setup implements sarama.ConsumerGroupHandler.
func (g *group) Setup(session sarama.ConsumerGroupSession) error {
	config := g.source.config
	config.Logger.Info("Joined the consumer group", watermill.LogFields{
		"member_id": session.MemberID(), "partitions": session.Claims()[config.Topic], "cooperative_rebalance": config.Cooperative,
	})
	g.heartbeats.begin(session, g.client.Brokers())
	g.source.health.assigned(session.Claims()[config.Topic])
	g.source.inGeneration(session.GenerationID())
	if g.source.end != nil {
		g.source.end.expect(session.Claims()[config.Topic])
	}
	return g.source.fetcher.tracing.beginSession(session)
}

// Cleanup implements sarama.ConsumerGroupHandler.
func (g *group) Cleanup(session sarama.ConsumerGroupSession) error {
	g.heartbeats.end()
	g.memberID, g.sessionEnd = session.MemberID(), context.Cause(session.Context())
	return g.source.fetcher.tracing.endSession(session)
}

// ConsumeClaim implements sarama.ConsumerGroupHandler. The partition is ours until it returns.
func (g *group) ConsumeClaim(session sarama.ConsumerGroupSession, idle sarama.ConsumerGroupClaim) error {
	s := g.source
	g.member.Pause(map[string][]int32{idle.Topic(): {idle.Partition()}})

	// An eager rebalance ends the session; a cooperative one closes only the channel.
	revoked := make(chan struct{})
	c := s.newClaim(idle.Partition())
	wanted, unwanted := context.WithCancel(s.stop)
	c.revoked = wanted.Done()
	s.inGeneration(session.GenerationID())
	s.workers.Go(func() {
		defer close(revoked)
		defer unwanted()
		select {
		case <-session.Context().Done():
		case <-idle.Messages():
		}
		if isOut(session, context.Cause(session.Context())) {
			c.lose()
		}
		if c.drain(); session.Context().Err() == nil {
			s.inGeneration(session.GenerationID())
		}
	})

	if s.admit() {
		if c.term = g.heartbeats.lease.Await(c.Draining()); c.term != nil {
			defer context.AfterFunc(c.term.Context(), func() { c.Lapsed() })()
		}
		s.serve(c, session)
	}
	if s.stop.Err() != nil {
		<-revoked // returning would end the session under the claims that still drain
	}
	return nil
}

// awaitReturn keeps a claim whose lease has run out until the coordinator answers again, or the partition is given up.
// The group may not have gone on, and then still takes the commit of what was acked before. Afterwards the session
// ends, as it does whenever a claim returns unrevoked, and the member joins again.
func (g *group) awaitReturn(c *Claim) {
	if c.Lapsed() && g.heartbeats.lease.Await(c.revoked) != nil {
		g.lapsed.Store(true)
	}
}

// leave ends the membership, once every claim is released.
func (g *group) leave() {
	s := g.source
	g.quit()

	// A join waits for the other members, and sarama cannot cancel it. Before Kafka 2.2 a
	// first join must end, or the member has no id to leave with: allow for the broker's initial delay.
	patience := 500 * time.Millisecond
	if !g.client.Config().Version.IsAtLeast(sarama.V2_2_0_0) {
		patience = 4 * time.Second
	}
	giveUp := time.AfterFunc(patience+leaveTimeout, g.client.Sever)
	defer giveUp.Stop()
	if retry.Sleep(patience, g.consumed) {
		g.client.Interrupt()
		<-g.consumed
	}
	err := g.member.Close()

	// sarama has tried once. The rest goes through control.
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, s.control.Sever)()
	if err != nil && g.memberID != "" && g.client.Config().Consumer.Group.InstanceId == "" {
		_, err = persist(ctx, func() (struct{}, error) { return struct{}{}, s.coordinator.leave(g.memberID) })
	}
	if err != nil {
		s.config.Logger.Error("Cannot leave the group; it will go on after the session timeout", err, nil)
	}
	if err := g.commitUnclaimedStarts(); err != nil {
		s.config.Logger.Error("Cannot commit the starting offsets; unless a member claims the partitions that have none, a restart skips what arrives meanwhile", err, nil)
	}
}

// commitUnclaimedStarts commits the start of each partition that has no commit,
// from outside the group. The broker refuses that while the group has members.
func (g *group) commitUnclaimedStarts() error {
	s := g.source
	if s.config.Manual || !s.start.unrecorded() {
		return nil
	}
	partitions, err := s.control.Partitions(s.config.Topic)
	if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		return nil
	}
	if err != nil {
		return err
	}
	origins, err := s.start.origins(s.coordinator, partitions...)
	starts := map[int32]offsets.Commit{}
	for partition, origin := range origins {
		if !origin.committed {
			starts[partition] = origin.Commit
		}
	}
	if len(starts) > 0 {
		var stored []int32
		stored, err = s.coordinator.commit(outsider, starts)
		for _, partition := range stored {
			origins[partition].report(s.config.partitionLogger(partition), s.config.Group)
		}
	}
	if expelled(err) || rebalancing(err) {
		return fmt.Errorf("%w: %w", errGroupInUse, err)
	}
	return err
}
