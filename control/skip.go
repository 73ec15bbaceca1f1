package control

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/steer"
)

// SkipOptions describe a skip.
type SkipOptions struct {
	// By and Reason are as in PauseOptions.
	By, Reason string
	// Park moves the record to the group's dead-letter queue, from where it can be processed later.
	Park bool
	// Queue is that queue's topic, for a stopped group whose members have left no report. Keys are then taken to be held.
	Queue string
	// Expiry is for how long the request may be taken up, at most an hour. Zero means 2 minutes.
	Expiry time.Duration
}

// Skip is PlanSkip and then Apply.
func (c *Client) Skip(ctx context.Context, scope Scope, offset int64, options SkipOptions) (Outcome, error) {
	plan, err := c.PlanSkip(ctx, scope, offset, options)
	if err != nil {
		return Outcome{}, err
	}
	return c.Apply(ctx, plan)
}

// PlanSkip prepares to finish one record without running it, and to keep every other ack. The scope is that record's partition.
// The error is an ErrRefused if the record is finished already, or is not in the log.
//
// In a live group the partition drains first, as in a rebalance. If the record's handler is running, its context is cancelled.
func (c *Client) PlanSkip(ctx context.Context, scope Scope, offset int64, options SkipOptions) (*Plan, error) {
	p, err := newPlan(scope.Group, options.By, options.Reason, options.Expiry)
	switch {
	case err != nil:
		return nil, err
	case len(scope.Partitions) != 1:
		return nil, errors.New("invalid Partitions: a skip needs a Topic and just one partition")
	case options.Queue != "" && !options.Park:
		return nil, errors.New("invalid Queue: it would be ignored without Park")
	case options.Queue != "" && check.Topic(options.Queue) != nil:
		return nil, fmt.Errorf("invalid Queue %q: %w", options.Queue, check.Topic(options.Queue))
	}
	return run(ctx, c, func(k *call) (*Plan, error) {
		s, err := k.surveyToPlan(p, scope)
		if err != nil {
			return nil, err
		}
		partition := offsets.TopicPartition{Topic: scope.Topic, Partition: scope.Partitions[0]}
		p.request.Action, p.request.Targets = steer.Skip, []steer.Target{s.target(partition, offset)}
		p.Earlier = k.earlier(p.group, &p.request)
		if err := k.findRecord(p, s); err != nil {
			return nil, err
		}
		if err := k.checkOwners(s, []offsets.TopicPartition{partition}); err != nil {
			return nil, err
		}
		if options.Park {
			if err := cmp.Or(p.chooseQueue(s, options.Queue), k.checkQueue(s, scope.Topic, options.Queue)); err != nil {
				return nil, err
			}
		}
		return p, nil
	})
}

// findRecord adds to a skip's Plan what the log says of its record.
func (k *call) findRecord(p *Plan, s *survey) error {
	target := p.request.Targets[0]
	from, reading := s.CommitOf(target.TopicPartition()), k.connect(p.settings.isolation)
	defer reading.Close()
	from.Log = from.Log.Within(s.topics[target.Topic].ID)
	if p.Live { // The owner knows where it has begun, and which log it reads.
		from.Offset, from.Log = max(0, from.Offset), offsets.Log{}
	}
	var (
		step    steer.Step
		refusal error
	)
	err := reading.Persist(func(client *conn.Client) (err error) {
		var log steer.Bounds
		if log.Oldest, log.End, err = logread.Bounds(client, target.Topic, target.Partition); err != nil {
			_ = client.RefreshMetadata(target.Topic) // The leader may have moved.
			return err
		}
		if step, err = steer.PrepareSkip(client, target, from, log); steer.IsRefusal(err) {
			refusal, err = err, nil
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case refusal != nil && p.Earlier != nil && p.Earlier.Moves[0].State == Done:
		return fmt.Errorf("%w: %s/%d: %w; %s has asked to %s it", ErrRefused, target.Topic, target.Partition, refusal, p.Earlier.By, p.Earlier.Action)
	case refusal != nil:
		return fmt.Errorf("%w: %s/%d: %w", ErrRefused, target.Topic, target.Partition, refusal)
	}
	step.Effect.From = s.CommitOf(target.TopicPartition()).Offset
	p.request.Sum, p.Key, p.Timestamp = steer.SumOf(step.Record), bytes.Clone(step.Record.Key), step.Record.Timestamp
	p.Moves = []Move{moveOf(target, &step.Effect)}
	return nil
}

// checkQueue keeps a record from being parked in a misspelt queue, where nobody would look for it.
func (k *call) checkQueue(s *survey, topic, given string) error {
	if report := s.reports.LastReading(topic); given == "" || report != nil && report.Queue == given {
		return nil
	}
	found, err := k.cluster.Topics([]string{given})
	if err = cmp.Or(err, found[given].Err); err != nil {
		return fmt.Errorf("invalid Queue %q: no report names it, so it must exist: %w", given, err)
	}
	return nil
}

// chooseQueue makes a skip a parking. given is the queue that the operator has named, or empty.
func (p *Plan) chooseQueue(s *survey, given string) error {
	target := p.request.Targets[0]
	report := s.reports.LastReading(target.Topic)
	if owner, owned := s.Owners[target.TopicPartition()]; owned {
		report = s.reports.Of(owner)
	}
	p.request.Action, p.settings.queue, p.settings.holdsKeys = steer.Park, given, true
	switch {
	case report != nil && report.Queue != "" && given != "" && given != report.Queue:
		return fmt.Errorf("invalid Queue: the group parks in %q, and would serve no replay from %q", report.Queue, given)
	case report != nil && report.Queue != "":
		p.settings.queue, p.settings.holdsKeys = report.Queue, report.HoldsKeys
	case report != nil && p.Live:
		return fmt.Errorf("%w: member %s has no DeadLetters to park the record in", ErrRefused, report.Name)
	case given == "" && !p.Live:
		return errors.New("no report of the group names a dead-letter queue; give its topic as the Queue")
	}
	p.Queue = p.settings.queue
	if report == nil {
		return nil
	}
	for _, reported := range report.Partitions {
		if o := reported.Oldest; o != nil && reported.Topic == target.Topic && reported.Partition == target.Partition && o.Offset == target.Offset {
			p.request.Error = o.Error
		}
	}
	return nil
}
