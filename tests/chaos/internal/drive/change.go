package drive

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

const (
	// A cut removes at least this many records, and about twice as many at most.
	leastCut = 40
	// burstSize is how many messages are published at a time, to outgrow an old log.
	burstSize = 500
)

// change is a change of the logs of one topic, while it is under way. The producer pauses, so that what is
// lost is known exactly. The members' fetches wait, so that they cannot find the log while it is short.
type change struct {
	*stage
	topic        int
	fault        history.Fault
	logs         []history.LogChange
	resume, open func()
}

// beginChange must be followed by release.
func (s *stage) beginChange(kind history.Kind, topic int) *change {
	c := &change{stage: s, topic: topic, fault: history.Fault{Kind: kind, Begin: history.Now()}}
	c.resume = s.producer.pause()
	c.open = s.fleet.fetches.Shut()
	return c
}

// release lets the members and the producer go on. It may be called again.
func (c *change) release() {
	c.open()
	c.resume()
}

// finish shows the members the new log, and records the change.
func (c *change) finish(ctx context.Context, outgrow bool) error {
	if outgrow {
		if err := c.outgrow(ctx); err != nil {
			return err
		}
	}
	c.release()
	c.fault.End = history.Now()
	return c.events.Add(history.History{Faults: []history.Fault{c.fault}, Changes: c.logs})
}

// outgrow publishes until each new log is longer than the old one. No offset is then out of range, which would give the change away.
func (c *change) outgrow(ctx context.Context) error {
	for {
		var ends []int64
		if err := cluster.Retry(ctx, func() (err error) {
			ends, err = c.cluster.Offsets(ctx, c.group.Topics[c.topic])
			return err
		}); err != nil {
			return err
		}
		short := func(l history.LogChange) bool {
			return ends[workload.PartitionOf(l.Partition)] <= l.Parting+int64(len(l.Lost))
		}
		if !slices.ContainsFunc(c.logs, short) {
			return nil
		}
		if err := c.producer.burst(ctx, burstSize); err != nil {
			return err
		}
	}
}

// recreate deletes one of the topics and creates it again, with as many partitions.
func (s *stage) recreate(ctx context.Context, outgrow bool, suffer func(*stage) error) error {
	topic := s.random.IntN(len(s.group.Topics))
	name, partitions := s.group.Topics[topic], s.fleet.partitions[topic]
	c := s.beginChange(history.Recreate, topic)
	defer c.release()
	lost, err := s.cluster.Records(ctx, s.group, topic)
	if err != nil {
		return err
	}
	at := history.Now()
	if err := s.cluster.Delete(ctx, name); err != nil {
		return err
	}
	if s.topicIDs[topic], err = s.cluster.Create(ctx, name, partitions); err != nil {
		return err
	}
	for partition := range partitions {
		c.logs = append(c.logs, history.LogChange{Partition: workload.Number(topic, partition), TopicID: s.topicIDs[topic], At: at})
	}
	for _, r := range lost {
		l := &c.logs[workload.PartitionOf(r.Partition)]
		l.Lost = append(l.Lost, r)
	}
	if err := suffer(s); err != nil {
		return err
	}
	return c.finish(ctx, outgrow)
}

// cutLogs puts one partition of each scenario through an unclean election. The partition is left with one
// replica, whose node is killed and loses the last records from its disk. That replica is then elected.
// All other partitions, the queues' and the commits' among them, keep their three replicas.
func (w Wave) cutLogs(ctx context.Context, stages []*stage, node int, outgrow bool, suffer func(*stage) error) error {
	type cut struct {
		*change
		topic     int
		partition int32
		count     int
	}
	cuts := map[*stage]*cut{}
	for _, s := range stages {
		topic := s.random.IntN(len(s.group.Topics))
		cuts[s] = &cut{topic: topic, partition: s.random.Int32N(s.fleet.config.Scenario.FirstPartitions()[topic]), count: leastCut + s.random.IntN(leastCut)}
	}
	if err := each(stages, func(s *stage) error {
		return s.cluster.Confine(ctx, s.group.Topics[cuts[s].topic], cuts[s].partition, node)
	}); err != nil {
		return err
	}
	for _, s := range stages {
		cuts[s].change = s.beginChange(history.Unclean, cuts[s].topic)
		defer cuts[s].release()
	}
	whileDown := func() (err error) {
		for s, c := range cuts {
			lost, failed := s.cluster.Cut(ctx, node, s.group, c.topic, c.partition, c.count)
			if err = errors.Join(err, failed); failed == nil {
				c.logs = []history.LogChange{{Partition: lost[0].Partition, Parting: lost[0].Offset, Lost: lost, TopicID: s.topicIDs[c.topic], At: history.Now()}}
			}
		}
		return err
	}
	if err := w.crash(ctx, stages, killedNode, suffer, func() error {
		if err := w.killNode(ctx, node, whileDown); err != nil {
			return err
		}
		return each(stages, func(s *stage) (err error) {
			cuts[s].logs[0].Epoch, err = s.cluster.ElectUnclean(ctx, s.group.Topics[cuts[s].topic], cuts[s].partition)
			return err
		})
	}); err != nil {
		return err
	}
	return each(stages, func(s *stage) error {
		if err := cuts[s].finish(ctx, outgrow); err != nil {
			return err
		}
		return s.cluster.Spread(ctx, s.group.Topics[cuts[s].topic], cuts[s].partition, node)
	})
}
