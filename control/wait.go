package control

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/steer"
)

const (
	// answerGrace is for a commit that began just before its request expired.
	answerGrace = 2 * time.Second
	// standInAfter is how long a stopped group's request is left to its author. That covers a slow parking.
	standInAfter = 25 * time.Second
)

// wait is an Apply's wait for the answers to one request.
type wait struct {
	*call
	plan     *Plan
	request  *steer.Request
	authored bool
	answers  map[offsets.TopicPartition]steer.Answer
	parked   bool // says that this call has stored the dead letter
}

// untilClosed returns nil once every partition has answered, or the request has expired. A failure meanwhile is tried again.
func (w *wait) untilClosed() error {
	deadline := w.request.Expires.Add(answerGrace)
	for backoff := retry.NewBackoff(20*time.Millisecond, 500*time.Millisecond); ; {
		late := time.Now().After(deadline)
		trouble := w.round()
		switch {
		case len(w.unanswered()) == 0:
			return nil
		case late:
			return trouble // With trouble, the members may have done it unseen.
		case !backoff.Wait(w.ctx.Done()):
			return context.Cause(w.ctx)
		}
	}
}

func (w *wait) unanswered() []steer.Target {
	return slices.DeleteFunc(slices.Clone(w.request.Targets), func(t steer.Target) bool {
		_, answered := w.answers[t.TopicPartition()]
		return answered
	})
}

// round takes the answers from the control topic, and stands in for the members if there are none.
func (w *wait) round() error {
	group, groupErr := w.cluster.Group(w.plan.group) // This comes first, so that the answers to what its commits show have had time to come.
	syncErr := w.log.Sync(w.ctx)
	w.log.With(func(v store.View) {
		if r := v.Board.Group(w.plan.group).Request(w.request.ID); r != nil {
			maps.Copy(w.answers, r.Answers)
		}
	})
	if groupErr != nil || len(w.unanswered()) == 0 {
		return groupErr
	}

	// An owner that ends between its commit and its answer leaves only the commit.
	if len(group.Members) == 0 || syncErr != nil || time.Since(w.request.At) > receiptWait {
		done := map[offsets.TopicPartition]steer.Answer{}
		for _, t := range w.unanswered() {
			if group.Commits[t.TopicPartition()].Request == w.request.ID {
				done[t.TopicPartition()] = steer.Answer{}
			}
		}
		w.answer(done)
	}
	if syncErr != nil || len(group.Members) > 0 || !w.authored && time.Since(w.request.At) < standInAfter {
		return syncErr
	}
	return w.standIn(group)
}

// answer takes answers that this call has come by, and stores them for the others. Those can do without: a commit shows what is done.
func (w *wait) answer(answers map[offsets.TopicPartition]steer.Answer) {
	var records []*sarama.ProducerMessage
	for partition, answer := range answers {
		answer.By, answer.At = w.plan.request.By, time.Now().UTC()
		w.answers[partition] = answer
		if record, err := format.Encode(format.AnswerKey(w.plan.group, w.request.ID, partition), &answer); err == nil {
			records = append(records, record)
		}
	}
	if len(records) == 0 {
		return
	}
	if _, err := w.writer.Write(w.ctx, records...); err != nil {
		w.store.Logger.Error("Cannot store a request's answers; one that was refused here can still be taken up until it expires", err, nil)
	}
}
