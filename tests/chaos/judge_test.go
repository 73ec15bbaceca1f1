package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

func TestAViolationOnDiskFailsTheCommand(t *testing.T) {
	dir := t.TempDir()
	var out strings.Builder
	_, err := judge(&out, dir)
	require.ErrorContains(t, err, "no directory with a history")

	require.NoError(t, os.Mkdir(filepath.Join(dir, "one"), 0o755))
	events, err := history.Create(filepath.Join(dir, "one"), "driver")
	require.NoError(t, err)
	delivery := history.Delivery{Process: 1, Made: 1, Begin: 1, End: 2, Outcome: history.Done}
	require.NoError(t, events.Add(history.History{
		Scenario:    workload.Scenario{Name: "one"},
		TopicIDs:    []string{"first"},
		Publishes:   []history.Publish{{Count: 1}},
		Deliveries:  []history.Delivery{delivery},
		Claims:      []history.Turn{{Process: 1}},
		Generations: []history.Generation{{Members: map[history.Process][]int32{1: {0}}}},
		Commits:     []history.Commit{{Offset: 1, Stored: 5}},
		Records:     []history.Record{{}},
		Ends:        []history.End{{Offset: 1, Committed: 1}},
	}))
	v, err := judge(&out, dir)
	require.NoError(t, err)
	assert.Equal(t, totals{scenarios: 1, messages: 1, commits: 1, struck: map[history.Kind]int{}, broken: map[check.Rule]int{}}, v.ordinary)

	delivery.Made, delivery.Begin, delivery.End = 3, 3, 4
	require.NoError(t, events.Add(history.History{Deliveries: []history.Delivery{delivery}}))
	require.NoError(t, events.Close())
	_, err = judge(&out, dir)
	assert.ErrorContains(t, err, "break the rules")
	assert.Contains(t, out.String(), `one: 1 against the rule "repeat"`)
}

func TestAKilledNodeCountsOnceAndAMissedFaultNotAtAll(t *testing.T) {
	results := newTable(history.Kinds)
	node := history.Fault{Kind: history.TxnCoordinator, Begin: 1, End: 2}
	results.add(&history.History{Faults: []history.Fault{node, {Kind: history.LateEnd, Process: 1, Missed: true}}}, check.Report{})
	results.add(&history.History{Faults: []history.Fault{node}}, check.Report{})
	assert.Equal(t, map[history.Kind]int{history.TxnCoordinator: 1}, results.struck)
	assert.Equal(t, 1, results.faults)
}
