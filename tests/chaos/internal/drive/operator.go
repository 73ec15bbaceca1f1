package drive

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// operator replays every pending entry, and ignores the poison whose replay has failed.
type operator struct {
	queue    *dlq.Queue
	events   *history.Writer
	scenario workload.Scenario
	logger   watermill.LoggerAdapter
	busy     atomic.Bool // it has seen an entry
}

// run makes one round after another until ctx ends. Rounds may fail while a node is down.
func (o *operator) run(ctx context.Context) {
	for cluster.Sleep(ctx, 1500*time.Millisecond) == nil {
		if err := o.round(ctx); err != nil && ctx.Err() == nil {
			o.logger.Error("The operator's round failed", err, nil)
		}
	}
}

func (o *operator) round(ctx context.Context) error {
	entries, err := o.queue.Preview(ctx, dlq.Query{})
	if err != nil {
		return err
	}
	var orders history.History
	var replay, ignore dlq.Query
	for _, e := range entries {
		o.busy.Store(true)
		id, err := workload.ParseID(e.Record.Value)
		order := history.Order{ID: id, At: history.Now()}
		switch {
		case err != nil:
			return err
		case e.State != dlq.Pending:
		case e.Replays > 0 && o.scenario.Fate(id) == workload.Poison:
			ignore.IDs, orders.Ignores = append(ignore.IDs, e.ID), append(orders.Ignores, order)
		default:
			replay.IDs, orders.Requests = append(replay.IDs, e.ID), append(orders.Requests, order)
		}
	}
	if err := o.events.Add(orders); err != nil {
		return err
	}
	if len(ignore.IDs) > 0 {
		if _, err := o.queue.Ignore(ctx, ignore); err != nil {
			return err
		}
	}
	if len(replay.IDs) > 0 {
		_, err = o.queue.Process(ctx, replay, dlq.ProcessOptions{})
	}
	return err
}

// addActions gives each letter what the queue's history tells of it.
func (o *operator) addActions(ctx context.Context, letters []history.Letter) error {
	actions, err := o.queue.History(ctx, dlq.HistoryQuery{})
	byEntry := map[string][]history.Action{}
	for _, a := range actions {
		for _, outcome := range a.Outcomes {
			byEntry[string(outcome.Entry)] = append(byEntry[string(outcome.Entry)], history.Action{Kind: string(a.Kind), Outcome: string(outcome.State)})
		}
	}
	for i := range letters {
		letters[i].Actions = byEntry[letters[i].Entry]
	}
	return err
}
