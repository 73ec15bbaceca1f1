package tests

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
)

// steerer is one process's control client for a topic's group.
type steerer struct {
	*control.Client
	source  *topic
	records *topic // is the control topic
	logs    *logs
}

// steerer returns a new Client, always on the same control topic, which it does not create.
func (tp *topic) steerer(changes ...func(*control.Config)) *steerer {
	tp.t.Helper()
	s := &steerer{source: tp, records: tp.sibling(".control"), logs: newLogs(tp.t)}
	s.records.partitions = 2
	config := control.Config{Brokers: tp.brokers, Topic: s.records.name}
	for _, change := range changes {
		change(&config)
	}
	var err error
	s.Client, err = control.New(config, logger{logs: s.logs})
	require.NoError(tp.t, err)
	tp.t.Cleanup(func() { require.NoError(tp.t, s.Close()) })
	return s
}

// steered returns the settings of a member that has a control client of its own.
func (tp *topic) steered(s setup, changes ...func(*control.Config)) millrace.SubscriberConfig {
	tp.t.Helper()
	config := tp.config(s)
	config.Control = tp.steerer(changes...).Client
	return config
}

func (s *steerer) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	s.source.t.Cleanup(cancel)
	return ctx
}

// whole is the scope of the whole group.
func (s *steerer) whole() control.Scope { return control.Scope{Group: s.source.group} }

// only is the scope of some partitions of the topic, or of all of it.
func (s *steerer) only(partitions ...int32) control.Scope {
	return control.Scope{Group: s.source.group, Topic: s.source.name, Partitions: partitions}
}

func (s *steerer) status() control.Status {
	s.source.t.Helper()
	status, err := s.Status(s.ctx(), s.source.group)
	require.NoError(s.source.t, err)
	return status
}

// awaitStatus returns the first status that meets a condition. The group need not exist yet.
func (s *steerer) awaitStatus(what string, condition func(control.Status) bool) (status control.Status) {
	s.source.t.Helper()
	until(s.source.t, what, func() bool {
		var err error
		status, err = s.Status(s.ctx(), s.source.group)
		return err == nil && condition(status)
	})
	return status
}

// awaitReports waits until the group is stable with n members, and the owner of each partition has reported it.
func (s *steerer) awaitReports(n int) control.Status {
	s.source.t.Helper()
	return s.awaitStatus("every member reports", func(status control.Status) bool {
		return status.State == "Stable" && len(status.Members) == n && len(status.Partitions) > 0 &&
			!slices.ContainsFunc(status.Members, func(m control.Member) bool { return m.ReportedAt.IsZero() }) &&
			!slices.ContainsFunc(status.Partitions, func(p control.Partition) bool { return p.ReportedAt.IsZero() })
	})
}

// requireApplied returns a check of a change's result: all of n members must have applied it.
func (s *steerer) requireApplied(n int) func(control.Change, error) {
	return func(change control.Change, err error) {
		s.source.t.Helper()
		require.NoError(s.source.t, err)
		require.Len(s.source.t, change.Receipts, n)
		for _, r := range change.Receipts {
			require.Empty(s.source.t, r.Problem, r.ID)
		}
	}
}
