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
	NackResendSleep  = 20 * time.Millisecond

	// Width is MaxInFlight and MaxBatchSize, for the models that have them.
	Width = 32
	// Batches by key have KeyCalls as MaxInFlight and KeyBatchSize as MaxBatchSize, so Width messages may be in flight there too.
	KeyCalls     = 4
	KeyBatchSize = Width / KeyCalls
)

// The settings of flow control, in the scenarios that have it.
const (
	// MaxAttempts and Failures are such that an outage may park one message, and only one that fails alone.
	MaxAttempts = 3
	Failures    = MaxAttempts + 1

	MinWait = 100 * time.Millisecond
	MaxWait = time.Second
	// ParkAfter is longer than any outage, and shorter than a stall.
	ParkAfter = 6 * time.Second

	MaxNackResendSleep = 200 * time.Millisecond
)

// Scenario is one consumer group, with topics of its own, and a dead-letter queue unless it is bare.
type Scenario struct {
	Name         string
	Model        millrace.ConsumerModel
	BatchHandler bool // the handler gets whole batches, and not single messages
	Direct       bool // there is no Router: the members call Consume, or ConsumeBatches
	HoldKeys     bool
	Reading      Reading
	Static       bool // each member has an InstanceId, which its replacement takes over
	Bare         bool // there is no queue and no middleware, so each failure is a nack
	Flow         bool // the members have a Breaker, and suffer the faults of flow control
	Tuned        bool // they also have MaxNackResendSleep, and AdaptiveInFlight where the model has it
	Cooperative  bool
	Emission     Emission
	Control      bool // the members have no Transactions, and send their outputs with an ordinary Publisher
	Steered      bool // the members have a SubscriberConfig.Control, and operators give commands
	Seed         uint64
}

// HasMaxInFlight reports whether the model takes MaxInFlight.
func (s Scenario) HasMaxInFlight() bool {
	return s.Model == millrace.KeyConcurrent || s.Model == millrace.Unordered
}

// BatchesByKey reports whether calls of a batch handler run side by side.
func (s Scenario) BatchesByKey() bool { return s.BatchHandler && s.HasMaxInFlight() }

// protocol is a way to rebalance, as a scenario's name gives it.
type protocol string

const (
	eager       protocol = "eager"
	cooperative protocol = "cooperative"
)

// setup is run under both protocols. Each of its other fields names the protocol, if any, under which it differs.
type setup struct {
	Scenario
	plain   protocol // it sets nothing of flow control
	direct  protocol // it has no Router
	batches protocol // it has a batch handler
	held    protocol // it has HoldKeys
}

// The setups of a model that are plain under one protocol fall into different halves.
// So each half has every model under flow control, with the middleware and without.
// Every setup runs on a Router under one protocol at least.
var setups = []setup{
	{Scenario: Scenario{Name: "default", Model: millrace.Default, Reading: List}, direct: cooperative},
	{Scenario: Scenario{Name: "partition", Model: millrace.PartitionConcurrent, Reading: PerTopic, Static: true}, plain: eager, direct: cooperative},
	{Scenario: Scenario{Name: "batch", Model: millrace.Batch, Static: true}, plain: cooperative},
	{Scenario: Scenario{Name: "batch-handler", Model: millrace.Batch, BatchHandler: true, Reading: Pattern}, plain: cooperative},
	{Scenario: Scenario{Name: "key", Model: millrace.KeyConcurrent, Reading: PerTopic}, plain: eager},
	{Scenario: Scenario{Name: "unordered", Model: millrace.Unordered}, batches: eager},
	{Scenario: Scenario{Name: "partition-held", Model: millrace.PartitionConcurrent, HoldKeys: true}, plain: eager},
	{Scenario: Scenario{Name: "key-held", Model: millrace.KeyConcurrent, HoldKeys: true, Reading: List, Static: true, Tuned: true}, direct: eager},

	{Scenario: Scenario{Name: "default-bare", Model: millrace.Default, Bare: true, Tuned: true}, direct: eager},
	{Scenario: Scenario{Name: "partition-bare", Model: millrace.PartitionConcurrent, Bare: true, Reading: List}, direct: eager},
	{Scenario: Scenario{Name: "batch-bare", Model: millrace.Batch, Bare: true, Reading: List, Tuned: true}},
	{Scenario: Scenario{Name: "batch-handler-bare", Model: millrace.Batch, BatchHandler: true, Bare: true}},
	{Scenario: Scenario{Name: "key-bare", Model: millrace.KeyConcurrent, Bare: true, Reading: List}, batches: cooperative},
	{Scenario: Scenario{Name: "unordered-bare", Model: millrace.Unordered, Bare: true, Tuned: true}, batches: cooperative, direct: cooperative},

	{Scenario: Scenario{Name: "key-batches", Model: millrace.KeyConcurrent, BatchHandler: true}, held: cooperative, direct: cooperative},
}

// Scenarios returns every setup twice, in two halves. Each half has every
// setup, some eager and some cooperative; the seed decides which.
func Scenarios(seed uint64) [2][]Scenario { return split(seed, setups) }

func split[S interface {
	under(protocol, uint64) Scenario
}](seed uint64, setups []S) [2][]Scenario {
	var halves [2][]Scenario
	for i, s := range setups {
		half := (seed + uint64(i)) % 2
		halves[half] = append(halves[half], s.under(eager, mix(seed, uint64(2*i))))
		halves[1-half] = append(halves[1-half], s.under(cooperative, mix(seed, uint64(2*i+1))))
	}
	return halves
}

func (s setup) under(p protocol, seed uint64) Scenario {
	s.Seed, s.Cooperative, s.Flow = seed, p == cooperative, p != s.plain
	s.Tuned = s.Tuned && s.Flow
	if p == s.batches {
		s.BatchHandler, s.Name = true, s.Name+"-batches"
	}
	if p == s.held {
		s.HoldKeys, s.Name = true, s.Name+"-held"
	}
	if p == s.direct {
		s.Direct, s.Name = true, s.Name+"-consume"
	}
	if s.Reading != OneTopic {
		s.Name += "-" + string(s.Reading)
	}
	if s.Static {
		s.Name += "-static"
	}
	if s.Tuned {
		s.Name += "-tuned"
	}
	if !s.Flow {
		s.Name += "-plain"
	}
	s.Name += "-" + string(p)
	return s.Scenario
}
