package control

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control/internal/cluster"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/steer"
)

// Status returns the state of a group, running or stopped, with or without Control. If only the
// control topic or some partitions cannot be read, it returns the rest with Warnings.
func (c *Client) Status(ctx context.Context, group string) (Status, error) {
	return run(ctx, c, func(k *call) (Status, error) {
		s, err := k.survey(group)
		if err != nil {
			return Status{}, err
		}
		status := k.status(s)
		return status, context.Cause(k.ctx)
	})
}

func (k *call) status(s *survey) Status {
	status := Status{Group: s.Name, State: s.State, Requests: k.requests(s)}
	warn := func(what string, err error) {
		if err != nil {
			status.Warnings = append(status.Warnings, fmt.Sprintf("%s: %v", what, err))
		}
	}
	warn("cannot read the control topic, so pauses, limits and reports are missing or old", s.controlErr)
	k.log.With(func(v store.View) { warn("a record cannot be read", v.Board.Group(s.Name).Fault()) })
	for _, topic := range slices.Sorted(maps.Keys(s.topics)) {
		warn("cannot look at a topic", statelog.About(topic, s.topics[topic].Err))
	}
	for _, m := range s.Members {
		status.Members = append(status.Members, memberOf(m, s.reports.Of(m.ID)))
	}
	orders := k.orders(s.Name)
	status.Pauses, status.Limits = export(orders)

	partitions := s.partitions(Scope{})
	logs, err := k.bounds(partitions, s.isolation("", sarama.ReadUncommitted))
	warn("cannot find where some partitions end", err)
	var stored storedOrders
	k.log.With(func(v store.View) { stored.end = v.Read })
	reported, obeysLostPause := s.reportedPartitions(), false
	for _, tp := range partitions {
		log, known := logs[tp]
		p := s.fromCommit(tp, log, known)
		p.Pause = pauseOf(orders.PauseOf(tp.Topic, tp.Partition))
		if r, ok := reported[tp]; ok {
			obeysLostPause = obeysLostPause || p.Pause == nil && r.PausedByOperator != nil && r.PausedByOperator.Until.IsZero() && stored.readBy(r.report)
			p.addReport(r)
		}
		status.Partitions = append(status.Partitions, p)
	}
	if obeysLostPause && s.controlErr == nil {
		status.Warnings = append(status.Warnings, "members obey a pause that the control topic has lost, and a restart would end it; pause again, or resume")
	}
	return status
}

// isolation returns the level at which the group's members read a topic, or any if it is empty; or otherwise if no report tells.
func (s *survey) isolation(topic string, otherwise sarama.IsolationLevel) sarama.IsolationLevel {
	switch report := s.reports.LastReading(topic); {
	case report == nil:
		return otherwise
	case report.ReadCommitted:
		return sarama.ReadCommitted
	}
	return sarama.ReadUncommitted
}

// bounds returns those that it could get, and why it could not get the others.
func (k *call) bounds(partitions []offsets.TopicPartition, isolation sarama.IsolationLevel) (map[offsets.TopicPartition]steer.Bounds, error) {
	oldest, oldestErr := k.cluster.Offsets(sarama.OffsetOldest, isolation, partitions)
	ends, err := k.cluster.Offsets(sarama.OffsetNewest, isolation, partitions)
	logs := map[offsets.TopicPartition]steer.Bounds{}
	for partition, end := range ends {
		if start, ok := oldest[partition]; ok {
			logs[partition] = steer.Bounds{Oldest: start, End: end}
		}
	}
	return logs, cmp.Or(oldestErr, err)
}

func memberOf(m cluster.Member, report *steer.Report) Member {
	member := Member{ID: m.ID, ClientID: m.ClientID, Host: strings.TrimPrefix(m.Host, "/")}
	if report != nil {
		member.ReportedAt, member.Old = report.At, isOld(report)
		member.Name, member.Model, member.Fault = report.Name, report.Model, report.Fault
	}
	return member
}

func isOld(report *steer.Report) bool { return time.Since(report.At) > OldAfter }

// export returns the pauses and the limits among some orders.
func export(orders steer.Orders) (pauses []Pause, limits []Limit) {
	for _, o := range orders {
		switch limit := (Limit{Topic: o.Topic, By: o.By, Reason: o.Reason, At: o.At}); o.Kind {
		case steer.Pause:
			pauses = append(pauses, *pauseOf(&o))
		case steer.Rate:
			limit.Rate = &o.Limit
			limits = append(limits, limit)
		case steer.InFlight:
			limit.InFlight = new(int(o.Limit))
			limits = append(limits, limit)
		case steer.Resume:
		}
	}
	return pauses, limits
}

func pauseOf(o *steer.Order) *Pause {
	if o == nil {
		return nil
	}
	return &Pause{Topic: o.Topic, Partition: o.Partition, By: o.By, Reason: o.Reason, At: o.At, Until: o.Until}
}

