// Package source turns a topic into claims, with a consumer group or without
// one. It holds all of sarama's consumer lifecycle: joining, fetching,
// draining, committing and stopping.
package source

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// grace is how long a release waits for work that ought to be over.
	grace = time.Second
	// commitTimeout is how long a claim's last commit is retried.
	commitTimeout = 5 * time.Second
	// longestPause caps the back-off after a fault.
	longestPause = 5 * time.Second
)

// Config describes one subscription.
type Config struct {
	Brokers          []string
	Topic            string
	Group            string // empty: read every partition and commit nothing
	Sarama           *sarama.Config
	Start            Position
	StopAtEnd        bool
	HoldEnd          bool // StopAtEnd also waits until this member has joined, and each claim's ReleaseEnd is called
	Manual           bool // commit only what Claim.Mark is given
	Cooperative      bool
	Tracer           kafka.SaramaTracer // may be nil
	MaxBufferedBytes int
	DrainTimeout     time.Duration
	RetrySleep       time.Duration // first pause after a fault
	Counters         *Counters
	Logger           watermill.LoggerAdapter
}

// Source is the Kafka side of one subscription.
//
// A sarama client has one connection per broker, on which requests take turns,
// and both a fetch and a join can hold it for long. So there are three: the
// fetcher's, the group's, and control for offsets and commits. A member has a fourth for its heartbeats.
type Source struct {
	config      Config
	control     *conn.Client
	start       *start
	budget      budget
	health      *health
	fetcher     *fetcher
	coordinator *coordinator // nil without a consumer group
	group       *group       // likewise
	end         *end         // nil without StopAtEnd

	stop   context.Context // Run's
	handle func(*Claim)

	mu      sync.Mutex // orders "stopped?" and claims.Add
	claims  sync.WaitGroup
	workers sync.WaitGroup // every goroutine that uses a client
}

// Open reaches the brokers, within conn.Patience, and fixes where "newest" is. The caller must call
// Run, which frees the Source.
func Open(ctx context.Context, config Config) (_ *Source, err error) {
	s := &Source{config: config, budget: budget{total: config.MaxBufferedBytes}, health: newHealth()}
	defer func() {
		if err != nil {
			s.release()
			err = conn.Explain(config.Brokers, config.Sarama, err)
		}
	}()

	if s.control, err = config.newClient(); err != nil {
		return nil, err
	}
	ctx, cancel := conn.Within(ctx, conn.Patience(config.Sarama))
	defer cancel()
	err = s.control.Do(ctx, func() (err error) {
		if s.start, err = pinStart(s.control, config); err == nil && config.StopAtEnd {
			s.end, err = newEnd(ctx, s)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.fetcher, err = newFetcher(s); err != nil {
		return nil, err
	}
	if s.coordinator = newCoordinator(s.control, config, s.start); s.coordinator != nil {
		if s.group, err = newGroup(s); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Run calls handle once per claim, concurrently, until ctx ends or StopAtEnd is met; then it stops
// in order. handle must return once its claim is draining and has nothing in
// flight, or has expired. No call of it outlives Run. It reports whether StopAtEnd was met.
func (s *Source) Run(ctx context.Context, handle func(*Claim)) (reachedEnd bool) {
	ctx, finish := context.WithCancel(ctx)
	defer finish()
	s.stop, s.handle = ctx, handle
	if s.end != nil {
		s.workers.Go(func() {
			defer finish()
			reachedEnd = s.end.await()
		})
	}
	s.workers.Go(s.watchEnds)
	if s.group != nil {
		s.group.join()
	} else {
		s.workers.Go(s.claimEveryPartition)
	}

	<-ctx.Done() // every claim is now draining
	s.awaitClaims()
	if s.group != nil {
		s.group.leave()
	}
	s.release()
	return reachedEnd
}

// admit counts a new claim, unless the Source is stopping. serve must follow.
func (s *Source) admit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stop.Err() != nil {
		return false
	}
	s.claims.Add(1)
	return true
}

func (s *Source) awaitClaims() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims.Wait()
}

// serve is the life of a claim, under every model: find the start, deliver,
// drain, commit, release. member is nil without a group.
func (s *Source) serve(c *Claim, member sarama.ConsumerGroupSession) {
	defer s.claims.Done()
	defer func() { s.health.released(c, member == nil || member.Context().Err() == nil) }()
	defer c.lose()

	from, ok := s.awaitStart(c)
	if !ok {
		return
	}
	from.report(c.logger, s.config.Group)
	c.begin(from.Commit)
	c.logger.Info("Claimed a partition", commitFields(from.Commit))
	defer func() {
		last, _ := c.toCommit()
		s.start.remember(c.partition, last.Log.Topic)
		c.logger.Info("Released a partition", commitFields(last))
	}()
	s.budget.add(c)
	defer s.budget.remove(c)
	if member != nil {
		s.group.committer.add(c, member, from)
		defer s.group.committer.finish(c)
		defer s.group.awaitReturn(c)
	}

	if member != nil && c.term == nil { // revoked before the membership was confirmed
		return
	}

	handled := make(chan struct{})
	if s.end != nil {
		defer s.end.watch(c, member)()
	}
	s.fetcher.feed(c)
	s.workers.Go(func() {
		defer close(handled)
		s.handle(c)
	})

	<-c.Draining()
	if member != nil {
		s.group.committer.probe(c)
	}
	select {
	case <-handled:
		return
	case <-c.Expired():
	case <-time.After(s.config.DrainTimeout):
		if s.config.DrainTimeout > 0 {
			c.logger.Info("DrainTimeout is over; unfinished messages are cancelled and will be delivered again",
				watermill.LogFields{"offset": c.position()})
		}
		c.expire()
	}
	// Only a user's callback that ignores its context takes longer. The group does not wait for it.
	retry.Sleep(grace, handled)
}

func commitFields(commit offsets.Commit) watermill.LogFields {
	fields, acked := watermill.LogFields{"offset": commit.Offset}, int64(0)
	for _, r := range commit.Acks {
		acked += r.To - r.From
		fields["acked_beyond_it"] = acked
	}
	return fields
}

// clients returns those that exist, but for the heartbeats'.
func (s *Source) clients() (clients []*conn.Client) {
	if s.control != nil {
		clients = append(clients, s.control)
	}
	if s.fetcher != nil {
		clients = append(clients, s.fetcher.client)
	}
	if s.group != nil {
		clients = append(clients, s.group.client)
	}
	return clients
}

// reconnect follows a silence. A request that was lost in it would hold up its connection for Net.ReadTimeout.
func (s *Source) reconnect() {
	for _, client := range s.clients() {
		client.Interrupt()
	}
}

// release severs the clients, so that no worker stays in a request, and frees them.
func (s *Source) release() {
	clients := s.clients()
	if s.group != nil {
		clients = append(clients, s.group.heartbeats.client)
	}
	for _, client := range clients {
		client.Sever()
	}
	s.workers.Wait()
	if s.fetcher != nil {
		s.fetcher.streams.Wait()
	}
	for _, client := range clients {
		client.Release()
	}
}

func (s *Source) backoff() *retry.Backoff { return retry.NewBackoff(s.config.RetrySleep, longestPause) }
