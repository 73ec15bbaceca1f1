package member

import (
	"context"
	"encoding/json"
	"log"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// emitter makes each attempt's outputs, before the attempt knows whether it will fail.
type emitter struct {
	scenario  workload.Scenario
	topic     string
	publisher message.Publisher // nil in a scenario without outputs
	attempts  atomic.Int64
}

// emit begins an attempt at the input, in a call of the handler that has the given context.
// It publishes the attempt's outputs, but for those that it leaves in the input for the handler to return.
func (e *emitter) emit(call context.Context, in *input) error {
	if !e.scenario.Transactional() {
		return nil
	}
	in.Attempt = int(e.attempts.Add(1))
	outputs := e.outputsOf(in.Delivery)
	if e.scenario.Emission == workload.Returned {
		published := min(len(outputs)/2, 1)
		outputs, in.returned = outputs[:published], outputs[published:]
	}
	if len(outputs) == 0 {
		return nil
	}
	ctx := in.msg.Context()
	if e.scenario.Emission == workload.ByBatch {
		ctx = call
	}
	for _, output := range outputs {
		output.SetContext(ctx)
	}
	return e.publisher.Publish(e.topic, outputs...)
}

func (e *emitter) outputsOf(d *history.Delivery) []*message.Message {
	outputs := make([]*message.Message, e.scenario.Outputs(d.ID))
	for i := range outputs {
		payload, err := json.Marshal(history.Origin{ID: d.ID, Process: d.Process, Attempt: d.Attempt, Index: i})
		if err != nil {
			log.Fatalf("cannot make an output: %v", err)
		}
		outputs[i] = message.NewMessage(string(d.ID.Payload()), payload)
		if key := e.scenario.Key(d.ID); key != nil {
			millrace.SetKey(outputs[i], key)
		}
	}
	return outputs
}
