package drive

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// desk is the two operators of a steered scenario, each with a client of their own. It records all that they are told.
// A command that fails is only logged, since any may while a node is down.
type desk struct {
	group   workload.Group
	events  *history.Writer
	logger  watermill.LoggerAdapter
	clients []*control.Client

	asks int // counts the skips and rewinds

	mu       sync.Mutex
	requests []string // has the ids of all that the operators were told of
}

// open must be followed by close, even after an error.
func (d *desk) open(brokers []string, config *sarama.Config) error {
	for range 2 {
		client, err := control.New(control.Config{Brokers: brokers, Topic: d.group.ControlTopic(), OverwriteSaramaConfig: config}, d.logger)
		if err != nil {
			return err
		}
		d.clients = append(d.clients, client)
	}
	return nil
}

func (d *desk) close() (err error) {
	for _, client := range d.clients {
		err = errors.Join(err, client.Close())
	}
	return err
}

// record needs no result: the Writer reports a failed write when it is closed.
func (d *desk) record(events history.History) { _ = d.events.Add(events) }

// succeeded logs an error, and reports whether there is none.
func (d *desk) succeeded(command history.Command, err error) bool {
	if err != nil {
		d.logger.Error("An operator's command has failed", err, watermill.LogFields{"command": command})
	}
	return err == nil
}

// scopeOf leaves out a scope's Except.
func (d *desk) scopeOf(s history.Scope) control.Scope {
	if !s.Narrow {
		return control.Scope{Group: d.group.Name}
	}
	return control.Scope{Group: d.group.Name, Topic: d.group.Topics[s.Topic], Partitions: s.Partitions}
}

// numberOf returns -1 for a partition of a topic that the group must not read.
func (d *desk) numberOf(topic string, partition int32) int32 {
	index, err := d.group.Index(topic)
	if err != nil {
		return -1
	}
	return workload.Number(index, partition)
}

// status returns the zero Status if it fails.
func (d *desk) status(ctx context.Context) control.Status {
	look := history.Look{Command: history.Status, Asked: history.Now()}
	status, err := d.clients[1].Status(ctx, d.group.Name)
	if !d.succeeded(history.Status, err) || len(status.Warnings) > 0 {
		return status
	}
	look.Returned, look.Paused = history.Now(), len(status.Pauses) > 0
	look.Limited = slices.ContainsFunc(status.Limits, func(l control.Limit) bool {
		return l.Rate != nil && *l.Rate > 0 || l.InFlight != nil && *l.InFlight > 0
	})
	for _, p := range status.Partitions {
		if p.Committed >= 0 {
			look.Committed = append(look.Committed, history.Place{Partition: d.numberOf(p.Topic, p.Partition), Offset: p.Committed})
		}
	}
	d.record(history.History{Looks: []history.Look{look}})
	d.noteAnswers(status.Requests...)
	return status
}

func (d *desk) list(ctx context.Context) {
	asked := history.Now()
	groups, err := d.clients[1].List(ctx)
	if !d.succeeded(history.List, err) {
		return
	}
	var own control.Group // A group that is left out shows no pause.
	if i := slices.IndexFunc(groups, func(g control.Group) bool { return g.Name == d.group.Name }); i >= 0 {
		own = groups[i]
	}
	if own.Warning == "" {
		d.record(history.History{Looks: []history.Look{{Command: history.List, Asked: asked, Returned: history.Now(), Paused: own.Paused, Limited: own.Limited}}})
	}
}

func (d *desk) noteAnswers(requests ...control.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var answers []history.Answer
	for _, r := range requests {
		if r.ID != "" && !slices.Contains(d.requests, r.ID) {
			d.requests = append(d.requests, r.ID)
		}
		serial, _ := strconv.Atoi(r.Reason) // No Ask has the serial 0, so the checker reports any other reason.
		for _, m := range r.Moves {
			place := history.Place{Partition: d.numberOf(m.Topic, m.Partition), Offset: m.Offset}
			answers = append(answers, history.Answer{Serial: serial, Request: r.ID, Place: place, State: history.State(m.State), At: history.Now()})
		}
	}
	d.record(history.History{Answers: answers})
}

// plan prepares what is asked for, once for each of the first n operators, and all at the same time. It returns nil if any of them fails.
func (d *desk) plan(ctx context.Context, ask *history.Ask, n int) []*control.Plan {
	d.asks++
	ask.Serial, ask.At = d.asks, history.Now()
	scope, reason := d.scopeOf(ask.Scope), strconv.Itoa(ask.Serial)
	to := control.AtOffset(ask.Offset)
	switch {
	case ask.Command == history.RewindNewest:
		to, ask.Earliest = control.Newest(), ask.At
		defer func() { ask.Latest = history.Now() }()
	case ask.Offset == history.ByTime:
		to = control.AtTime(time.Unix(0, int64(ask.Latest)))
	}
	plans, errs := make([]*control.Plan, n), make([]error, n)
	var planning sync.WaitGroup
	for i, client := range d.clients[:n] {
		planning.Go(func() {
			if ask.Command.OfOneRecord() {
				plans[i], errs[i] = client.PlanSkip(ctx, scope, ask.Offset, control.SkipOptions{Reason: reason, Park: ask.Command == history.Park, Expiry: ask.Expiry})
			} else {
				plans[i], errs[i] = client.PlanRewind(ctx, scope, to, control.RewindOptions{Reason: reason, Expiry: ask.Expiry})
			}
		})
	}
	planning.Wait()
	if !d.succeeded(ask.Command, errors.Join(errs...)) {
		return nil
	}
	return plans
}

// apply has the operators apply their plans at the same time, and waits for them.
func (d *desk) apply(ctx context.Context, command history.Command, plans []*control.Plan) {
	var applying sync.WaitGroup
	for i, plan := range plans {
		applying.Go(func() {
			outcome, err := d.clients[i].Apply(ctx, plan)
			d.succeeded(command, err)
			d.noteAnswers(outcome.Request)
		})
	}
	applying.Wait()
}
