package batch

import (
	"context"
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/deliver"
)

type topicPartition struct {
	topic     string
	partition int32
}

// overdue has the envelopes whose handlers have outlasted their claims. A partition's next batch waits for those handlers.
// The zero value is empty. It is safe for concurrent use.
type overdue struct {
	mu        sync.Mutex
	envelopes map[topicPartition][]*Envelope
}

// note keeps a closed envelope of the claim's if its handler is still running.
func (o *overdue) note(key topicPartition, e *Envelope, c *deliver.Claim) {
	if !e.handlerRuns() {
		return
	}
	c.Logger().Info("A batch handler goes on though its context is cancelled; the next batch waits for it", nil)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.envelopes == nil {
		o.envelopes = map[topicPartition][]*Envelope{}
	}
	o.envelopes[key] = append(o.envelopes[key], e)
}

// await waits until the key's overdue handlers have returned. It returns false if ctx ends first.
func (o *overdue) await(ctx context.Context, key topicPartition) bool {
	o.mu.Lock()
	envelopes := slices.Clone(o.envelopes[key])
	o.mu.Unlock()
	for _, e := range envelopes {
		if !e.awaitReturn(ctx) {
			return false
		}
		o.mu.Lock()
		o.envelopes[key] = slices.DeleteFunc(o.envelopes[key], func(other *Envelope) bool { return other == e })
		o.mu.Unlock()
	}
	return true
}
