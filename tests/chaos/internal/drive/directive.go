package drive

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// direct gives a pause or a limit, and has the moment come while that is in force.
func (s *stage) direct(ctx context.Context, c cue) error {
	spell := newSpell(s.random, c.command.Condition(), s.fleet.config.Scenario)
	if c.moment == history.KilledBefore || c.moment == history.Frozen { // It must outlast the session, for the next owners to be bound.
		spell.lasts += leastCutOff - time.Second
	}
	directive := history.Directive{Command: c.command, Scope: spell.Scope, Limit: spell.Limit}
	s.desk.give(ctx, &directive, spell.lasts)
	var operating errgroup.Group
	operating.Go(func() error { return s.desk.lift(ctx, directive) })
	operating.Go(func() error {
		s.desk.status(ctx)
		if c.moment == history.Joining { // A List describes every group of the cluster, so each scenario makes only one.
			s.desk.list(ctx)
		}
		return nil
	})

	err := cluster.Sleep(ctx, spellLead/2)
	switch fault := faultAt(c.moment); {
	case err != nil:
	case c.moment == history.Stopped:
		err = s.whileStopped(ctx, func() {})
	case fault != "":
		err = s.upset(ctx, s.stepOf(fault, s.random.IntN(1<<16)))
	}
	return errors.Join(err, operating.Wait())
}

// give stores a directive that is to last for the given time, and notes in it what has come of that. lift must follow.
func (d *desk) give(ctx context.Context, directive *history.Directive, lasts time.Duration) {
	directive.Asked = history.Now()
	directive.Until = directive.Asked.Add(lasts)
	var (
		change control.Change
		err    error
	)
	if directive.Command.Condition() == history.Pause {
		change, err = d.pause(ctx, *directive, lasts)
	} else {
		change, err = d.limit(ctx, *directive, directive.Limit)
	}
	if directive.Command == history.PauseForAWhile {
		directive.Lifted = history.Now().Add(lasts)
	}
	if !d.succeeded(directive.Command, err) {
		return
	}
	directive.Stored = history.Now()
	for _, r := range change.Receipts {
		if p, err := history.ParseProcess(r.Name); err == nil && r.Problem == "" && !slices.Contains(directive.Confirmed, p) {
			directive.Confirmed = append(directive.Confirmed, p)
		}
	}
}

// pause returns the receipts of its last call. For a scope with an Except, that is the Resume which exempts a part of the group.
func (d *desk) pause(ctx context.Context, directive history.Directive, lasts time.Duration) (control.Change, error) {
	var options control.PauseOptions
	if directive.Command == history.PauseForAWhile {
		options.For = lasts
	}
	if !directive.Scope.Except {
		return d.clients[0].Pause(ctx, d.scopeOf(directive.Scope), options)
	}
	if _, err := d.clients[0].Pause(ctx, d.scopeOf(history.Scope{}), options); err != nil {
		return control.Change{}, err
	}
	return d.clients[0].Resume(ctx, d.scopeOf(directive.Scope), control.ResumeOptions{})
}

func (d *desk) limit(ctx context.Context, directive history.Directive, n int) (control.Change, error) {
	options := control.LimitOptions{InFlight: &n}
	if directive.Command == history.LimitRate {
		options = control.LimitOptions{Rate: new(float64(n))}
	}
	return d.clients[0].Limit(ctx, d.scopeOf(directive.Scope), options)
}

// lift waits for the Until of a directive, ends the directive unless that runs out by itself, and records it.
func (d *desk) lift(ctx context.Context, directive history.Directive) error {
	err := cluster.Sleep(ctx, directive.Until.Sub(history.Now()))
	if err == nil && directive.Command != history.PauseForAWhile {
		directive.Until = history.Now()
		err = cluster.Retry(ctx, func() (err error) {
			scope := directive.Scope
			scope.Narrow = scope.Narrow && !scope.Except
			if directive.Command == history.PauseUntilResume {
				_, err = d.clients[0].Resume(ctx, d.scopeOf(scope), control.ResumeOptions{})
			} else {
				_, err = d.limit(ctx, directive, 0)
			}
			return err
		})
		directive.Lifted = history.Now()
	}
	d.record(history.History{Directives: []history.Directive{directive}})
	return err
}
