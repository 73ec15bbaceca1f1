package main

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

func TestTheShortRunHasEveryReadingStaticMembersAndFlowControlWithAnySeed(t *testing.T) {
	wanted := map[string]func(workload.Scenario) bool{
		"one topic":              func(s workload.Scenario) bool { return s.Reading == workload.OneTopic },
		"a handler per topic":    func(s workload.Scenario) bool { return s.Reading == workload.PerTopic },
		"a list":                 func(s workload.Scenario) bool { return s.Reading == workload.List },
		"a pattern":              func(s workload.Scenario) bool { return s.Reading == workload.Pattern },
		"static and eager":       func(s workload.Scenario) bool { return s.Static && !s.Cooperative },
		"static and cooperative": func(s workload.Scenario) bool { return s.Static && s.Cooperative },
		"static, with topics":    func(s workload.Scenario) bool { return s.Static && s.Reading != workload.OneTopic },
		"no flow control":        func(s workload.Scenario) bool { return !s.Flow },
		"an adaptive limit":      func(s workload.Scenario) bool { return s.Tuned && s.HasMaxInFlight() },
		"Consume in order":       func(s workload.Scenario) bool { return s.Direct && s.Flow && !s.Bare && !s.HasMaxInFlight() },
		"ConsumeBatches by key":  func(s workload.Scenario) bool { return s.Direct && s.BatchesByKey() },
		"AddBatchHandler by key": func(s workload.Scenario) bool { return !s.Direct && s.BatchesByKey() },
	}
	for _, model := range []millrace.ConsumerModel{millrace.KeyConcurrent, millrace.Unordered} {
		wanted[fmt.Sprintf("batches under %v", model)] = func(s workload.Scenario) bool { return s.Flow && s.Model == model && s.BatchHandler }
	}
	for _, model := range []millrace.ConsumerModel{millrace.Default, millrace.PartitionConcurrent, millrace.Batch, millrace.KeyConcurrent, millrace.Unordered} {
		for _, bare := range []bool{false, true} {
			wanted[fmt.Sprintf("flow control under %v, bare: %v", model, bare)] = func(s workload.Scenario) bool { return s.Flow && s.Model == model && s.Bare == bare }
		}
	}
	for seed := range uint64(2) { // only its parity chooses the scenarios
		waves := options{seed: seed, short: true}.waves()
		require.Len(t, waves, 1)
		for name, fits := range wanted {
			assert.True(t, slices.ContainsFunc(waves[0].Scenarios, fits), "seed %d lacks: %s", seed, name)
		}
	}
}

func TestTheDefaultShortRunHoldsKeysUnderConsumeAndInBatches(t *testing.T) {
	o, err := parseOptions([]string{"-short"})
	require.NoError(t, err)
	held := slices.DeleteFunc(o.waves()[0].Scenarios, func(s workload.Scenario) bool { return !s.HoldKeys || !s.Flow || s.Model != millrace.KeyConcurrent })
	assert.True(t, slices.ContainsFunc(held, func(s workload.Scenario) bool { return s.Direct && !s.BatchHandler }), "Consume")
	assert.True(t, slices.ContainsFunc(held, workload.Scenario.BatchesByKey), "batches by key")
}