// fromCommit returns what Kafka alone tells of a partition. known says that log is.
func (s *survey) fromCommit(tp offsets.TopicPartition, log steer.Bounds, known bool) Partition {
	p := Partition{Topic: tp.Topic, Partition: tp.Partition, Owner: s.Owners[tp], Committed: -1, End: -1, Lag: -1}
	commit, committed := s.Commits[tp]
	if committed {
		p.Committed, p.FinishedBeyond = commit.Offset, commit.Count()-commit.Offset
	}
	if known {
		p.End = log.End
	}
	if known && committed {
		p.Lag = max(0, log.End-commit.Offset)
		if first := commit.Union(offsets.Commit{Offset: log.Oldest}).Offset; first < log.End {
			p.Oldest = &Record{Offset: first}
		}
	}
	return p
}

// reportedPartition is a partition's part of a report.
type reportedPartition struct {
	*steer.Partition
	report *steer.Report
}

// reportedPartitions returns what the owners say. While the group rebalances Kafka names no owners, and the newest report counts.
func (s *survey) reportedPartitions() map[offsets.TopicPartition]reportedPartition {
	reported := map[offsets.TopicPartition]reportedPartition{}
	for _, m := range s.Members {
		report := s.reports.Of(m.ID)
		if report == nil {
			continue
		}
		for i, p := range report.Partitions {
			tp := offsets.TopicPartition{Topic: p.Topic, Partition: p.Partition}
			other, taken := reported[tp]
			if s.Owners[tp] == m.ID || !s.Stable() && (!taken || other.report.At.Before(report.At)) {
				reported[tp] = reportedPartition{&report.Partitions[i], report}
			}
		}
	}
	return reported
}

func (p *Partition) addReport(r reportedPartition) {
	p.Owner, p.ReportedAt, p.Old = r.report.MemberID, r.report.At, isOld(r.report)
	p.InFlight, p.Rate, p.RateLimit, p.InFlightLimit, p.Fault = r.InFlight, r.Rate, r.RateLimit, r.InFlightLimit, r.Fault
	p.PausedBy = millrace.Pauses{
		Program: r.PausedByProgram, Handler: r.PausedByHandler, Breaker: r.Breaker == steer.BreakerOpen, Operator: r.PausedByOperator != nil,
	}
	p.Breaker = map[string]millrace.BreakerState{steer.BreakerOpen: millrace.BreakerOpen, steer.BreakerClosed: millrace.BreakerClosed}[r.Breaker]
	if o := r.PausedByOperator; p.Pause == nil && o != nil { // The control topic may have lost what the member still obeys.
		p.Pause = &Pause{Topic: p.Topic, Partition: p.Partition, By: o.By, Reason: o.Reason, At: o.At, Until: o.Until}
	}
	if o := r.Oldest; o != nil && o.Offset >= p.Committed { // Otherwise the commit is newer than the report.
		p.Oldest = &Record{Offset: o.Offset, Age: time.Duration(o.Millis) * time.Millisecond, Attempts: o.Attempts, Error: o.Error}
	}
}

// List returns the cluster's consumer groups that the client may describe, by name. It also has those that only an order remembers.
func (c *Client) List(ctx context.Context) ([]Group, error) {
	return run(ctx, c, func(k *call) ([]Group, error) {
		names, err := k.cluster.Groups(c.config.Topic)
		if err != nil {
			return nil, err
		}
		reports := store.NewReports(k.cluster.Client, c.config.Topic, "")
		controlErr := c.log.Sync(k.ctx)
		freshFrom := time.Now().Add(-OldAfter) // The reports are read once, and must not grow old while many groups are described.
		if controlErr == nil {
			controlErr = reports.Update(freshFrom, func() bool { return false })
		}
		var ordered []string
		c.log.With(func(v store.View) { ordered = v.Board.Groups() })
		names = append(names, slices.DeleteFunc(ordered, func(name string) bool { return len(c.orders(name)) == 0 })...)
		slices.Sort(names)
		names = slices.Compact(names)

		groups := make([]Group, len(names))
		var describing errgroup.Group
		describing.SetLimit(8)
		for i, name := range names {
			describing.Go(func() error {
				groups[i] = k.summarise(name, reports, freshFrom, controlErr)
				return context.Cause(k.ctx)
			})
		}
		return groups, describing.Wait()
	})
}

func (k *call) summarise(name string, reports *store.Reports, freshFrom time.Time, controlErr error) Group {
	summary := Group{Name: name}
	for _, o := range k.orders(name) {
		summary.Paused, summary.Limited = summary.Paused || o.Kind == steer.Pause, summary.Limited || o.Limit > 0
	}
	group, err := k.cluster.Group(name)
	if err == nil {
		summary.State, summary.Members, summary.Topics = group.State, len(group.Members), group.Topics()
		isolation := sarama.ReadUncommitted
		for _, m := range group.Members {
			if report := reports.Of(m.ID); report != nil && !report.At.Before(freshFrom) {
				summary.Reporting++
				if report.ReadCommitted {
					isolation = sarama.ReadCommitted
				}
			}
		}
		var ends map[offsets.TopicPartition]int64
		ends, err = k.cluster.Offsets(sarama.OffsetNewest, isolation, slices.Collect(maps.Keys(group.Commits)))
		for partition, end := range ends {
			summary.Lag += max(0, end-group.Commits[partition].Offset)
		}
	}
	if err = cmp.Or(err, controlErr); err != nil {
		summary.Warning = err.Error()
	}
	return summary
}
