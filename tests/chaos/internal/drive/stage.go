package drive

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/member"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// settleTimeout is how long a scenario gets to finish its work after the last message.
const settleTimeout = 90 * time.Second

// stage is all that one scenario runs on.
type stage struct {
	group    workload.Group
	topicIDs []string // of the topics as they are at present
	cluster  *cluster.Cluster
	events   *history.Writer
	logger   watermill.LoggerAdapter
	random   *rand.Rand
	fleet    *fleet
	producer *producer
	operator *operator // nil in a bare scenario
	desk     *desk     // nil unless the scenario is steered
	closers  []func() error

	busyUntil history.Time // is when the group has got over the last member that was killed during a command
}

// open creates the topics and the driver's clients. Call close even after an error.
func (s *stage) open(ctx context.Context, w Wave, scenario workload.Scenario) error {
	s.group = scenario.NewGroup(fmt.Sprintf("chaos-%d-%s", time.Now().UnixMilli(), scenario.Name))
	s.cluster, s.random = w.Cluster, rand.New(rand.NewPCG(scenario.Seed, 0))

	dir := filepath.Join(w.Dir, scenario.Name)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	output, err := os.Create(filepath.Join(dir, "driver.log"))
	if err != nil {
		return err
	}
	s.closers = append(s.closers, output.Close)
	s.logger = watermill.NewSlogLogger(slog.New(slog.NewTextHandler(output, nil)))
	if s.events, err = history.Create(dir, "driver"); err != nil {
		return err
	}
	s.closers = append(s.closers, s.events.Close)
	for topic, partitions := range scenario.FirstPartitions() {
		id, err := s.cluster.Create(ctx, s.group.Topics[topic], partitions)
		if err != nil {
			return err
		}
		s.topicIDs = append(s.topicIDs, id)
	}
	if scenario.Transactional() {
		if _, err := s.cluster.Create(ctx, s.group.Output(), workload.OutputPartitions); err != nil {
			return err
		}
	}

	brokers, config := s.cluster.Brokers, millrace.DefaultSaramaSyncPublisherConfig()
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, cluster.Loopback{}
	config.Metadata.RefreshFrequency = workload.MetadataRefresh
	publisher, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: brokers, OverwriteSaramaConfig: config}, s.logger)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, publisher.Close)
	if !scenario.Bare {
		queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: s.group.Queue(), OverwriteSaramaConfig: config}, s.logger)
		if err != nil {
			return err
		}
		s.closers = append(s.closers, queue.Close)
		s.operator = &operator{queue: queue, events: s.events, scenario: scenario, logger: s.logger}
	}

	if scenario.Steered {
		s.desk = &desk{group: s.group, events: s.events, logger: s.logger}
		s.closers = append(s.closers, s.desk.close)
		if err := s.desk.open(brokers, config); err != nil {
			return err
		}
	}

	s.producer = &producer{
		publisher: publisher, events: s.events, scenario: scenario, topics: s.group.Topics,
		quota: w.Messages, rate: float64(w.Messages) / w.RoundTime.Seconds() / float64(w.Rounds),
	}
	s.fleet = &fleet{
		cluster: s.cluster, events: s.events, partitions: scenario.FirstPartitions(),
		config: member.Config{Scenario: scenario, Group: s.group, Dir: dir, Brokers: brokers},
	}
	return s.events.Add(history.History{Scenario: scenario, TopicIDs: s.topicIDs})
}

// work publishes and operates until the faults are over, lets the members finish, and records what Kafka holds.
func (s *stage) work(ctx context.Context, faultsOver <-chan struct{}) error {
	operating, dismiss := context.WithCancel(ctx)
	dismissed := make(chan struct{})
	go func() {
		defer close(dismissed)
		if s.operator != nil {
			s.operator.run(operating)
		}
	}()
	err := s.producer.run(ctx, faultsOver)
	if err == nil {
		s.settle(ctx)
	}
	dismiss()
	<-dismissed
	if err != nil {
		return err
	}

	if err := s.fleet.stop(); err != nil {
		return err
	}
	if s.desk != nil { // This Status tells of every request, also one whose command has failed.
		s.desk.status(ctx)
	}
	truth, err := s.cluster.Truth(ctx, s.group)
	if err == nil && s.operator != nil {
		err = cluster.Retry(ctx, func() error { return s.operator.addActions(ctx, truth.Letters) })
	}
	if err != nil {
		return err
	}
	return s.events.Add(truth)
}

// committing returns nil once every partition has a commit.
func (s *stage) committing(ctx context.Context) error {
	ends, err := s.cluster.Ends(ctx, s.group)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(ends, func(end history.End) bool { return end.Committed <= 0 }) {
		return errors.New("the members have not begun to commit")
	}
	return nil
}

// keepEvidence sets up the topics that the truth is read from. If there is a queue, it fails until a dead letter is written.
func (s *stage) keepEvidence(ctx context.Context) error {
	if s.operator != nil {
		if !s.operator.busy.Load() {
			return errors.New("the members have not begun to park")
		}
		if err := s.cluster.TimeResolutions(ctx, s.group); err != nil {
			return err
		}
	}
	return s.cluster.KeepCommits(ctx)
}

// settle waits until all is committed and the queue is empty. If that does not come, the checker says what is left.
func (s *stage) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	if err := cluster.Retry(ctx, func() error { return s.unfinished(ctx) }); err != nil {
		s.logger.Error("The scenario did not settle", err, nil)
	}
}

func (s *stage) unfinished(ctx context.Context) error {
	ends, err := s.cluster.Ends(ctx, s.group)
	if err != nil {
		return err
	}
	for _, end := range ends {
		if max(end.Committed, 0) != end.Offset {
			return fmt.Errorf("partition %d is committed up to %d of %d", end.Partition, end.Committed, end.Offset)
		}
	}
	if s.operator == nil {
		return nil
	}
	// Kafka ends a transaction partition by partition, so its offsets can be seen before its dead letter.
	if err := s.cluster.NoOpenTransaction(ctx, s.group.Queue()); err != nil {
		return err
	}
	entries, err := s.operator.queue.Preview(ctx, dlq.Query{Limit: 1})
	if len(entries) > 0 {
		return fmt.Errorf("entry %s is %v", entries[0].ID, entries[0].State)
	}
	return err
}

func (s *stage) close() (err error) {
	if s.fleet != nil {
		s.fleet.abandon()
	}
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
