package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/drive"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// What a full run must reach. The scenarios with transactions and those without each need leastFaults.
const (
	leastMessages              = 1_000_000
	leastTransactionalMessages = 500_000
	leastFaults                = 200
)

// waves returns what to run, one after another.
func (o options) waves() []drive.Wave {
	switch {
	case o.transactions:
		return o.transactionalWaves()
	case o.commands:
		return o.steeredWaves()
	}
	return slices.Concat(o.ordinaryWaves(), o.transactionalWaves(), o.steeredWaves())
}

// steeredWaves returns at most one wave, since its scenarios have little traffic.
func (o options) steeredWaves() []drive.Wave {
	halves := workload.SteeredScenarios(o.seed)
	wave := drive.Wave{Rounds: 1, RoundTime: 100 * time.Second, Kinds: history.SteeredKinds, Messages: 8000, Brief: o.short}
	if o.short {
		wave.RoundTime, wave.Messages = 15*time.Second, 1200
	} else {
		halves = [2][]workload.Scenario{slices.Concat(halves[:]...)}
	}
	return o.choose(wave, halves)
}

func (o options) ordinaryWaves() []drive.Wave {
	halves := workload.Scenarios(o.seed)
	wave := drive.Wave{Rounds: 2, RoundTime: 145 * time.Second, Kinds: history.OrdinaryKinds, Messages: share(leastMessages, halves)}
	if o.short {
		wave.Rounds, wave.Messages = 1, 18_500
	}
	return o.choose(wave, halves)
}

func (o options) transactionalWaves() []drive.Wave {
	halves := workload.TransactionalScenarios(o.seed)
	for _, half := range halves {
		for i := range half {
			half[i].Control = o.control
		}
	}
	wave := drive.Wave{Rounds: 1, RoundTime: 215 * time.Second, Kinds: history.Kinds, Messages: share(leastTransactionalMessages, halves)}
	if o.short {
		wave.RoundTime, wave.Messages = 70*time.Second, 8000
	}
	if o.control { // An ordinary Publisher keeps each handler waiting for the brokers.
		wave.Messages /= 3
	}
	if o.short && o.kinds == nil {
		wave.Kinds = slices.Concat([]history.Kind{history.Term, history.Join}, history.AimedKinds)
	}
	return o.choose(wave, halves)
}

// share is what each scenario must have for all of them to reach the total.
func share(total int, halves [2][]workload.Scenario) int {
	count := len(halves[0]) + len(halves[1])
	return (total + count - 1) / count
}

// choose leaves out the scenarios and the faults that the flags do not ask for. A wave runs at most as many scenarios as a half has.
func (o options) choose(wave drive.Wave, halves [2][]workload.Scenario) (waves []drive.Wave) {
	wave.Seed = o.seed
	if o.kinds != nil {
		wave.Kinds = slices.DeleteFunc(slices.Clone(wave.Kinds), func(kind history.Kind) bool { return !slices.Contains(o.kinds, kind) })
	}
	if len(wave.Kinds) == 0 {
		return nil
	}
	all := slices.Concat(halves[:]...)
	switch {
	case o.only != nil:
		all = slices.DeleteFunc(all, func(s workload.Scenario) bool { return !o.only.MatchString(s.Name) })
	case o.short:
		all = halves[0]
	}
	if !slices.ContainsFunc(wave.Kinds, func(kind history.Kind) bool { return !kind.Flow() }) {
		all = slices.DeleteFunc(all, func(s workload.Scenario) bool { return !s.Flow }) // nothing would happen to them
	}
	for wave.Scenarios = range slices.Chunk(all, len(halves[0])) {
		waves = append(waves, wave)
	}
	return waves
}

// enough returns an error if a run that broke no rule has shown too little. A run of chosen scenarios or faults always shows enough.
func (o options) enough(v verdict) error {
	if o.only != nil || o.kinds != nil {
		return nil
	}
	if !o.transactions {
		if err := o.enoughCommands(v.steered); err != nil || o.commands {
			return err
		}
	}
	for _, kind := range history.AimedKinds {
		if v.transactional.struck[kind] == 0 {
			return fmt.Errorf("the run is vacuous: the fault %s never struck", kind)
		}
	}
	switch {
	case o.short:
	case v.transactional.messages < leastTransactionalMessages || v.transactional.faults < leastFaults:
		return fmt.Errorf("a full run needs %d messages and %d faults with transactions", leastTransactionalMessages, leastFaults)
	case !o.transactions && (v.ordinary.messages < leastMessages || v.ordinary.faults < leastFaults):
		return fmt.Errorf("a full run needs %d messages and %d faults without transactions", leastMessages, leastFaults)
	}
	return nil
}

// enoughCommands wants every command to have taken effect. In a full run it wants that, and every moment, both with transactions and without.
func (o options) enoughCommands(steered totals) error {
	for _, command := range history.Commands {
		if n := steered.commands[command]; !o.suffices(n) {
			return fmt.Errorf("the run is vacuous: the command %s took effect too rarely: %v", command, n)
		}
	}
	for _, moment := range history.Moments {
		if n := steered.moments[moment]; !o.short && !o.suffices(n) {
			return fmt.Errorf("the run is vacuous: too few requests came at the moment %s: %v", moment, n)
		}
	}
	return nil
}

func (o options) suffices(n tally) bool {
	if o.short {
		return n.ordinary+n.transactional > 0
	}
	return n.ordinary > 0 && n.transactional > 0
}
