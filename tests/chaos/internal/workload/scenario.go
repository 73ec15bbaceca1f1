// Package workload says what is run: the scenarios, their settings, and what becomes of each message.
package workload

import (
	"time"

	"github.com/millrace/millrace"
)

// The members' settings. The timeouts are short, so that a run holds many faults.
const (
	SessionTimeout   = 4 * time.Second
	Heartbeat        = 500 * time.Millisecond
	RebalanceTimeout = 8 * time.Second
	NetTimeout       = 10 * time.Second
	DrainTimeout     = 4 * time.Second
	CommitInterval   = 400 * time.Millisecond
	MetadataRefresh  = 2 * time.Second

	// Width is MaxInFlight and MaxBatchSize, for the models that have them.
	Width = 32
)

// Scenario is one consumer group, with topics and a dead-letter queue of its own.
type Scenario struct {
	Name         string
	Model        millrace.ConsumerModel
	BatchHandler bool // under Batch; otherwise the Router gets single messages
	HoldKeys     bool
	Reading      Reading
	Static       bool // each member has an InstanceId, which its replacement takes over
	Cooperative  bool
	Seed         uint64
}

// Scenarios returns every setup twice, in two halves. Each half has every
// setup, some eager and some cooperative; the seed decides which.
func Scenarios(seed uint64) [2][]Scenario {
	setups := []Scenario{
		{Name: "default", Model: millrace.Default, Reading: List},
		{Name: "partition", Model: millrace.PartitionConcurrent, Reading: PerTopic, Static: true},
		{Name: "batch", Model: millrace.Batch, Static: true},
		{Name: "batch-handler", Model: millrace.Batch, BatchHandler: true, Reading: Pattern},
		{Name: "key", Model: millrace.KeyConcurrent, Reading: PerTopic},
		{Name: "unordered", Model: millrace.Unordered},
		{Name: "partition-held", Model: millrace.PartitionConcurrent, HoldKeys: true},
		{Name: "key-held", Model: millrace.KeyConcurrent, HoldKeys: true, Reading: List, Static: true},
	}
	var halves [2][]Scenario
	for i, eager := range setups {
		if eager.Reading != OneTopic {
			eager.Name += "-" + string(eager.Reading)
		}
		if eager.Static {
			eager.Name += "-static"
		}
		cooperative := eager
		eager.Name, eager.Seed = eager.Name+"-eager", mix(seed, uint64(2*i))
		cooperative.Name, cooperative.Seed = cooperative.Name+"-cooperative", mix(seed, uint64(2*i+1))
		cooperative.Cooperative = true

		half := (seed + uint64(i)) % 2
		halves[half] = append(halves[half], eager)
		halves[1-half] = append(halves[1-half], cooperative)
	}
	return halves
}
