package produce

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/IBM/sarama"
)

const (
	// mostStrayBytes is how much of strays stops all sending.
	mostStrayBytes = 32 << 20
	// recordOverhead and flightOverhead are what a record and a flight with its goroutine take beside their bytes, roughly.
	recordOverhead, flightOverhead = 512, 8 << 10
)

// strays keeps track of the records that sarama still has after their call has returned. sarama cannot take a
// record back. A later record of the same key waits for them, because another packer would let it overtake.
type strays struct {
	bytes atomic.Int64 // written under mu; zero if there are no strays

	mu      sync.Mutex
	keys    map[topicKey]int // how many strays have the key
	changed chan struct{}    // closed and replaced when strays have landed
}

type topicKey struct{ topic, key string }

func newStrays() *strays { return &strays{keys: map[topicKey]int{}, changed: make(chan struct{})} }

// add counts the flight's unsettled records until remove is called.
func (s *strays) add(topic string, f *flight) (remove func()) {
	var keys []topicKey
	bytes := int64(flightOverhead)
	for i := range f.slots {
		if slot := &f.slots[i]; !slot.settled.Load() {
			bytes += int64(slot.bytes + recordOverhead)
			if key := keyOf(slot.key); key != "" {
				keys = append(keys, topicKey{topic, key})
			}
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes.Add(bytes)
	for _, key := range keys {
		s.keys[key]++
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.bytes.Add(-bytes)
		for _, key := range keys {
			if s.keys[key]--; s.keys[key] == 0 {
				delete(s.keys, key)
			}
		}
		close(s.changed)
		s.changed = make(chan struct{})
	}
}

// await waits until no stray is in the records' way. It reports false if ctx ends first.
func (s *strays) await(ctx context.Context, records []*sarama.ProducerMessage) bool {
	for s.bytes.Load() > 0 {
		s.mu.Lock()
		changed := s.changed
		held := s.bytes.Load() >= mostStrayBytes || slices.ContainsFunc(records, func(record *sarama.ProducerMessage) bool {
			return s.keys[topicKey{record.Topic, keyOf(record.Key)}] > 0
		})
		s.mu.Unlock()
		if !held {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// keyOf returns "" for no key.
func keyOf(key sarama.Encoder) string {
	if key == nil {
		return ""
	}
	encoded, _ := key.Encode() // sarama fails the record if this fails
	if encoded == nil {
		return ""
	}
	return "=" + string(encoded) // an empty key is a key
}
