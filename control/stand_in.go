package control

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/control/internal/cluster"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/commit"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/steer"
)

// This file applies a request to a group that has no members. The broker refuses such a commit as soon as one
// has joined, and that member then finds the request itself. Either commit names the request, so the other is not made.
// Kafka cannot fence a commit from outside, though: one that is delayed until the members have left again is still stored.

// parkWithin bounds a parking, and is below standInAfter.
const parkWithin = 20 * time.Second

var errExpired = errors.New("the request has expired")

// memberSettings say how a stopped group's members would have read and parked.
type memberSettings struct {
	isolation sarama.IsolationLevel
	queue     string
	holdsKeys bool
}

// standIn makes one try at the partitions in which the request is due.
func (w *wait) standIn(group *cluster.Group) error {
	reading := w.connect(w.plan.settings.isolation)
	defer reading.Close()
	steps, answers := map[offsets.TopicPartition]steer.Step{}, map[offsets.TopicPartition]steer.Answer{}
	defer func() { w.answer(answers) }()

	for _, target := range w.due(group) {
		partition := target.TopicPartition()
		step, err := w.prepare(reading, group, target)
		switch {
		case err == nil:
			steps[partition] = step
		case steer.IsRefusal(err) || !logread.Retriable(err):
			answers[partition] = steer.Answer{Refusal: err.Error()}
		default:
			return err
		}
	}
	if len(steps) == 0 {
		return nil
	}

	var failures map[offsets.TopicPartition]error
	err := w.cluster.Once(func(k *conn.Client) (err error) {
		failures, err = w.commit(w.cluster.Store(k, group.Name), group, steps)
		return err
	})
	if (errors.Is(err, commit.ErrGroupInUse) || errors.Is(err, errExpired)) && failures == nil {
		return nil
	}
	if failures == nil && err != nil {
		return err
	}
	for partition, step := range steps {
		switch failure := failures[partition]; {
		case failure == nil:
			answers[partition] = steer.Answer{Effect: &step.Effect}
		case conn.MetadataTooLarge(failure):
			answers[partition] = steer.Answer{Refusal: steer.ErrNoRoom.Error()}
		case !logread.Retriable(failure):
			answers[partition] = steer.Answer{Refusal: failure.Error()}
		}
	}
	return errors.Join(err, w.dropOverwritten(group, answers))
}

// due returns the targets in whose partitions no earlier request is open.
func (w *wait) due(group *cluster.Group) (targets []steer.Target) {
	w.log.With(func(v store.View) {
		for _, t := range w.unanswered() {
			p := t.TopicPartition()
			if due := v.Board.Group(group.Name).Due(p, group.Commits[p].Request, time.Now(), func(string) bool { return false }); due != nil && due.ID == w.request.ID {
				targets = append(targets, t)
			}
		}
	})
	return targets
}

// prepare works out a partition's step, and parks its record if the request says so.
func (w *wait) prepare(reading cluster.Cluster, group *cluster.Group, target steer.Target) (step steer.Step, err error) {
	err = reading.Once(func(k *conn.Client) (err error) {
		step, err = steer.Prepare(k, w.request, target, group.CommitOf(target.TopicPartition()))
		if err != nil {
			_ = k.RefreshMetadata(target.Topic) // The leader may have moved.
		} else if w.request.OfOneRecord() && !reading.Store(k, group.Name).Keeps(w.commitFor(group, target.TopicPartition(), step), step.To.End()-1) {
			err = steer.ErrNoRoom
		}
		return err
	})
	if err == nil && w.request.Action == steer.Park && !w.parked {
		if err := w.park(step.Record); err != nil {
			return step, steer.Refusal(fmt.Sprintf("the record stays, since it cannot be parked: %v", err))
		}
		w.parked = true
	}
	return step, err
}

func (w *wait) park(record *sarama.ConsumerMessage) error {
	settings := w.plan.settings
	if settings.queue == "" {
		return errors.New("the group has stopped, and its dead-letter queue is not known")
	}
	queue, err := dlq.New(dlq.Config{
		Brokers: w.config.Brokers, Topic: settings.queue, OverwriteSaramaConfig: w.config.OverwriteSaramaConfig, HoldKeys: settings.holdsKeys, DoNotCreateTopics: w.config.DoNotCreateTopics,
	}, w.store.Logger)
	if err != nil {
		return err
	}
	ctx, cancel := conn.Within(w.ctx, parkWithin)
	defer cancel()
	return errors.Join(deliver.ParkFromOutside(ctx, queue.SubscriberLink(), w.plan.group, record, w.request.Cause()), queue.Close())
}

// explain says of a request that has failed that its record is parked all the same. Nil stays nil.
func (w *wait) explain(failure error) error {
	if w.parked && failure != nil {
		return fmt.Errorf("the record is parked, but can also still run, so skip it again or ignore its entry: %w", failure)
	}
	return failure
}

// commit writes the steps, unless the commits that they were made from have changed. It returns no failures if it has not tried.
func (w *wait) commit(commits *commit.Store, group *cluster.Group, steps map[offsets.TopicPartition]steer.Step) (map[offsets.TopicPartition]error, error) {
	if err := commits.EnterFromOutside(); err != nil {
		return nil, err
	}
	fresh, byTopic := map[offsets.TopicPartition]commit.Commit{}, map[string][]int32{}
	for p, step := range steps {
		fresh[p], byTopic[p.Topic] = w.commitFor(group, p, step), append(byTopic[p.Topic], p.Partition)
	}
	for topic, partitions := range byTopic {
		present, err := commits.Fetch(topic, partitions) // This waits for the transaction of a member that was killed.
		if err != nil {
			return nil, err
		}
		for _, partition := range partitions {
			was, is := group.Commits[offsets.TopicPartition{Topic: topic, Partition: partition}], present[partition]
			if was.Request != is.Request || was.Offset != is.Offset || !slices.Equal(was.Acks, is.Acks) {
				return nil, errors.New("the group's commits keep changing")
			}
		}
	}
	if time.Now().After(w.request.Expires) {
		return nil, errExpired
	}
	if w.request.OfOneRecord() {
		commits.KeepAcks()
	}
	return commits.WriteFromOutside(fresh)
}

// dropOverwritten takes out the answers for first commits that have not lasted. A member that starts commits its
// own start from outside, and may have looked just before. It then finds the request open, and applies it.
func (w *wait) dropOverwritten(before *cluster.Group, answers map[offsets.TopicPartition]steer.Answer) error {
	isFirst := func(p offsets.TopicPartition) bool {
		return answers[p].Effect != nil && before.CommitOf(p).Offset == commit.None
	}
	if !slices.ContainsFunc(slices.Collect(maps.Keys(answers)), isFirst) {
		return nil
	}
	retry.Sleep(atOnce, w.ctx.Done())
	now, err := w.cluster.Group(before.Name)
	maps.DeleteFunc(answers, func(p offsets.TopicPartition, _ steer.Answer) bool {
		return isFirst(p) && (err != nil || now.Commits[p].Request != w.request.ID)
	})
	return err
}

// commitFor keeps what the partition's commit says of how the group began.
func (w *wait) commitFor(group *cluster.Group, p offsets.TopicPartition, step steer.Step) commit.Commit {
	fresh := commit.Commit{Commit: step.To, Began: commit.Beginning{Partitions: commit.UnknownCount}, Request: w.request.ID}
	if own, ok := group.Commits[p]; ok {
		fresh.Began = own.Began
	}
	return fresh
}
