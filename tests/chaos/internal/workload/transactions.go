package workload

import (
	"time"

	"github.com/millrace/millrace"
)

// The settings of the scenarios with transactions.
const (
	// TransactionTimeout is how long a member waits for one commit, and how long the broker leaves a transaction open.
	TransactionTimeout = 4 * time.Second
	// MaxStagedBytes is for the tuned scenarios. A backlog reaches it, but the steady traffic does not, even at one commit a second.
	MaxStagedBytes = 128 << 10
	// OutputPartitions is the size of the topic that the handlers write to.
	OutputPartitions = 3
)

// Emission is how a handler hands over its outputs.
type Emission string

// A scenario without transactions has NoOutputs.
const (
	NoOutputs Emission = ""
	Returned  Emission = "returned"  // the handler returns them to AddTransactionalHandler, but publishes the first of several
	ByMessage Emission = "published" // the handler publishes them with their input's context
	ByBatch   Emission = "together"  // a batch handler publishes them with the batch's context
)

// Transactional reports whether the handlers have outputs, which a reader must see exactly once.
func (s Scenario) Transactional() bool { return s.Emission != NoOutputs }

// Outputs is how many outputs each attempt at the message has, also an attempt that then fails.
func (s Scenario) Outputs(id ID) int {
	return [...]int{0, 0, 1, 1, 1, 1, 1, 2, 2, 3}[mix(s.Seed+5, uint64(id))%10]
}

// Output names the topic that the group's handlers write to. The name does not fit a [Pattern].
func (g Group) Output() string { return g.Name + "-out" }

// transactionalSetup names the protocol, if any, under which the handlers do not emit ByMessage.
type transactionalSetup struct {
	setup
	returned, byBatch protocol
}

var transactionalSetups = []transactionalSetup{
	{setup: setup{Scenario: Scenario{Name: "default", Model: millrace.Default, Reading: List}, direct: cooperative}, returned: eager},
	{setup: setup{Scenario: Scenario{Name: "partition", Model: millrace.PartitionConcurrent, Reading: PerTopic, Static: true}, plain: eager, direct: eager}, returned: cooperative},
	{setup: setup{Scenario: Scenario{Name: "batch", Model: millrace.Batch, Static: true}, plain: cooperative}, returned: eager},
	{setup: setup{Scenario: Scenario{Name: "batch-handler", Model: millrace.Batch, BatchHandler: true, Reading: Pattern}, direct: eager}, byBatch: cooperative},
	{setup: setup{Scenario: Scenario{Name: "key", Model: millrace.KeyConcurrent, Reading: PerTopic, Tuned: true}, plain: eager}, returned: cooperative},
	{setup: setup{Scenario: Scenario{Name: "unordered", Model: millrace.Unordered}, batches: eager}, returned: cooperative, byBatch: eager},
	{setup: setup{Scenario: Scenario{Name: "partition-held", Model: millrace.PartitionConcurrent, HoldKeys: true}, plain: eager}, returned: eager},
	{setup: setup{Scenario: Scenario{Name: "key-held", Model: millrace.KeyConcurrent, HoldKeys: true, Reading: List, Static: true}, direct: eager}},
	{setup: setup{Scenario: Scenario{Name: "key-batches", Model: millrace.KeyConcurrent, BatchHandler: true}, held: cooperative, direct: cooperative}, byBatch: eager},

	{setup: setup{Scenario: Scenario{Name: "batch-bare", Model: millrace.Batch, Bare: true, Reading: List, Tuned: true}, batches: eager, direct: cooperative}},
	{setup: setup{Scenario: Scenario{Name: "key-bare", Model: millrace.KeyConcurrent, Bare: true}, batches: cooperative}, returned: eager, byBatch: cooperative},
}

// TransactionalScenarios is like [Scenarios], for those with transactions.
func TransactionalScenarios(seed uint64) [2][]Scenario {
	return split(seed, transactionalSetups)
}

func (t transactionalSetup) under(p protocol, seed uint64) Scenario {
	s := t.setup.under(p, seed)
	switch p {
	case t.returned:
		s.Emission = Returned
	case t.byBatch:
		s.Emission = ByBatch
	default:
		s.Emission = ByMessage
	}
	s.Name = "txn-" + string(s.Emission) + "-" + s.Name
	return s
}
