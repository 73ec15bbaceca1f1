package main

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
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
		require.Len(t, waves, 3)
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

func TestTheShortRunHasTransactionsInEveryModelAndWayWithAnySeed(t *testing.T) {
	wanted := map[string]func(workload.Scenario) bool{
		"Consume":         func(s workload.Scenario) bool { return s.Direct },
		"eager":           func(s workload.Scenario) bool { return !s.Cooperative },
		"cooperative":     func(s workload.Scenario) bool { return s.Cooperative },
		"static":          func(s workload.Scenario) bool { return s.Static },
		"bare":            func(s workload.Scenario) bool { return s.Bare },
		"held keys":       func(s workload.Scenario) bool { return s.HoldKeys },
		"batches by key":  workload.Scenario.BatchesByKey,
		"a batch handler": func(s workload.Scenario) bool { return s.Model == millrace.Batch && s.BatchHandler },
	}
	for _, model := range []millrace.ConsumerModel{millrace.Default, millrace.PartitionConcurrent, millrace.Batch, millrace.KeyConcurrent, millrace.Unordered} {
		wanted[model.String()] = func(s workload.Scenario) bool { return s.Model == model }
	}
	for _, emission := range []workload.Emission{workload.Returned, workload.ByMessage, workload.ByBatch} {
		wanted[string(emission)] = func(s workload.Scenario) bool { return s.Emission == emission }
	}
	for seed := range uint64(2) {
		wave := options{seed: seed, short: true}.waves()[1]
		assert.Subset(t, wave.Kinds, history.AimedKinds)
		for name, fits := range wanted {
			assert.True(t, slices.ContainsFunc(wave.Scenarios, fits), "seed %d lacks: %s", seed, name)
		}
		for _, s := range wave.Scenarios {
			assert.False(t, s.Emission == workload.Returned && (s.Direct || s.BatchHandler), "%s has no handler that returns", s.Name)
			assert.False(t, s.Emission == workload.ByBatch && !s.BatchHandler, "%s has no batch", s.Name)
		}
	}
}

func TestOperatorsSteerEveryModelWithTransactionsAndWithout(t *testing.T) {
	for seed := range uint64(2) {
		full, short := options{seed: seed, commands: true}.waves(), options{seed: seed, commands: true, short: true}.waves()
		require.Len(t, full, 1)
		require.Len(t, short, 1)
		for _, model := range []millrace.ConsumerModel{millrace.Default, millrace.PartitionConcurrent, millrace.Batch, millrace.KeyConcurrent, millrace.Unordered} {
			assert.True(t, slices.ContainsFunc(short[0].Scenarios, func(s workload.Scenario) bool { return s.Steered && s.Model == model }), "%v", model)
			for _, transactional := range []bool{false, true} {
				assert.True(t, slices.ContainsFunc(full[0].Scenarios, func(s workload.Scenario) bool {
					return s.Steered && s.Model == model && s.Transactional() == transactional
				}), "%v, with transactions: %v", model, transactional)
			}
		}
		assert.True(t, slices.ContainsFunc(short[0].Scenarios, workload.Scenario.Transactional))
	}
}

func TestARunThatShowsTooLittleFails(t *testing.T) {
	full := func() verdict {
		v := verdict{
			ordinary:      totals{messages: leastMessages, faults: leastFaults},
			transactional: totals{messages: leastTransactionalMessages, faults: leastFaults, struck: map[history.Kind]int{}},
		}
		for _, kind := range history.AimedKinds {
			v.transactional.struck[kind] = 1
		}
		v.steered = totals{commands: map[history.Command]tally{}, moments: map[history.Moment]tally{}}
		for _, command := range history.Commands {
			v.steered.commands[command] = tally{1, 1}
		}
		for _, moment := range history.Moments {
			v.steered.moments[moment] = tally{1, 1}
		}
		return v
	}
	assert.NoError(t, options{}.conclude(full(), nil))

	v := full()
	delete(v.transactional.struck, history.LateEnd)
	assert.ErrorContains(t, options{}.conclude(v, nil), "late-end never struck")
	assert.ErrorContains(t, options{short: true}.conclude(v, nil), "late-end never struck")

	v = full()
	v.transactional.messages--
	assert.ErrorContains(t, options{}.conclude(v, nil), "with transactions")

	v = full()
	v.steered.commands[history.Park] = tally{ordinary: 1}
	assert.ErrorContains(t, options{}.conclude(v, nil), "park took effect too rarely")
	assert.NoError(t, options{short: true}.conclude(v, nil))
	delete(v.steered.commands, history.Park)
	assert.ErrorContains(t, options{short: true}.conclude(v, nil), "park took effect too rarely")
	assert.NoError(t, options{transactions: true}.conclude(v, nil))

	v = full()
	delete(v.steered.moments, history.KilledAfter)
	assert.ErrorContains(t, options{commands: true}.conclude(v, nil), "kill-after")

	v = full()
	v.ordinary.faults--
	assert.ErrorContains(t, options{}.conclude(v, nil), "without transactions")
	assert.NoError(t, options{transactions: true}.conclude(v, nil))
}

func TestAControlSucceedsOnlyByBreakingItsRule(t *testing.T) {
	breaking := func(rule check.Rule) verdict {
		return verdict{transactional: totals{broken: map[check.Rule]int{rule: 1}}}
	}
	control := options{expect: check.Once}
	assert.NoError(t, control.conclude(breaking(check.Once), errViolations))
	assert.ErrorContains(t, control.conclude(breaking(check.Stall), errViolations), "has not")
	assert.ErrorContains(t, control.conclude(verdict{}, nil), "has not")
	assert.ErrorIs(t, control.conclude(verdict{}, os.ErrNotExist), os.ErrNotExist)
	assert.ErrorIs(t, options{}.conclude(breaking(check.Once), errViolations), errViolations)
}
