package produce

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/IBM/sarama"
)

const (
	// mostUnansweredBytes bounds the memory of unanswered records. At that size, all sending waits.
	mostUnansweredBytes = 32 << 20
	// recordOverhead and submissionOverhead are what a record and a submission with its goroutine take beside their bytes, roughly.
	recordOverhead, submissionOverhead = 512, 8 << 10
)

// unanswered keeps track of the records that sarama still has after their call has returned. sarama cannot take a
// record back. A later record of the same key waits for their answers, because it could overtake them through another sender.
type unanswered struct {
	bytes atomic.Int64 // is written under mu, and is zero if every record is answered

	mu      sync.Mutex
	keys    map[topicKey]int // counts the unanswered records of each key
	changed chan struct{}    // is closed and replaced when records have been answered
}

type topicKey struct{ topic, key string }

func newUnanswered() *unanswered {
	return &unanswered{keys: map[topicKey]int{}, changed: make(chan struct{})}
}

// add counts the submission's unsettled records until remove is called.
func (s *unanswered) add(topic string, sub *submission) (remove func()) {
	var keys []topicKey
	bytes := int64(submissionOverhead)
	for i := range sub.standIns {
		if standIn := &sub.standIns[i]; !standIn.settled.Load() {
			bytes += int64(standIn.bytes + recordOverhead)
			if key := keyOf(standIn.key); key != "" {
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

// await waits until no unanswered record holds these records back. It reports false if ctx ends first.
func (s *unanswered) await(ctx context.Context, records []*sarama.ProducerMessage) bool {
	for s.bytes.Load() > 0 {
		s.mu.Lock()
		changed := s.changed
		held := s.bytes.Load() >= mostUnansweredBytes || slices.ContainsFunc(records, func(record *sarama.ProducerMessage) bool {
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

// keyOf returns a record's key as text that differs for each key, or "" if the record has no key.
func keyOf(key sarama.Encoder) string {
	if key == nil {
		return ""
	}
	encoded, _ := key.Encode() // sarama fails a record whose key cannot be encoded.
	if encoded == nil {
		return ""
	}
	return "=" + string(encoded) // The prefix tells an empty key from none.
}
