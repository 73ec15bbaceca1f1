package txn

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/offsets"
)

const (
	// refusedFor is how long a refusal holds once its message has run again. After that the broker is asked again.
	refusedFor = 30 * time.Second
	// keptFor is how long a refusal is remembered.
	keptFor = time.Hour
)

// refusals remembers the records that a broker has refused, though their topics' settings gave no reason. By then their messages
// were acked, so their partitions are read again. This lets those messages fail then, and the others commit. It is safe for concurrent use.
type refusals struct {
	inUse    atomic.Bool // spares a healthy record the mutex
	mu       sync.Mutex
	byOutput map[output]refusal
	addedAt  time.Time
}

// output names a record through the runs of its handler.
type output struct {
	topic  string
	input  Input
	shared bool // says that the record was for other inputs too, any of which may be at fault
}

type refusal struct {
	err   error
	until time.Time // is zero until its message has run again
	at    time.Time
}

// add notes the refusals of one transaction. Their partitions are read again, so the earlier refusals from those hold
// anew. Otherwise those could expire while the later ones are found, and the later ones while those are found again.
func (s *refusals) add(refused map[*Record]error) {
	now, reread := time.Now(), map[offsets.TopicPartition]bool{}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byOutput == nil {
		s.byOutput = map[output]refusal{}
	}
	for r, err := range refused {
		inputs := r.sharers
		if len(inputs) == 0 {
			inputs = []Input{r.input}
		}
		for _, input := range inputs {
			s.byOutput[output{r.Topic, input, len(inputs) > 1}] = refusal{err: err, at: now}
			reread[offsets.TopicPartition{Topic: input.Topic, Partition: input.Partition}] = true
		}
	}
	for name, old := range s.byOutput {
		switch {
		case now.Sub(old.at) > keptFor:
			delete(s.byOutput, name)
		case !name.input.Replay && reread[offsets.TopicPartition{Topic: name.input.Topic, Partition: name.input.Partition}]:
			s.byOutput[name] = refusal{err: old.err, at: old.at}
		}
	}
	s.addedAt = now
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
	if now.Sub(s.addedAt) > keptFor {
		s.byOutput = nil
		s.inUse.Store(false)
	}
	for _, input := range inputs {
		for _, name := range []output{{topic, input, false}, {topic, input, len(inputs) > 1}} {
			found, ok := s.byOutput[name]
			if ok && found.until.IsZero() {
				found.until = now.Add(refusedFor)
				s.byOutput[name] = found
			}
			if ok && now.Before(found.until) {
				return fmt.Errorf("the broker has refused it in an earlier run, and is not asked again for %v: %w", refusedFor, found.err)
			}
		}
	}
	return nil
}
