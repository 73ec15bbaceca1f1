package txn

import (
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A refusal waits for awaitedFor until its message runs again. It then holds for refusedFor, and after that the broker is asked again.
	awaitedFor, refusedFor = time.Hour, 30 * time.Second
	// pruneEvery spares the many refusals of one transaction a pass over the map each.
	pruneEvery = time.Second
)

// refusals remembers the records that a broker has refused, though their topics' settings gave no reason. By then their messages
// were acked, so their partitions are read again. This lets those messages fail then, and the others commit. It is safe for concurrent use.
type refusals struct {
	inUse    atomic.Bool // spares a healthy record the mutex
	mu       sync.Mutex
	byOutput map[output]refusal
	prunedAt time.Time
}

// output names a record through the runs of its handler.
type output struct {
	topic  string
	input  Input
	shared bool // says that the record was for other inputs too, any of which may be at fault
}

type refusal struct {
	err   error
	until time.Time
}

func (s *refusals) add(r *Record, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byOutput == nil {
		s.byOutput = map[output]refusal{}
	}
	refused := refusal{fmt.Errorf("the broker has refused it: %w", err), time.Now().Add(awaitedFor)}
	if r.input != (Input{}) {
		s.byOutput[output{topic: r.Topic, input: r.input}] = refused
	}
	for _, input := range r.sharers {
		s.byOutput[output{r.Topic, input, len(r.sharers) > 1}] = refused
	}
	s.inUse.Store(true)
}

// of returns why a topic has refused an earlier output of these inputs, or nil. An input whose output was shared may try again alone.
func (s *refusals) of(topic string, inputs ...Input) error {
	if !s.inUse.Load() {
		return nil
	}
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.prunedAt) > pruneEvery {
		s.prunedAt = now
		maps.DeleteFunc(s.byOutput, func(_ output, old refusal) bool { return now.After(old.until) })
		s.inUse.Store(len(s.byOutput) > 0)
	}
	for _, input := range inputs {
		for _, name := range []output{{topic, input, false}, {topic, input, len(inputs) > 1}} {
			found, ok := s.byOutput[name]
			if !ok {
				continue
			}
			if found.until.Sub(now) > refusedFor {
				s.byOutput[name] = refusal{found.err, now.Add(refusedFor)}
			}
			return found.err
		}
	}
	return nil
}
