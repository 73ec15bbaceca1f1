package member

import (
	"encoding/json"
	"log"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// stamper marks each record as it is fetched, because the API tells neither who
// parked a held message nor whether a message is a replay.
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

func isReplay(record *sarama.ConsumerMessage) bool { return record.BlockTimestamp.IsZero() }
