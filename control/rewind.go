package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/steer"
)

// Place is where a rewind goes. Make it with Oldest, Newest, AtTime or AtOffset.
type Place struct {
	kind   placeKind
	offset int64
	time   time.Time
}

type placeKind int

const (
	oldest placeKind = iota + 1
	newest
	atTime
	atOffset
)

// Oldest is each partition's oldest record.
func Oldest() Place { return Place{kind: oldest} }

// Newest is each partition's end as it is when the rewind is planned. What the group has finished beyond that stays finished.
func Newest() Place { return Place{kind: newest} }

// AtTime is each partition's first record whose timestamp is t or later, to the millisecond, or its end if there is none.
func AtTime(t time.Time) Place { return Place{kind: atTime, time: t} }

// AtOffset is the same offset in each partition. It must lie within every one's log, or at its end.
func AtOffset(offset int64) Place { return Place{kind: atOffset, offset: offset} }

// String returns "oldest", "newest", a time in RFC 3339 or an offset.
func (p Place) String() string {
	switch p.kind {
	case oldest:
		return "oldest"
	case newest:
		return "newest"
	case atTime:
		return p.time.UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano)
	case atOffset:
		return strconv.FormatInt(p.offset, 10)
	}
	return ""
}

// RewindOptions describe a rewind.
type RewindOptions struct {
	// By and Reason are as in PauseOptions.
	By, Reason string
	// Expiry is as in SkipOptions.
	Expiry time.Duration
}

// Rewind is PlanRewind and then Apply.
func (c *Client) Rewind(ctx context.Context, scope Scope, to Place, options RewindOptions) (Outcome, error) {
	plan, err := c.PlanRewind(ctx, scope, to, options)
	if err != nil {
		return Outcome{}, err
	}
	return c.Apply(ctx, plan)
}

// PlanRewind prepares to move a scope back or forward. All before the place then counts as finished, and all from there on
// runs, also what was acked or parked. In a live group each partition drains first, and a whole group means the topics that it now reads.
func (c *Client) PlanRewind(ctx context.Context, scope Scope, to Place, options RewindOptions) (*Plan, error) {
	p, err := newPlan(scope.Group, options.By, options.Reason, options.Expiry)
	if err != nil {
		return nil, err
	}
	p.request.Action, p.request.To = steer.Rewind, to.String()
	switch {
	case to.kind == 0:
		return nil, errors.New("invalid Place: make it with Oldest, Newest, AtTime or AtOffset")
	case to.kind == atTime && to.time.After(p.began):
		return nil, fmt.Errorf("invalid Place: %v is in the future; to pass over all that waits, rewind to newest", to)
	case to.kind == newest:
		p.request.Action = steer.Drop
	}
	return run(ctx, c, func(k *call) (*Plan, error) {
		s, err := k.surveyToPlan(p, scope)
		if err != nil {
			return nil, err
		}
		partitions, err := s.toRewind(scope)
		if err == nil {
			err = k.checkOwners(s, partitions)
		}
		if err == nil {
			err = k.findTargets(p, s, partitions, to)
		}
		if err != nil {
			return nil, err
		}
		if report := s.reports.LastReading(scope.Topic); report != nil {
			p.Queue = report.Queue
		}
		p.Earlier = k.earlier(p.group, &p.request)
		return p, nil
	})
}

// toRewind returns the partitions of a rewind's scope.
func (s *survey) toRewind(scope Scope) ([]offsets.TopicPartition, error) {
	partitions := s.partitions(scope)
	if scope.Topic == "" {
		for topic, info := range s.topics {
			if info.Err != nil && !errors.Is(info.Err, sarama.ErrUnknownTopicOrPartition) {
				return nil, statelog.About(topic, info.Err)
			}
		}
		if s.Stable() {
			partitions = slices.DeleteFunc(partitions, func(p offsets.TopicPartition) bool { return !slices.Contains(s.Subscribed, p.Topic) })
		}
	}
	if len(partitions) == 0 {
		return nil, fmt.Errorf("%w: group %q has no topic to rewind", ErrRefused, s.Name)
	}
	return partitions, nil
}

// findTargets turns a place into offsets once, so that every owner of a partition goes to the same.
func (k *call) findTargets(p *Plan, s *survey, partitions []offsets.TopicPartition, to Place) error {
	// The ends come first, so that a record which is written between the two requests is not before its time's offset.
	logs, err := k.bounds(partitions, p.settings.isolation)
	var byTime map[offsets.TopicPartition]int64
	if err == nil && to.kind == atTime {
		byTime, err = k.cluster.Offsets(max(0, to.time.UnixMilli()), p.settings.isolation, partitions)
	}
	if err != nil {
		return err
	}
	for _, partition := range partitions {
		log := logs[partition]
		offset := log.End
		switch {
		case to.kind == oldest:
			offset = log.Oldest
		case to.kind == atTime && byTime[partition] >= 0:
			offset = byTime[partition]
		case to.kind == atOffset && (to.offset < log.Oldest || to.offset > log.End):
			return fmt.Errorf("%w: %s/%d: offset %d is not in the log, which %s", ErrRefused, partition.Topic, partition.Partition, to.offset, log)
		case to.kind == atOffset:
			offset = to.offset
		}
		from, topic := s.CommitOf(partition), s.topics[partition.Topic].ID
		if from.Log.Within(topic).Topic.Differs(topic) { // The topic has been recreated, so nothing in it is finished.
			from = offsets.Commit{Offset: log.Oldest}
		}
		target, step := s.target(partition, offset), steer.Move(p.request.Action, offset, from, log)
		p.request.Targets, p.Moves = append(p.request.Targets, target), append(p.Moves, moveOf(target, &step.Effect))
	}
	return nil
}
