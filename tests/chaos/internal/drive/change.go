package drive

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

const (
	// A cut removes at least this many records, and about twice as many at most.
	leastCut = 40
	// burstSize is how many messages are published at a time, to outgrow an old log.
	burstSize = 500
)

// change is a change of one scenario's log, while it is under way. The producer pauses, so that what is
// lost is known exactly. The members' fetches wait, so that they cannot find the log while it is short.
type change struct {
	*stage
	fault        history.Fault
	logs         []history.LogChange
	resume, open func()
}

// beginChange must be followed by release.
func (s *stage) beginChange(kind history.Kind) *change {
	c := &change{stage: s, fault: history.Fault{Kind: kind, Begin: history.Now()}}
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
			ends, err = c.cluster.Offsets(ctx, c.topic)
			return err
		}); err != nil {
			return err
		}
		if !slices.ContainsFunc(c.logs, func(l history.LogChange) bool { return ends[l.Partition] <= l.Parting+int64(len(l.Lost)) }) {
			return nil
		}
		if err := c.producer.burst(ctx, burstSize); err != nil {
			return err
		}
	}
}

// recreate deletes the topic and creates it again, with as many partitions.
func (s *stage) recreate(ctx context.Context, outgrow bool, suffer func(*stage) error) error {
	c := s.beginChange(history.Recreate)
	defer c.release()
	lost, err := s.cluster.Records(ctx, s.topic)
	if err != nil {
		return err
	}
	at := history.Now()
	if err := s.cluster.Delete(ctx, s.topic); err != nil {
		return err
	}
	if s.topicID, err = s.cluster.Create(ctx, s.topic, s.fleet.partitions); err != nil {
		return err
	}
	for partition := range s.fleet.partitions {
		c.logs = append(c.logs, history.LogChange{Partition: partition, TopicID: s.topicID, At: at})
	}
	for _, r := range lost {
		c.logs[r.Partition].Lost = append(c.logs[r.Partition].Lost, r)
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
		partition int32
		count     int
	}
	cuts := map[*stage]*cut{}
	for _, s := range stages {
		cuts[s] = &cut{partition: s.random.Int32N(firstPartitions), count: leastCut + s.random.IntN(leastCut)}
	}
	if err := each(stages, func(s *stage) error { return s.cluster.Confine(ctx, s.topic, cuts[s].partition, node) }); err != nil {
		return err
	}
	for _, s := range stages {
		cuts[s].change = s.beginChange(history.Unclean)
		defer cuts[s].release()
	}
	whileDown := func() (err error) {
		for s, c := range cuts {
			lost, failed := s.cluster.Cut(ctx, node, s.topic, c.partition, c.count)
			if err = errors.Join(err, failed); failed == nil {
				c.logs = []history.LogChange{{Partition: c.partition, Parting: lost[0].Offset, Lost: lost, TopicID: s.topicID, At: history.Now()}}
			}
		}
		return err
	}
	if err := w.outage(ctx, stages, suffer, func() error {
		if err := w.Cluster.Crash(ctx, node, nodeDown, whileDown); err != nil {
			return err
		}
		return each(stages, func(s *stage) (err error) {
			cuts[s].logs[0].Epoch, err = s.cluster.ElectUnclean(ctx, s.topic, cuts[s].partition)
			return err
		})
	}); err != nil {
		return err
	}
	return each(stages, func(s *stage) error {
		if err := cuts[s].finish(ctx, outgrow); err != nil {
			return err
		}
		return s.cluster.Spread(ctx, s.topic, cuts[s].partition, node)
	})
}
