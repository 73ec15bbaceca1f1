package member

import (
	"encoding/json"
	"log"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// stamper marks each record, because the API does not tell who parked a message, and its word on a replay is to be checked.
// An interceptor takes records off the usual way, so it is one only where held records never reach the handler.
type stamper struct{ process history.Process }

// OnConsume adds a header, which a dead letter keeps, and a BlockTimestamp, which it does not.
func (s stamper) OnConsume(record *sarama.ConsumerMessage) {
	stamp, err := json.Marshal(history.Stamp{Process: s.process, Fetched: history.Now()})
	if err != nil {
		log.Fatalf("cannot stamp a record: %v", err)
	}
	record.Headers = append(record.Headers, &sarama.RecordHeader{Key: []byte(history.StampHeader), Value: stamp})
	record.BlockTimestamp = time.Now()
}

// ensure stamps a record that has no stamp yet.
func (s stamper) ensure(record *sarama.ConsumerMessage) {
	if !isStamped(record) {
		s.OnConsume(record)
	}
}

func isStamped(record *sarama.ConsumerMessage) bool {
	return slices.ContainsFunc(record.Headers, func(h *sarama.RecordHeader) bool { return string(h.Key) == history.StampHeader })
}

func isReplay(record *sarama.ConsumerMessage) bool { return record.BlockTimestamp.IsZero() }
