package member

import (
	"context"
	"encoding/json"
	"errors"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// recorder runs the worker inside the queue's middleware, if there is a queue, and records each
// delivery from outside it, where the answer is known but not yet given.
type recorder struct {
	process history.Process
	group   workload.Group
	events  *history.Writer
	queue   *dlq.Queue // nil in a bare scenario
	worker  *worker
}

// handle is for the scenarios whose handlers return no outputs.
func (r *recorder) handle(msg *message.Message) error {
	_, err := r.transform(msg)
	return err
}

func (r *recorder) transform(msg *message.Message) ([]*message.Message, error) {
	d := r.begin(msg, history.Now())
	cancelled := watch(msg.Context())
	handle := func(msg *message.Message) ([]*message.Message, error) {
		in := &input{Delivery: &d, msg: msg}
		err := r.worker.call(msg.Context(), in, history.Now())
		return in.returned, err
	}
	if r.queue != nil {
		handle = r.queue.Middleware(handle)
	}
	if r.worker.scenario.Steered {
		handle = control.Middleware(handle)
	}
	returned, err := handle(msg)
	if err != nil {
		d.Outcome = outcomeOf(msg.Context(), err)
	}
	r.end([]history.Delivery{d}, cancelled())
	return returned, err
}

func (r *recorder) handleBatch(ctx context.Context, msgs []*message.Message) error {
	now := r.worker.beginCall()
	deliveries := make([]history.Delivery, len(msgs))
	of := map[*message.Message]*history.Delivery{}
	for i, msg := range msgs {
		deliveries[i] = r.begin(msg, now)
		of[msg] = &deliveries[i]
	}
	cancelled := watch(ctx)
	handle := func(ctx context.Context, part []*message.Message) error {
		called := make([]*input, len(part))
		for i, msg := range part {
			called[i] = &input{Delivery: of[msg], msg: msg}
		}
		return r.worker.callBatch(ctx, called)
	}
	if r.queue != nil {
		handle = r.queue.BatchMiddleware(handle)
	}
	err := handle(ctx, msgs)

	nacked, named := errors.AsType[millrace.BatchError](err)
	for i := range deliveries {
		failure := err
		if named {
			failure = nacked[i]
		}
		// In a batch by key a success stands, so the checker sees a repeat if the middleware has the message come again.
		stands := r.worker.scenario.BatchesByKey() && deliveries[i].Outcome == history.Done
		// With no queue nothing is parked, so a message that has failed along with its call is nacked, though the error does not name it.
		unnamed := r.queue == nil && deliveries[i].Outcome == history.Failed
		if failure != nil && !stands || unnamed {
			deliveries[i].Outcome = outcomeOf(ctx, failure)
		}
	}
	r.end(deliveries, cancelled())
	return err
}

// outcomeOf tells a nack from a message that is given back, whose error is a cancellation though its context goes on.
func outcomeOf(ctx context.Context, failure error) history.Outcome {
	if errors.Is(failure, context.Canceled) && ctx.Err() == nil {
		return history.GivenBack
	}
	return history.Nacked
}

// begin ends the process over a message that it cannot record, which the checker then reports.
func (r *recorder) begin(msg *message.Message, now history.Time) history.Delivery {
	record, ok := millrace.MessageRecordFromCtx(msg.Context())
	if !ok {
		log.Fatalf("message %s has no record", msg.UUID)
	}
	topic, err := r.group.Index(record.Topic)
	if err != nil {
		log.Fatalf("message %s: %v", msg.UUID, err)
	}
	info, _ := millrace.MessageInfoFromCtx(msg.Context())
	byOperator := r.worker.scenario.Steered && info.Replay && !isStamped(record)
	if !byOperator {
		stamper{r.process}.ensure(record)
	}
	if info.Topic != record.Topic || info.Partition != record.Partition || info.Offset != record.Offset || info.Replay != isReplay(record) {
		log.Fatalf("message %s is of %s/%d at offset %d, and a replay: %v, but has %+v", msg.UUID, record.Topic, record.Partition, record.Offset, isReplay(record), info)
	}
	d := history.Delivery{
		Place:   history.Place{Partition: workload.Number(topic, record.Partition), Offset: record.Offset},
		Process: r.process, Begin: now, Outcome: history.Failed,
	}
	d.ID, err = workload.ParseID(msg.Payload)
	if err == nil {
		d.Made, err = madeAt(msg)
	}
	if byOperator {
		d.ReplayOf = history.ByOperator
	} else if err == nil && isReplay(record) {
		err = json.Unmarshal([]byte(msg.Metadata.Get(history.StampHeader)), &d.ReplayOf)
	}
	if err != nil {
		log.Fatalf("record %v: %v", d.Place, err)
	}
	return d
}

func (r *recorder) end(deliveries []history.Delivery, cancelled history.Time) {
	now := history.Now()
	for i := range deliveries {
		deliveries[i].End, deliveries[i].Cancelled = now, cancelled
	}
	if err := r.events.Add(history.History{Deliveries: deliveries}); err != nil {
		log.Fatalf("cannot record a delivery: %v", err)
	}
}

// watch returns a function, to be called once, that says when ctx ended, or zero if it has not.
func watch(ctx context.Context) (cancelled func() history.Time) {
	ended := make(chan history.Time, 1)
	stop := context.AfterFunc(ctx, func() { ended <- history.Now() })
	return func() history.Time {
		switch {
		case !stop():
			return <-ended
		case ctx.Err() != nil:
			return history.Now()
		}
		return 0
	}
}
