package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/control/internal/board"
	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/steer"
)

// atOnce is within how long two rewinds count as given together, though the first is done. Apply takes at least
// that long, so that one operator's second rewind is always a second one.
const atOnce = time.Second

// Outcome is what has become of a Plan.
type Outcome struct {
	Request
	// Joined says that the same had been asked for meanwhile, so that the Request is that one and no other was made.
	Joined bool
}

// Apply asks for what a Plan of the last hour says, and waits until each partition has answered or the request has expired.
// The partitions' owners apply it. For a stopped group Apply does that itself, which takes the right to commit for the group.
//
// The request takes effect at most once in each partition, whatever restarts or rebalances, and however often the Plan is applied.
// If someone else has asked for the same since it was planned, Apply joins that request; if for another rewind of its partitions, it is refused.
//
// The error is nil only if every Move is Done. The Outcome has an ID if a request was made, also beside an error.
// When ctx ends first, a request stays open until it expires, and Status shows what becomes of it.
func (c *Client) Apply(ctx context.Context, plan *Plan) (Outcome, error) {
	switch {
	case plan == nil || len(plan.request.Targets) == 0:
		return Outcome{}, errors.New("invalid Plan: it is not from PlanSkip or PlanRewind")
	case time.Since(plan.began) > planLasts:
		return Outcome{}, fmt.Errorf("%w: the plan is more than %v old; make a new one", ErrRefused, planLasts)
	}
	return run(ctx, c, func(k *call) (Outcome, error) {
		request, authored, err := k.ask(plan)
		if err != nil {
			return Outcome{}, err
		}
		w := &wait{call: k, plan: plan, request: request, authored: authored, answers: map[offsets.TopicPartition]steer.Answer{}}
		err = w.untilClosed()
		outcome := Outcome{Request: requestOf(request, w.answers), Joined: !authored}
		if err != nil {
			return outcome, fmt.Errorf("request %s can take effect until %s, and the group's status will show what becomes of it: %w",
				request.ID, request.Expires.Format(time.RFC3339), err)
		}
		if !request.OfOneRecord() {
			retry.Sleep(min(atOnce, time.Until(request.At.Add(atOnce))), k.ctx.Done())
		}
		return outcome, w.explain(outcome.failure())
	})
}

// failure returns nil if every Move is Done.
func (o Outcome) failure() error {
	undone := slices.DeleteFunc(slices.Clone(o.Moves), func(m Move) bool { return m.State == Done })
	if len(undone) == 0 {
		return nil
	}
	first := undone[0]
	err := fmt.Errorf("%s/%d: the request has expired with no answer, and nobody takes it up any more; "+
		"a commit that was already on its way can still arrive, so look at the group's status before you ask again", first.Topic, first.Partition)
	if first.State == Refused {
		err = fmt.Errorf("%w: %s/%d: %s", ErrRefused, first.Topic, first.Partition, first.Refusal)
	}
	if first.State == Expired && o.Action == string(steer.Park) {
		err = fmt.Errorf("%w; look in the dead-letter queue too, where the record may be parked already", err)
	}
	if len(o.Moves) > 1 {
		err = fmt.Errorf("%d of %d partitions have not moved; the first is %w", len(undone), len(o.Moves), err)
	}
	return err
}

// ask stores a plan's request, unless it or a rival is there already. It returns the request to wait for, and whether this call has made it.
func (k *call) ask(plan *Plan) (_ *steer.Request, authored bool, err error) {
	if err := k.log.Sync(k.ctx); err != nil {
		return nil, false, fmt.Errorf("cannot read the control topic: %w", err)
	}
	own := plan.request
	own.At = time.Now().UTC()
	own.Expires = own.At.Add(plan.expiry)
	var (
		found *board.Request
		old   []*sarama.ProducerMessage
	)
	k.log.With(func(v store.View) {
		if !v.Exists {
			return
		}
		group := v.Board.Group(plan.group)
		found, old = group.Request(own.ID), tombstones(v.Board)
		if found == nil {
			found = group.FirstRival(&own, func(r *board.Request) bool {
				together := !own.OfOneRecord() && r.At.After(plan.began.Add(-atOnce)) && r.At.Before(own.At.Add(atOnce))
				return r.Offset >= own.Seen || slices.Contains(plan.wereOpen, r.ID) || together
			})
		}
	})
	if found == nil {
		if found, err = k.storeRequest(plan.group, &own, old); err != nil {
			return nil, false, err
		}
		authored = found.Rival == nil && found.At.Equal(own.At)
	}
	if found.Rival != nil {
		found = found.Rival
	}
	if !asksTheSame(found.Request, &own) {
		return nil, false, fmt.Errorf("%w: %s has just asked for a %s there (request %s); look at the group's status, and ask again if need be",
			ErrRefused, found.By, requestOf(found.Request, nil).Action, found.ID)
	}
	return found.Request, authored, nil
}

// storeRequest writes a request, and returns it as every reader of the log sees it.
func (k *call) storeRequest(group string, request *steer.Request, old []*sarama.ProducerMessage) (found *board.Request, err error) {
	record, err := format.Encode(format.RequestKey(group, request.ID), request)
	if err != nil {
		return nil, err
	}
	if _, err = k.writer.Write(k.ctx, append(old, record)...); err == nil {
		err = k.log.Sync(k.ctx)
	}
	k.log.With(func(v store.View) { found = v.Board.Group(group).Request(request.ID) })
	if found == nil {
		return nil, fmt.Errorf("request %s is not confirmed; if it was stored, it can take effect until %s, and the group's status shows it: %w",
			request.ID, request.Expires.Format(time.RFC3339), cmp.Or(err, errors.New("the control topic does not show it")))
	}
	return found, nil
}

func asksTheSame(a, b *steer.Request) bool {
	samePartition := func(x, y steer.Target) bool { return x.TopicPartition() == y.TopicPartition() }
	return a.Action == b.Action && (slices.Equal(a.Targets, b.Targets) || !a.OfOneRecord() && a.To == b.To && slices.EqualFunc(a.Targets, b.Targets, samePartition))
}

// tombstones returns the records that delete the requests which are no longer shown, and their answers.
func tombstones(b *board.Board) (records []*sarama.ProducerMessage) {
	for _, group := range b.Groups() {
		for _, r := range b.Group(group).Requests() {
			if time.Since(r.At) < requestsLast {
				break // A commit may name a later one, which must not go before this one does.
			}
			for partition := range r.Answers {
				records = append(records, format.Tombstone(format.AnswerKey(group, r.ID, partition)))
			}
			records = append(records, format.Tombstone(format.RequestKey(group, r.ID)))
		}
	}
	return records
}
