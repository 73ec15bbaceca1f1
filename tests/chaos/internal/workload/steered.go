package workload

import "github.com/millrace/millrace"

// ControlTopic names the topic through which the group is steered. The name fits a [Pattern], and the Subscriber must leave it out.
func (g Group) ControlTopic() string { return g.Name + ".control" }

var steeredSetups = []transactionalSetup{
	{setup: setup{Scenario: Scenario{Name: "default", Model: millrace.Default, Reading: List}, direct: cooperative}, returned: eager},
	{setup: setup{Scenario: Scenario{Name: "partition", Model: millrace.PartitionConcurrent, Reading: PerTopic, Static: true}}, returned: cooperative},
	{setup: setup{Scenario: Scenario{Name: "batch-bare", Model: millrace.Batch, Bare: true}}},
	{setup: setup{Scenario: Scenario{Name: "batch-handler", Model: millrace.Batch, BatchHandler: true, Reading: Pattern}}, byBatch: cooperative},
	{setup: setup{Scenario: Scenario{Name: "key", Model: millrace.KeyConcurrent}, direct: eager}},
	{setup: setup{Scenario: Scenario{Name: "unordered", Model: millrace.Unordered}, batches: eager}, returned: cooperative},
	{setup: setup{Scenario: Scenario{Name: "key-held", Model: millrace.KeyConcurrent, HoldKeys: true}, batches: cooperative}},
}

// SteeredScenarios is like [Scenarios], for those whose members have Control. Every setup
// has transactions in one half and none in the other, and each half has scenarios of both kinds.
func SteeredScenarios(seed uint64) (halves [2][]Scenario) {
	for i, s := range steeredSetups {
		protocols := [2]protocol{eager, cooperative}
		turn := (seed + uint64(i/2)) % 2
		halves[i%2] = append(halves[i%2], s.setup.under(protocols[turn], mix(seed, uint64(2*i))).steered())
		halves[1-i%2] = append(halves[1-i%2], s.under(protocols[1-turn], mix(seed, uint64(2*i+1))).steered())
	}
	return halves
}

func (s Scenario) steered() Scenario {
	s.Steered, s.Name = true, "steered-"+s.Name
	return s
}
